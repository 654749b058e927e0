"""The base of every group of settings: frozen, typed, and closed to unknown keys."""

import difflib
import numbers
import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

import pydantic
from pydantic import BeforeValidator, Field, PositiveInt

from yolojax.base.errors import UserError

SIDE_SEPARATOR = "[xX×,]"
Share = Annotated[float, Field(ge=0, le=1)]
Decay = Annotated[float, Field(ge=0, lt=1)]


def _sides(value: Any) -> Any:
    """One side, or height×width."""
    if isinstance(value, numbers.Integral | str):
        sides = re.split(SIDE_SEPARATOR, str(value))
        return sides * 2 if len(sides) == 1 else sides
    return value


def is_one_side(size: Any) -> bool:
    """Of a size as the user gave it. One side leaves needless padding off, where height×width is exact."""
    return isinstance(size, numbers.Integral | str) and not re.search(SIDE_SEPARATOR, str(size))


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


Size = Annotated[tuple[PositiveInt, PositiveInt], BeforeValidator(_sides)]
Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]


class Settings(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any], section: str = "") -> Self:
        """Validate `values`, or name the first wrong key as the user would type it, under `section`."""
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
        key = ".".join(str(part) for part in (section, *fault["loc"]) if part != "")
        if fault["type"] != "extra_forbidden":
            cause = fault["msg"].removeprefix("Value error, ")
            raise UserError(f"setting '{key}' cannot be {fault['input']!r:.200}: {cause}")
        close = difflib.get_close_matches(key, cls.dotted_keys(f"{section}." if section else ""), n=1)
        raise UserError(f"unknown setting '{key}'" + (f"; did you mean '{close[0]}'?" if close else ""))

    @classmethod
    def dotted_keys(cls, prefix: str = "") -> list[str]:
        keys = []
        for name, field in cls.model_fields.items():
            group = type(field.default)
            keys += group.dotted_keys(f"{prefix}{name}.") if issubclass(group, Settings) else [prefix + name]
        return keys
