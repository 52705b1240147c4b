"""The configs that the models choose among, and how each looks to them."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from autotune.search.ledger import Features, Prior
from cost_model.dataset import feature_matrix, feature_names
from schedules.knob import Knob
from schedules.space import Point, Space

#: A knob of up to this many unordered values has a column for each.
_ONE_HOT_VALUES = 16


class Candidates:
    """A growing table of legal points. Each is checked and described once, and is then known by its row."""

    def __init__(self, space: Space, features: Features | None, prior: Prior | None) -> None:
        self._space, self._features, self._prior = space, features, prior
        knobs = space.knobs.values()
        self._columns = [_columns(knob) for knob in knobs]
        self._coordinates = [np.array(knob.ranks) / max(1, len(knob) - 1) for knob in knobs]
        self._odd_sizes = [np.array([_odd_part(value) > 1 for value in knob]) for knob in knobs]
        self._feature_names: tuple[str, ...] | None = None
        self._rows: dict[Point, int | None] = {}
        self._table: np.ndarray | None = None
        self.points: list[Point] = []

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        """Records with the fields that `_describe` names."""
        assert self._table is not None, "rows come from rows()"
        return np.asarray(self._table[rows])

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
            fields = self._describe(new)
            if self._table is None:
                self._table = np.empty(0, [(name, own.dtype, own.shape[1:]) for name, own in fields.items()])
            if len(self._table) < len(self.points):
                self._table = np.resize(self._table, 2 * len(self.points))
            for name, values in fields.items():
                self._table[name][known : len(self.points)] = values
        return np.array(rows, np.intp)

    def keep_only(self, rows: np.ndarray) -> np.ndarray:
        """Start the table again with these rows, and give their new numbers."""
        points, self.points, self._rows = [self.points[row] for row in rows], [], {}
        return self.rows(points)

    def _describe(self, points: list[Point]) -> dict[str, np.ndarray]:
        positions = np.array(points, np.intp)

        def look_up(tables: list[np.ndarray]) -> np.ndarray:
            return np.column_stack([table[along] for table, along in zip(tables, positions.T, strict=True)])

        features, prior = [look_up(self._columns)], np.zeros(len(points))
        configs = list(map(self._space.config, points)) if self._features or self._prior else []
        if self._features:
            named = list(map(self._features, configs))
            if self._feature_names is None:
                self._feature_names = feature_names(named)
            features.append(feature_matrix(named, self._feature_names))
        if self._prior:
            prior = np.nan_to_num(np.asarray(self._prior(configs), float)).clip(0, 2)
            if prior.shape != (len(points),):
                raise ValueError(f"prior must score each of {len(points)} configs, got shape {prior.shape}")
            features.append(prior)
        return {
            "positions": positions,
            "coordinates": look_up(self._coordinates),
            "odd_sizes": look_up(self._odd_sizes).sum(axis=1),
            "features": np.column_stack(features).astype(np.float32),
            "prior": prior,
        }


def _odd_part(value: object) -> int:
    """What is left of a size without its factors of two; 1 for anything that is not a size."""
    return value // (value & -value) if type(value) is int and 0 < value < 2**64 else 1


def _columns(knob: Knob) -> np.ndarray:
    """A row of features for each of a knob's values."""
    if not knob.numeric and 2 < len(knob) <= _ONE_HOT_VALUES:
        return np.eye(len(knob))
    # Hardware favours round sizes, which a split on size alone cannot tell from those between them.
    odd_parts = [float(_odd_part(value)) for value in knob]
    return np.column_stack([knob.ranks, odd_parts] if len(set(odd_parts)) > 1 else [knob.ranks])
