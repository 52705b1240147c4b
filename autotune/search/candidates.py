"""The configs that the model chooses among, and how each looks to it."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from autotune.search.ledger import Features, Prior
from schedules.knob import Knob
from schedules.space import Point, Space

#: A knob of up to this many unordered values has a column for each.
_ONE_HOT_VALUES = 16
_LARGEST = float(np.finfo(np.float32).max)


class Candidates:
    """A growing table of legal points. Each is checked and described once, and is then known by its row."""

    def __init__(self, space: Space, features: Features | None, prior: Prior | None) -> None:
        self._space, self._features, self._prior = space, features, prior
        self._knob_columns = [_columns(knob) for knob in space.knobs.values()]
        self._feature_names: list[str] | None = None
        self._rows: dict[Point, int | None] = {}
        self.points: list[Point] = []
        self.positions = np.empty((0, len(space.shape)), np.intp)
        #: A row of features for each point. The last is the prior's speed, which is 0 if there is no prior.
        self.matrix = np.empty((0, 0), np.float32)

    def rows(self, points: Iterable[Point]) -> np.ndarray:
        """The rows of those points that are legal."""
        rows, known = [], len(self.points)
        for point in points:
            if point not in self._rows:
                legal = self._space.allows(point)
                self._rows[point] = len(self.points) if legal else None
                if legal:
                    self.points.append(point)
            if (row := self._rows[point]) is not None:
                rows.append(row)
        if new := self.points[known:]:
            positions = np.array(new, np.intp)
            matrix = self._describe(new, positions)
            self.positions = np.concatenate([self.positions, positions])
            self.matrix = np.concatenate([self.matrix, matrix]) if known else matrix
        return np.array(rows, np.intp)

    def _describe(self, points: list[Point], positions: np.ndarray) -> np.ndarray:
        blocks = [columns[along] for columns, along in zip(self._knob_columns, positions.T, strict=True)]
        configs = list(map(self._space.config, points)) if self._features or self._prior else []
        if self._features:
            named = list(map(self._features, configs))
            if self._feature_names is None:
                self._feature_names = sorted(set().union(*named))
            blocks.append(
                np.array([[row.get(name, np.nan) for name in self._feature_names] for row in named])
            )
        speeds = np.asarray(self._prior(configs), float) if self._prior else np.zeros(len(points))
        if speeds.shape != (len(points),):
            raise ValueError(f"prior must score each of {len(points)} configs, got shape {speeds.shape}")
        blocks.append(np.nan_to_num(speeds, posinf=1).clip(0)[:, None])
        return np.hstack(blocks).clip(-_LARGEST, _LARGEST).astype(np.float32)


def _columns(knob: Knob) -> np.ndarray:
    """A row of features for each of a knob's values."""
    columns = [np.array(knob.ranks)]
    if not knob.numeric and 2 < len(knob) <= _ONE_HOT_VALUES:
        columns = list(np.eye(len(knob)))
    elif all(type(value) is int and value > 0 for value in knob) and len(knob) > 2:
        # Hardware favours round sizes, which a split on size alone cannot tell from those between them.
        odd_parts = [value // (value & -value) for value in knob]
        if len(set(odd_parts)) > 1:
            columns.append(np.array([min(part, 2**24) for part in odd_parts]))
    return np.stack(columns, axis=1).astype(np.float32)
