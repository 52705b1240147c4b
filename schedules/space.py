"""A search space: named knobs, and a rule for which combinations are legal."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from schedules.knob import Knob

Config = dict[str, Any]

#: A config as the position of each knob's value, which is hashable whatever the values are.
Point = tuple[int, ...]

#: A space of up to this many combinations is scanned in full before it is called empty or spent.
_SCANNABLE = 5_000_000
#: In a larger one, so many fruitless draws in a row end the hunt for a first config, and for a further one.
_FIRST_PATIENCE = 2_000_000
_FURTHER_PATIENCE = 200_000
#: How many combinations `closest` tries in order of distance, before it starts from a legal one instead.
_CLOSEST_PATIENCE = 5_000
_BATCH = 512


class EmptySpaceError(ValueError):
    """No legal config could be found."""


class Space:
    """Every combination of the knobs' values that `valid` accepts.

    >>> space = Space({"tile": [8, 16], "unroll": [1, 4]}, valid=lambda c: c["tile"] >= 4 * c["unroll"])
    >>> list(space)
    [{'tile': 8, 'unroll': 1}, {'tile': 16, 'unroll': 1}, {'tile': 16, 'unroll': 4}]

    Values may be of any type. Nothing is listed in advance, so a space may be of any size.
    """

    def __init__(
        self, knobs: Mapping[str, Iterable[Any]], valid: Callable[[Config], object] | None = None
    ) -> None:
        if not isinstance(knobs, Mapping):
            raise TypeError(f"knobs must map each knob's name to its values, got {type(knobs).__name__}")
        if valid is not None and not callable(valid):
            raise TypeError(f"valid must be a function of a config, got {type(valid).__name__}")
        self.knobs = {name: Knob(name, values) for name, values in knobs.items()}
        self.valid = valid
        self.shape = tuple(map(len, self.knobs.values()))
        #: The number of combinations, legal or not.
        self.combinations = math.prod(self.shape)

    def __repr__(self) -> str:
        return f"Space({self.knobs})"

    def __contains__(self, config: object) -> bool:
        """Whether this is a legal config. Anything may be asked: `valid` sees only the knobs' own values."""
        return self.point(config) is not None

    def __iter__(self) -> Iterator[Config]:
        """Every legal config, the last knob varying fastest."""
        return map(self.config, filter(self.allows, self.grid()))

    def sample(self, count: int, seed: int | np.random.Generator = 0) -> list[Config]:
        """`count` different legal configs at random, or all of them if there are fewer."""
        points = (point for point in self.draws(np.random.default_rng(seed)) if point is not None)
        return [self.config(point) for point in itertools.islice(points, count)]

    def neighbours(self, config: Config) -> list[Config]:
        """The legal configs that differ from a legal config in one knob."""
        point = self.point(config)
        if point is None:
            raise ValueError(f"expected a legal config of {self}, got {config!r}")
        return [self.config(other) for other in self.around(point) if self.allows(other)]

    def closest(self, config: Mapping[str, Any]) -> Config:
        """The legal config nearest to one from another space. A knob that it lacks prefers earlier values."""
        costs = [knob.distances(config.get(name, knob[0])) for name, knob in self.knobs.items()]
        for point in itertools.islice(_by_total_cost(costs), _CLOSEST_PATIENCE):
            if self.allows(point):
                return self.config(point)

        def distance(point: Point) -> float:
            return sum(cost[position] for cost, position in zip(costs, point, strict=True))

        legal = (point for point in self.draws(np.random.default_rng(0)) if point is not None)
        best = min(itertools.islice(legal, 32), key=distance)
        while (step := min([best, *filter(self.allows, self.around(best))], key=distance)) != best:
            best = step
        return self.config(best)

    # The same space as points, which is how a search sees it.

    def point(self, config: object) -> Point | None:
        """A legal config's point, and None for anything else."""
        if not isinstance(config, Mapping) or config.keys() != self.knobs.keys():
            return None
        positions = [knob.position(config[name]) for name, knob in self.knobs.items()]
        point = tuple(position for position in positions if position is not None)
        return point if len(point) == len(positions) and self.allows(point) else None

    def config(self, point: Point) -> Config:
        return dict(zip(self.knobs, map(tuple.__getitem__, self.knobs.values(), point), strict=True))

    def allows(self, point: Point) -> bool:
        return self.valid is None or bool(self.valid(self.config(point)))

    def grid(self) -> Iterator[Point]:
        """Every combination in order, legal or not."""
        return itertools.product(*map(range, self.shape))

    def around(self, point: Point) -> Iterator[Point]:
        """The combinations that differ from this one in one knob, legal or not."""
        for axis, knob in enumerate(self.knobs.values()):
            before, after = point[:axis], point[axis + 1 :]
            for position in knob.alternatives(point[axis]):
                yield (*before, position, *after)

    def mutations(self, parents: list[Point], count: int, random: np.random.Generator) -> list[Point]:
        """Parents with two or three knobs redrawn, legal or not: a rule may tie knobs to move together."""
        points = np.array(parents)[random.integers(len(parents), size=count)]
        redrawn = random.random(points.shape).argsort(axis=1) < random.integers(2, 4, size=(count, 1))
        return _points(np.where(redrawn, random.integers(self.shape, size=points.shape), points))

    def draws(self, random: np.random.Generator) -> Iterator[Point | None]:
        """Each legal point once, in random order, and None for each miss so that effort can be bounded."""
        found: dict[Point, None] = {}
        misses = 0

        def sift(points: list[Point]) -> Iterator[Point | None]:
            nonlocal misses
            for point in points:
                if point not in found and self.allows(point):
                    found[point], misses = None, 0
                    yield point
                else:
                    misses += 1
                    yield None

        def uniform() -> list[Point]:
            return _points(random.integers(self.shape or 1, size=(_BATCH, len(self.shape))))

        while misses < _BATCH:
            yield from sift(uniform())
        if self.combinations <= _SCANNABLE:
            order = random.permutation(self.combinations)[:, None]
            strides = np.array([math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))], int)
            for start in range(0, self.combinations, _BATCH):
                yield from sift(_points(order[start : start + _BATCH] // strides % np.array(self.shape, int)))
            if not found:
                raise EmptySpaceError(f"no config is legal: valid rejects all {self.combinations:,} of them")
            return
        # Where legal configs are rare they lie near one another, and often where knobs take like positions.
        yield from sift(_points(np.linspace(0, np.array(self.shape) - 1, _BATCH).round().astype(int)))
        while misses < (_FURTHER_PATIENCE if found else _FIRST_PATIENCE):
            yield from sift(uniform())
            if found:
                yield from sift(self.mutations(list(found), _BATCH, random))
        if not found:
            raise EmptySpaceError(
                f"found no legal config in {misses:,} draws from {self.combinations:,} combinations; "
                "if there are some, list the legal values of knobs that depend on each other as one knob"
            )


def _points(rows: np.ndarray) -> list[Point]:
    return list(map(tuple, rows.tolist()))


def _by_total_cost(costs: list[list[float]]) -> Iterator[Point]:
    """Every point, cheapest first, given the cost of each position on each axis."""
    orders = [sorted(range(len(cost)), key=cost.__getitem__) for cost in costs]
    # Stepping only along the axis last stepped, or a later one, reaches each point by just one path.
    heap = [(0.0, (0,) * len(costs), 0)]
    while heap:
        total, ranks, last_axis = heapq.heappop(heap)
        yield tuple(order[rank] for order, rank in zip(orders, ranks, strict=True))
        for axis in range(last_axis, len(costs)):
            cost, order, rank = costs[axis], orders[axis], ranks[axis]
            if rank + 1 < len(order):
                further = total + cost[order[rank + 1]] - cost[order[rank]]
                heapq.heappush(heap, (further, (*ranks[:axis], rank + 1, *ranks[axis + 1 :]), axis))
