"""Hypothesis strategies for boxes."""

import numpy as np
from hypothesis import strategies as st

seeds = st.integers(0, 2**31 - 1)


@st.composite
def boxes(draw, side=64, least=0):
    """On a lattice of quarter pixels, so that edges and centres often coincide."""
    x1, y1 = (draw(st.integers(0, 4 * (side - least))) for _ in range(2))
    x2, y2 = (draw(st.integers(low + 4 * least, 4 * side)) for low in (x1, y1))
    return np.float32([x1, y1, x2, y2]) / 4
