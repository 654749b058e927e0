"""YOLO object detectors on JAX and Flax. docs/python.md describes this interface."""

import importlib
from typing import TYPE_CHECKING, Any

from yolojax.base.errors import UserError

if TYPE_CHECKING:
    from yolojax.api import *  # noqa: F403

__version__ = "0.1.0"
__all__ = ["UserError"]
__all__ += ["Detector", "Found", "Run", "create", "fit", "list_models", "load", "register"]  # noqa: F405
__all__ += ["AnchorHead", "GridHead", "ModelSpec", "Network", "Objects", "PointHead"]  # noqa: F405
_MODULES = ("assign", "augment", "boxes", "losses", "nms")


def __getattr__(name: str) -> Any:
    """JAX is imported on first use, so that `--help` is instant."""
    if name in _MODULES:
        return importlib.import_module(f"yolojax.{name}")
    if name in __all__:
        return getattr(importlib.import_module("yolojax.api"), name)
    raise AttributeError(f"module 'yolojax' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*__all__, *_MODULES, "__version__"]
