"""The configs that a model thinks fastest, found without listing the space."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from cost_model.dataset import ESTIMATE
from schedules import templates
from schedules.features import Features
from schedules.space import Config, Point
from schedules.target import Target
from schedules.workload import Workload

if TYPE_CHECKING:
    from cost_model.transfer import TransferModel

_STARTS, _LEADERS, _CLIMBS = 256, 4, 6


def speeds(model: TransferModel | None, rows: Sequence[Features]) -> list[float]:
    """In proportion. With no model, the features' own estimate serves."""
    return model.predict(rows).tolist() if model else [1 / row[ESTIMATE] for row in rows]


def ranked(
    model: TransferModel | None,
    workload: Workload,
    target: Target,
    allowed: Callable[[Config], bool] = lambda _: True,
) -> list[tuple[Config, float]]:
    """Configs and their predicted speeds, best first. It climbs from the default and from random ones."""
    space = templates.space(workload, target)
    found: dict[Point, float] = {}
    seen: set[Point] = set()

    def score(points: Iterable[Point | None]) -> None:
        new = [point for point in dict.fromkeys(points) if point is not None and point not in seen]
        seen.update(new)
        configs = {point: space.config(point) for point in new if space.allows(point)}
        configs = {point: config for point, config in configs.items() if allowed(config)}
        rows = [templates.features(workload, target, config) for config in configs.values()]
        found.update(zip(configs, speeds(model, rows), strict=True))

    def best_first() -> list[Point]:
        return sorted(found, key=lambda point: -found[point])

    default = templates.default(workload, target)
    score(map(space.point, [default, *space.neighbours(default), *space.sample(_STARTS)]))
    for _ in range(_CLIMBS):
        score([other for leader in best_first()[:_LEADERS] for other in space.around(leader)])
    return [(space.config(point), found[point]) for point in best_first()]
