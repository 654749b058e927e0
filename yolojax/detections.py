"""What a detector found in one image."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int


@dataclass(frozen=True)
class Detections:
    """Best first, in the original image's pixels."""

    boxes: Float[np.ndarray, "n 4"]
    scores: Float[np.ndarray, "n"]
    labels: Int[np.ndarray, "n"]

    def __len__(self) -> int:
        return len(self.scores)
