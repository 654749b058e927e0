"""Matching and listing the names of classes and of a network's parts."""

from collections.abc import Sequence


def matching_classes(names: Sequence[str], among: Sequence[str]) -> list[int]:
    """For each name, its index in `among`, or -1. Case counts only where it tells two classes apart."""
    index = {name.casefold(): i for i, name in enumerate(among) if name not in names}
    return [among.index(name) if name in among else index.get(name.casefold(), -1) for name in names]


def some(names: Sequence[str]) -> str:
    """The first few, for a message."""
    return ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")


def within(name: str, part: str) -> bool:
    return f"{name}.".startswith(f"{part}.")
