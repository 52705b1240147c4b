"""What every strategy needs to know: what has been tried, how it went, and where to find something new."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from schedules.space import Config, Point, Space

Features = Callable[[Config], Mapping[str, float]]
Prior = Callable[[Sequence[Config]], ArrayLike]

#: Each new draw has to be remembered, so after this many a long search goes back over them.
_MOST_DRAWN = 16_000


class Ledger:
    def __init__(self, space: Space, seed: int | None) -> None:
        self.space = space
        self.random = np.random.default_rng(seed)
        #: Proposed or measured.
        self.taken: set[Point] = set()
        #: Measured; None is a failure.
        self.seconds: dict[Point, float | None] = {}
        self._draws = space.draws(self.random)
        self._drawn: list[Point] = []

    def is_open(self, point: Point) -> bool:
        return point not in self.taken and self.space.allows(point)

    def draw(self, count: int, effort: int) -> list[Point]:
        """Up to `count` random legal points, out of `effort` attempts at most."""
        if len(self._drawn) >= _MOST_DRAWN:
            return [self._drawn[n] for n in self.random.integers(len(self._drawn), size=count)]
        points: list[Point] = []
        for _, point in zip(range(effort), self._draws, strict=False):
            if point is not None:
                points.append(point)
                if len(points) == count:
                    break
        self._drawn += points
        return points

    def any_open(self) -> Point | None:
        """A random point that is not taken, however long it takes to find; None when there is none."""
        while self._drawn:
            if (point := self._drawn.pop()) not in self.taken:
                return point
        return next((point for point in self._draws if point is not None and point not in self.taken), None)
