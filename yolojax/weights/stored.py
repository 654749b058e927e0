"""What every weight reader returns."""

from dataclasses import dataclass

from yolojax.models.arrays import Arrays
from yolojax.models.family import ModelSpec


@dataclass(frozen=True)
class Weights:
    """Float32 NumPy arrays, one for each variable of the network that `spec` describes."""

    spec: ModelSpec
    arrays: Arrays
    folded: bool = False  # only exported files are
