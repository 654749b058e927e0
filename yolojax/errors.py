"""The one error that commands show as a message, without a traceback."""


class UserError(Exception):
    """Something the user can put right. The message names the file or key, and the cause."""
