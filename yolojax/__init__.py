"""YOLO object detectors on JAX and Flax."""

from typing import TYPE_CHECKING, Any

from yolojax.base.errors import UserError

if TYPE_CHECKING:
    from yolojax.inference.detector import load

__all__ = ["UserError", "load"]


def __getattr__(name: str) -> Any:
    """JAX is imported on first use, so that `--help` is instant."""
    if name != "load":
        raise AttributeError(f"module 'yolojax' has no attribute '{name}'")
    from yolojax.inference.detector import load

    return load
