"""The errors that commands show as a message, without a traceback."""

from dataclasses import dataclass


class UserError(Exception):
    """Something the user can put right. The message names the file or key, and the cause."""


@dataclass(frozen=True)
class Problem:
    file: str
    line: int | None
    cause: str
    fatal: bool  # the image cannot be used

    def __str__(self) -> str:
        return f"{self.file}{f', line {self.line}' if self.line else ''}: {self.cause}"


class BadFile(UserError):
    """A file that cannot be used."""

    def __init__(self, file: str, cause: str, line: int | None = None) -> None:
        super().__init__(file, cause, line)
        self.problem = Problem(file, line, cause, fatal=True)

    def __str__(self) -> str:
        return str(self.problem)
