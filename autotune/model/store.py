"""Where logs and models are kept, and which model is in use. Finding a file imports no xgboost."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import cost_model
from autotune.log.reading import locate
from autotune.model.corpus import Trials, kind_of
from schedules import features, templates
from schedules.target import CpuTarget, Target
from schedules.workload import Workload

if TYPE_CHECKING:
    from cost_model.transfer import TransferModel

_PACKAGE = Path(__file__).parents[1]
#: A wheel has the logs inside the package, and a checkout beside it.
SHIPPED_LOGS = _PACKAGE / "logs" if (_PACKAGE / "logs").is_dir() else _PACKAGE.parent / "logs"
SHIPPED_MODELS = Path(cost_model.__file__).parent / "shipped"


def logs_in(folder: Path, kind: str) -> list[Path]:
    return sorted(folder.glob(f"{kind}-*.jsonl.gz"))


def model_in(folder: Path, kind: str) -> Path:
    return folder / f"{kind}-model.ubj"


def own_model(kind: str) -> Path:
    """A user's model lies beside the default log."""
    return model_in(locate(None).parent, kind)


def model_files(kind: str) -> list[Path]:
    """Those that exist, the user's before the shipped one."""
    try:
        own = [own_model(kind)]
    except FileNotFoundError:  # no home directory
        own = []
    return [path for path in (*own, model_in(SHIPPED_MODELS, kind)) if path.is_file()]


def machine(target: Target) -> str:
    """Hardware that one model may be trusted to treat alike."""
    if isinstance(target, CpuTarget):
        return f"{target.isa.cpu} x{target.threads}"
    return f"sm_{target.capability}"


def train(trials: Iterable[Trials], **options: int) -> TransferModel:
    from cost_model.transfer import TransferModel

    trials = list(trials)
    machines = {machine(own.setting.target) for own in trials}
    groups = (own.group for own in trials)
    return TransferModel.train(groups, revision=features.REVISION, machines=machines, **options)


def current(workload: Workload, target: Target) -> TransferModel | None:
    """The first model that suits today's features. A warning tells of each that does not."""
    names = frozenset(templates.features(workload, target, templates.default(workload, target)))
    models = (_load(path, path.stat().st_mtime_ns, names) for path in model_files(kind_of(target)))
    return next(filter(None, models), None)


@lru_cache(maxsize=4)
def _load(path: Path, stamp: int, names: frozenset[str]) -> TransferModel | None:
    from cost_model.transfer import ModelError, TransferModel

    try:
        return TransferModel.load(path, revision=features.REVISION, names=names)
    except (ModelError, OSError) as error:
        warnings.warn(f"a cost model is not used: {error}", RuntimeWarning, stacklevel=2)
        return None
