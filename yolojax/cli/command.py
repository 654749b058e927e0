"""What the commands share. Nothing heavy is imported here, so that `--help` is instant."""

import atexit
import gc
import io
import logging
import os
import signal
import sys
import traceback
from collections.abc import Callable
from typing import Annotated, Any, Literal, NoReturn

import typer

import yolojax
from yolojax.base import signals
from yolojax.base.console import speaking
from yolojax.base.errors import UserError

HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
PLAIN_OPENCV = {"OPENCV_FOR_THREADS_NUM": "1"}  # each image has a thread already, and OpenCV's own would only spin
ONE_BUCKET_CLIENT = {"EPATH_USE_TF": "false"}  # or installing TensorFlow changes it, for Orbax and JAX's cache too
INTERRUPTED = signals.Exit(128 + signal.SIGINT, "Interrupted.")
WEIGHTS_HELP = "A run folder, or a .safetensors, .pt or Darknet .weights file."
DATA_HELP = "A folder, a data.yaml or a file of labels; tfds:voc/2007; shapes or shapes-dense."
Limit = Annotated[int | None, typer.Option(min=1, help="The most detections an image.")]
Size = Annotated[
    str | None, typer.Option(metavar="N|HxW", help="One side, less needless padding; or exactly height x width.")
]
Json = Annotated[str | None, typer.Option("--json", metavar="FILE", help="Write the results here, as JSON.")]
Model = Annotated[str | None, typer.Option(help="That of a Darknet file; or package.module:build, for your own.")]
Backend = Annotated[Literal["auto", "jax", "onnx"], typer.Option(help="By default, a CPU uses ONNX Runtime.")]
SkipBad = Annotated[bool, typer.Option("--skip-bad", help="List broken files and go on without them.")]


def application(*commands: Callable[..., Any]) -> typer.Typer:
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    for command in commands:
        app.command(command.__module__.rpartition(".")[2])(command)
    if len(commands) > 1:
        app.callback()(_yolojax)
    return app


def _show_version(asked: bool) -> None:
    if asked:
        print(f"yolojax {yolojax.__version__}")
        raise typer.Exit


def _yolojax(version: Annotated[bool, typer.Option("--version", callback=_show_version)] = False) -> None:
    """YOLO object detectors on JAX and Flax."""


def load(weights: str, **options: Any) -> "yolojax.Detector":
    """A command looks after the compilation cache wherever that is."""
    from yolojax.base import compilation_cache

    compilation_cache.enable()
    return yolojax.load(weights, **options)


def run(*commands: Callable[..., Any]) -> None:
    """Run a command. What the user can put right ends as one line and status 1."""
    _restart_with(_start_up_settings())
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a name may have letters that the terminal lacks
    os.environ.update(PLAIN_OPENCV | ONE_BUCKET_CLIENT | os.environ)
    atexit.register(gc.freeze)  # or Python spends half a second collecting what the process is about to give up
    for name in ("absl", "gcsfs"):  # Orbax and gcsfs narrate, with tracebacks, what we report ourselves
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        with signals.prompt_exits(), signals.handled(signal.SIGINT, INTERRUPTED), speaking():
            application(*commands)()
    except UserError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except Exception as error:
        if type(error).__module__.startswith(("gcsfs.", "aiohttp.")):  # through epath
            _fail(f"the bucket refused or did not answer ({error})")
        if not _among_hosts():
            raise
        _fail(traceback.format_exc())


def _start_up_settings() -> dict[str, str]:
    """Those that are read only as a process starts, and that this one lacks.

    On the CPU, XLA allocates a step's gigabytes anew each time, and faulting in small pages takes a third of it;
    `devices.on_huge_pages` cures that too, but less well where steps are short. In an ASCII locale, Python could not
    find a file by a name with other letters in it.
    """
    huge_pages = HUGE_PAGES if "GLIBC_TUNABLES" not in os.environ else {}
    return huge_pages | ({"PYTHONUTF8": "1"} if sys.getfilesystemencoding() == "ascii" else {})


def _restart_with(settings: dict[str, str]) -> None:
    needed = not settings.items() <= os.environ.items()
    if needed and sys.platform == "linux" and "jax" not in sys.modules and "--help" not in sys.argv:
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | settings)


def _among_hosts() -> bool:
    return "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized()


def _fail(message: str) -> NoReturn:
    print(f"error: {message}", file=sys.stderr, flush=True)
    if _among_hosts():
        os._exit(1)  # an orderly exit would wait for the other hosts, which are waiting for this one
    raise SystemExit(1)
