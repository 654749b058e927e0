"""`predict --show`. It uses Tk, which comes with Python, since OpenCV's headless build has no windows."""

import time

from PIL import Image

from yolojax.base.errors import UserError
from yolojax.inference.writers import Result

SCREEN_SHARE = 0.9
POLL_SECONDS = 0.01


class Window:
    """Videos play no faster than they were shot, and an image waits for a key. Q or Escape closes the window."""

    def __init__(self) -> None:
        try:
            import tkinter
        except ImportError:
            raise UserError("--show needs Tkinter, which this Python lacks; on Debian, install python3-tk") from None
        try:
            self._root = tkinter.Tk()
        except tkinter.TclError as error:
            raise UserError(f"--show needs a display: {error}") from None
        self._root.withdraw()
        self._root.protocol("WM_DELETE_WINDOW", lambda: self._keys.append("q"))
        self._root.bind("<Key>", lambda event: self._keys.append(event.keysym.lower()))
        self._label = tkinter.Label(self._root, borderwidth=0)
        self._label.pack()
        self._keys: list[str] = []
        self._playing: object = None
        self._start = 0.0  # of the video that is playing

    @property
    def dismissed(self) -> bool:
        return "q" in self._keys or "escape" in self._keys

    def show(self, result: Result) -> None:
        if frame := result.frame:
            if result.source is not self._playing:
                self._playing, self._start = result.source, time.monotonic() - frame.time
            while time.monotonic() < self._start + frame.time and not self.dismissed:
                self._idle()
        self._paint(result)
        if not frame and not self.dismissed:
            self._keys.clear()
            while not self._keys:
                self._idle()

    def close(self) -> None:
        self._root.destroy()

    def _paint(self, result: Result) -> None:
        from PIL import ImageTk

        assert result.drawn is not None
        image = Image.fromarray(result.drawn)
        image.thumbnail((SCREEN_SHARE * self._root.winfo_screenwidth(), SCREEN_SHARE * self._root.winfo_screenheight()))
        photo = ImageTk.PhotoImage(image, master=self._root)
        self._label.configure(image=photo)
        self._photo = photo  # Tk keeps no reference
        self._root.title(f"{result.source.path} ({'' if result.frame else 'any key goes on, '}Q stops)")
        if self._root.state() == "withdrawn":
            self._root.deiconify()
        self._root.update()

    def _idle(self) -> None:
        self._root.update()
        time.sleep(POLL_SECONDS)
