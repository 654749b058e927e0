"""What the commands share. Nothing heavy is imported here, so that `--help` is instant."""

import logging
import os
import sys
import traceback
from collections.abc import Callable
from typing import Annotated, Any, NoReturn

import typer

from yolojax.errors import UserError

HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
PLAIN_OPENCV = {"OPENCV_FOR_THREADS_NUM": "1"}  # each image has a thread already, and OpenCV's own would only spin
WEIGHTS_HELP = "A run folder, or a .safetensors, .pt or Darknet .weights file."
DATA_HELP = "A folder, data.yaml or COCO JSON file; tfds:voc/2007; shapes or shapes-dense."
Size = Annotated[str | None, typer.Option(metavar="N|HxW", help="Input size: one side, or height x width.")]
Json = Annotated[str | None, typer.Option("--json", metavar="FILE", help="Write the results here, as JSON.")]
DarknetModel = Annotated[str | None, typer.Option(help="The model that a Darknet .weights file holds.")]
SkipBad = Annotated[bool, typer.Option("--skip-bad", help="List broken files and go on without them.")]


def application(*commands: Callable[..., Any]) -> typer.Typer:
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    for command in commands:
        app.command(command.__module__.rpartition(".")[2])(command)
    return app


def run(*commands: Callable[..., Any]) -> None:
    """Run a command. What the user can put right ends as one line and status 1."""
    _restart_with_huge_pages()
    os.environ.update(PLAIN_OPENCV | os.environ)
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax narrates, with tracebacks, what we report ourselves
    try:
        application(*commands)()
    except UserError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except Exception:
        if not _among_hosts():
            raise
        _fail(traceback.format_exc())


def _restart_with_huge_pages() -> None:
    """On the CPU, XLA allocates a step's gigabytes anew each time, and faulting in small pages takes a third of it.

    glibc reads this setting only as a process starts.
    """
    fresh = "jax" not in sys.modules and "GLIBC_TUNABLES" not in os.environ
    if sys.platform == "linux" and fresh and "--help" not in sys.argv:
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | HUGE_PAGES)


def _among_hosts() -> bool:
    return "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized()


def _fail(message: str) -> NoReturn:
    print(f"error: {message}", file=sys.stderr, flush=True)
    if _among_hosts():
        os._exit(1)  # an orderly exit would wait for the other hosts, which are waiting for this one
    raise SystemExit(1)
