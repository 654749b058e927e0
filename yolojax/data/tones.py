"""From samples of any depth, with or without transparency, to 8-bit RGB. Only the samples themselves decide."""

import cv2
import numpy as np
from jaxtyping import Bool, Float, Num, UInt8

from yolojax.data.dataset import Pixels

Bands = Num[np.ndarray, "h w *bands"]  # of any depth

# What stands for white in floats, and in data of 8, 10, 12, 14 and 16 bits, whatever holds it.
WHITES = (1, 255, 1023, 4095, 16383, 65535)
LEAST_SHARE = 1 / 4  # of the way from black to white; an image that spans less is stretched
GROUNDS = (255, 0, 128)  # behind what is transparent, in order of preference

_LEAST_CONTRAST = 48  # levels between a ground and what shows on it
_NEGLIGIBLE = 0.05  # of an image's content


def eight_bit_rgb(samples: Bands) -> Pixels:
    """Bands are grey or RGB, and then perhaps alpha. Contiguous 8-bit RGB is returned as it is."""
    samples = np.atleast_3d(samples)
    if samples.shape[2] in (1, 3):
        return _rgb(_eight_bit(samples))
    alpha = samples[..., -1]
    if alpha.dtype != np.uint8:
        alpha = _levels(alpha, 0, _white_above(np.nanmax(alpha)))
    least, most, _, _ = cv2.minMaxLoc(alpha)
    is_rgba8 = samples.dtype == np.uint8 and samples.shape[2] == 4
    colour = cv2.cvtColor(samples, cv2.COLOR_RGBA2RGB) if is_rgba8 else samples[..., :-1]
    if least == 255 or most == 0:  # screen grabs leave their fourth byte at zero
        return _rgb(_eight_bit(colour))
    pixels = _rgb(_eight_bit(colour, shown=alpha > 0))
    opacity = alpha / np.float32(255)
    return cv2.blendLinear(pixels, np.full_like(pixels, _ground(pixels, opacity)), opacity, 1 - opacity)  # type: ignore[return-value]


def _rgb(pixels: UInt8[np.ndarray, "h w c"]) -> Pixels:
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB) if pixels.shape[2] == 1 else np.ascontiguousarray(pixels)


def _ground(pixels: Pixels, opacity: Float[np.ndarray, "h w"]) -> int:
    """White, as viewers have it, unless light ink would vanish there."""
    amounts = np.bincount(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(int).ravel(), opacity.ravel(), 256)

    def hidden(ground: int) -> float:
        return max(amounts[abs(np.arange(256) - ground) < _LEAST_CONTRAST].sum() / amounts.sum(), _NEGLIGIBLE)

    return min(GROUNDS, key=hidden)


def _eight_bit(
    samples: Num[np.ndarray, "h w c"], shown: Bool[np.ndarray, "h w"] | None = None
) -> UInt8[np.ndarray, "h w c"]:
    """Scaled by the depth that the values show, or stretched where that would leave little contrast."""
    if samples.dtype == np.uint8:
        return samples
    if samples.dtype == np.uint16 and _plainly_sixteen_bit(samples):
        return _high_bytes(samples)
    with np.errstate(over="ignore"):
        values = samples.astype(np.float32)
    known = np.isfinite(values) if shown is None else np.isfinite(values) & shown[..., None]
    if not known.any():
        return np.zeros(samples.shape, np.uint8)
    low, high = _range(values if known.all() else np.where(known, values, np.median(values[known])))
    white = _white_above(high)
    if _widened(values, 65535) and high > 255:
        white = 65535
    elif low < high and not _widened(values, 1) and (low < 0 or high > white or high - low < LEAST_SHARE * white):
        return _levels(values, low, high)
    return _high_bytes(samples) if samples.dtype == np.uint16 and white == 65535 else _levels(values, 0, white)


def _plainly_sixteen_bit(samples: Num[np.ndarray, "h w c"]) -> bool:
    """A sparse grid settles it for most large images, at no cost beside decoding."""
    grid = np.ascontiguousarray(samples[::8, ::8])
    if min(grid.shape[:2]) < 32:
        return False
    low, high = _range(grid)
    return high - low >= LEAST_SHARE * 65535


def _range(values: Num[np.ndarray, "h w c"]) -> tuple[float, float]:
    """Of the scene. A median filter takes out hot and dead pixels, and leaves small objects, as percentiles do not."""
    smooth = cv2.medianBlur(values, 3)
    values = smooth if smooth.min() < smooth.max() else values
    low, high = float(values.min()), float(values.max())
    between = values[(values > low) & (values < high)]
    if between.size and (spread := float(between.max()) - float(between.min())):
        # Marks for "no data" and for saturation may lie far out. They stay the extremes, but are brought near.
        if low <= 0:
            low = max(low, float(between.min()) - spread)
        if high in (*WHITES, 32767) or high > 1e9:
            high = min(high, float(between.max()) + spread)
    return low, high


def _white_above(value: float) -> int:
    return next((white for white in WHITES if value <= white), WHITES[-1])


def _widened(values: Float[np.ndarray, "h w c"], white: int) -> bool:
    """Whether these are an 8-bit image's levels, multiplied out. It then gives what it gave in 8 bits."""

    def on_levels(some: np.ndarray) -> bool:
        return np.allclose(_levels(some, 0, white) * np.float32(white / 255), some, rtol=1e-6, atol=0)

    return on_levels(values[::8, ::8]) and on_levels(values)


def _high_bytes(samples: Num[np.ndarray, "h w c"]) -> UInt8[np.ndarray, "h w c"]:
    return np.right_shift(samples, 8, out=np.empty(samples.shape, np.uint8), casting="unsafe")


def _levels(values: Num[np.ndarray, "*shape"], black: float, white: float) -> UInt8[np.ndarray, "*shape"]:
    """NaN is black."""
    clipped = np.fmin(np.fmax(values.astype(np.float32, copy=False), black), white)
    return np.rint((clipped / 2 - black / 2) / (white / 2 - black / 2) * 255).astype(np.uint8)  # halves cannot overflow
