"""How strongly each augmentation acts. docs/training.md explains the settings."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat

from yolojax.base.settings import Settings, Share


class AugmentSettings(Settings):
    mosaic: Share = 0
    nine_share: Share = 0
    close_mosaic: NonNegativeFloat = 0  # epochs; below 1, a share of the run
    mixup: Share = 0
    mixup_beta: PositiveFloat = 32
    zoom: tuple[PositiveFloat, PositiveFloat] = (1, 1)
    translate: Share = 0
    jitter: Annotated[float, Field(ge=0, lt=0.5)] = 0
    flip: Share = 0
    vertical_flip: Share = 0
    hsv: tuple[Share, Share, Share] = (0, 0, 0)
    reciprocal_hsv: bool = False
    trim_padding: bool = False
    least_side: NonNegativeFloat = 2
    least_visible: Share = 0.1
    most_aspect: PositiveFloat = 100
