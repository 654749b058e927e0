"""Heads turn a body's maps into predictions, and own their decoding and their loss."""

from yolojax.heads.anchor import AnchorHead
from yolojax.heads.grid import GridHead
from yolojax.heads.point import PointHead

__all__ = ["AnchorHead", "GridHead", "PointHead"]
