"""A 3×3 convolution in a quarter of the multiplications (Lavin and Gray, arXiv 1509.09308), for training on CPUs.

The output is cut into tiles of m×m pixels, each of which sees a patch of (m + 2)² inputs. Read as polynomials, patches
and kernels are evaluated at (m + 2)² points. There a convolution is one matrix product over the channels, and the tile
follows by interpolation. In float32 the error is up to 1e-4 of the result's spread, so predictions do not use it.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from yolojax.nn.windows import Map, gathered, stored

Kernel = Float[Array, "3 3 _i _o"]
Squares = Float[Array, "_a _a *_rest"]  # rows and columns first; of a map, then its tiles and channels

POINTS = (0, 1, -1, 2, -0.5, 0.5)  # and infinity; small ones lose the fewest digits
TILE_SIDES = (4, 5)
MAP_TRANSFORM, KERNEL_TRANSFORM = 45, 40  # what a transformed value costs, in multiplications of a large product


def tile_side(shape: tuple[int, ...], outputs: int) -> int | None:
    """The cheapest for a map of that shape, or None if a plain convolution is cheaper still."""
    n, h, w, inputs = shape

    def cost(m: int | None) -> int:
        if m is None:
            return 9 * n * h * w * inputs * outputs
        tiles = n * math.ceil(h / m) * math.ceil(w / m)
        transforms = KERNEL_TRANSFORM * inputs * outputs + MAP_TRANSFORM * tiles * (inputs + outputs)
        return (m + 2) ** 2 * (tiles * inputs * outputs + transforms)

    return min((None, *TILE_SIDES), key=cost)


def convolve(x: Map, kernel: Kernel, m: int) -> Map:
    """At stride 1, with a border of zeros."""
    return _product(_patches(x, m), kernel, _evaluation(m, 3), x.shape)


def gradients(x: Map, kernel: Kernel, dy: Map, m: int) -> tuple[Map, Kernel]:
    """Of `x` and of `kernel`. The patches of `dy` serve both."""
    flipped = _evaluation(m, 3)[:, ::-1]  # reversing the coefficients turns the kernel round
    patches, tiles = _patches(dy, m), _transformed(_evaluation(m, m), _squares(x, m, border=0))
    products = jnp.einsum("pti,pto->pio", *(jax.lax.collapse(each, 0, 2) for each in (tiles, patches)))
    d_kernel = _transformed(flipped.T, products.reshape(m + 2, m + 2, *kernel.shape[2:]))
    return _product(patches, kernel.swapaxes(2, 3), flipped, x.shape), d_kernel


def _product(patches: Squares, kernel: Kernel, evaluation: np.ndarray, shape: tuple[int, ...]) -> Map:
    (n, h, w, _), m = shape, len(patches) - 2
    tiles = _transformed(_evaluation(m, m).T, patches @ _transformed(evaluation, kernel))
    down, across = math.ceil(h / m), math.ceil(w / m)
    tiles = tiles.reshape(m, m, n, down, across, -1).transpose(2, 3, 0, 4, 1, 5)
    return stored(tiles.reshape(n, down * m, across * m, -1))[:, :h, :w]


def _patches(x: Map, m: int) -> Squares:
    return _transformed(np.linalg.inv(_evaluation(m, m + 2)).T, _squares(x, m, border=1))


def _squares(x: Map, m: int, border: int) -> Squares:
    """Each tile, with so many pixels round it."""
    padding = tuple((border, -side % m + border) for side in x.shape[1:3])
    squares = jnp.moveaxis(gathered(x, (m + 2 * border,) * 2, (m, m), padding), (2, 3), (0, 1))
    return stored(jax.lax.collapse(squares, 2, 4))


def _transformed(matrix: np.ndarray, x: Squares) -> Squares:
    """matrix · x · matrixᵀ on the first two axes, in a form that needs no transposition."""
    left = jnp.asarray(matrix, x.dtype)
    right = jnp.asarray(np.broadcast_to(matrix, (len(matrix), *matrix.shape)), x.dtype)
    return jnp.einsum("abj,aj...->ab...", right, jnp.tensordot(left, x, 1))


def _evaluation(m: int, terms: int) -> np.ndarray:
    """From a polynomial's coefficients to its values at m + 2 points."""
    return np.vstack([np.vander(POINTS[: m + 1], terms, increasing=True), np.eye(terms)[-1]])
