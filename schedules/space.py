"""A search space: named knobs, and a rule for which combinations are legal."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

Config = dict[str, Any]


class Space:
    def __init__(
        self, knobs: Mapping[str, Sequence[Any]], valid: Callable[[Config], bool] | None = None
    ) -> None:
        self.knobs = {name: tuple(values) for name, values in knobs.items()}
        self.valid = valid or (lambda _: True)

    def __contains__(self, config: Config) -> bool:
        return (
            config.keys() == self.knobs.keys()
            and all(config[name] in values for name, values in self.knobs.items())
            and self.valid(config)
        )
