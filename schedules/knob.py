"""One knob of a search space: its values, which of them are near each other, and how far apart."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np

_SCALARS = (bool, int, float, str, type(None))
#: In a knob of up to this many values, each is a neighbour of all the others.
_FEW_VALUES = 16


class Knob(tuple[Any, ...]):
    """A knob's distinct values. They match by type as well as value: True is not 1, nor is 1.0."""

    _positions: dict[tuple[type, Any], int]

    def __new__(cls, name: str, values: Iterable[Any]) -> Self:
        if not isinstance(name, str):
            raise TypeError(f"a knob's name must be a string, got {name!r}")
        if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
            raise TypeError(f"knob {name!r} must have a list of values, got {values!r}")
        if isinstance(values, set | frozenset):
            values = sorted(values, key=repr)  # a set's own order differs between processes
        distinct: list[Any] = []
        positions: dict[tuple[type, Any], int] = {}
        for value in map(_plain, values):
            if _find(distinct, positions, value) is None:
                if type(value) in _SCALARS:
                    positions[type(value), value] = len(distinct)
                distinct.append(value)
        if not distinct:
            raise ValueError(f"knob {name!r} must have at least one value, got none")
        knob = super().__new__(cls, distinct)
        knob._positions = positions
        return knob

    def __getnewargs__(self) -> tuple[str, tuple[Any, ...]]:
        return "", tuple(self)

    def position(self, value: object) -> int | None:
        return _find(self, self._positions, _plain(value))

    @cached_property
    def numeric(self) -> bool:
        return all(map(_is_number, self))

    @cached_property
    def order(self) -> list[int]:
        """The positions, by rising value if the values are numbers."""
        return sorted(range(len(self)), key=self.__getitem__ if self.numeric else int)

    @cached_property
    def ranks(self) -> list[int]:
        """Each position's place in `order`."""
        return sorted(range(len(self)), key=self.order.__getitem__)

    def alternatives(self, position: int) -> list[int]:
        """The positions one move away: all others, or in a long knob those 1, 2, 4, 8... places off."""
        if len(self) <= _FEW_VALUES:
            return [other for other in range(len(self)) if other != position]
        steps = (sign << power for power in range(len(self).bit_length()) for sign in (-1, 1))
        ranks = (self.ranks[position] + step for step in steps)
        return [self.order[rank] for rank in ranks if 0 <= rank < len(self)]

    def distances(self, wanted: object) -> list[float]:
        """How far each value is from any value: in doublings between numbers, else 0 or 1."""
        wanted = _plain(wanted)
        if self.numeric and _is_number(wanted):
            return [abs(_doublings(value) - _doublings(wanted)) for value in self]
        return [float(not _same(value, wanted)) for value in self]


def _plain(value: object) -> Any:
    return value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and -math.inf < value < math.inf


def _doublings(number: Any) -> float:
    return math.log2(1 + number) if number >= 0 else -math.log2(1 - number)


def _find(values: Iterable[Any], scalars: dict[tuple[type, Any], int], value: object) -> int | None:
    if type(value) in _SCALARS:
        return scalars.get((type(value), value))
    return next((position for position, own in enumerate(values) if _same(own, value)), None)


def _same(own: Any, other: Any) -> bool:
    if type(own) is not type(other):
        return False
    if isinstance(own, tuple | list):
        return len(own) == len(other) and all(map(_same, own, other))
    return own is other or bool(np.all(own == other))
