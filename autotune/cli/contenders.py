"""A case as calls that can be timed side by side: ours, and each installed library's."""

from __future__ import annotations

import inspect
import math
import os
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import autotune
from autotune.arguments import Spec
from autotune.cli.cases import Case
from autotune.measure import peers
from autotune.measure.layout import check_memory
from autotune.measure.patterns import ordinary
from autotune.measure.rigs import rig_for
from schedules.dtypes import DType
from schedules.graph.functions import OPERATORS

_PERIOD = 1_000_003  # of the inputs' values: drawing billions would take longer than timing them


def contenders(
    case: Case, log: Path | None, libraries: Mapping[str, peers.Peer]
) -> tuple[dict[str, Callable[[], object]], dict[str, str]]:
    """The calls by name, ours first under its origin; and why any library is left out.

    Every call reads the same values, and returns a new array.
    """
    device = case.call.device
    for step in case.call.plan.steps:
        check_memory(step.workload, case.label, device)
    random, rig = np.random.default_rng(0), rig_for(device)
    parameters = inspect.signature(case.operator).parameters
    names = [name for name in parameters if name not in case.keywords][: len(case.arrays)]
    specs = dict(zip(names, case.arrays, strict=True))
    specs |= {name: value for name, value in case.keywords.items() if isinstance(value, Spec)}
    arrays: dict[str, NDArray[Any]] = {
        name: np.resize(
            ordinary(random, DType(spec.dtype), (min(math.prod(spec.shape), _PERIOD),)), spec.shape
        )
        for name, spec in specs.items()
    }

    calls: dict[str, Callable[[], object]] = {}
    positional = [rig.upload(arrays[name]) for name in names]
    named = {name: rig.upload(array) for name, array in arrays.items() if name not in names}
    for each_log in (log, os.devnull):
        kernel = autotune.load(case.operator, *case.arrays, **case.keywords, log=each_log)
        calls.setdefault(kernel.origin, partial(kernel, *positional, **named))

    keywords = [f"{name}={name if name in arrays else repr(value)}" for name, value in case.keywords.items()]
    text = f"{case.op}({', '.join(names + keywords)})" if case.op in OPERATORS else case.op
    skipped = {}
    warnings.filterwarnings("ignore", category=RuntimeWarning)  # random inputs may overflow
    for name, peer in libraries.items():
        try:
            call = peer(peers.formula(text, list(arrays)), list(arrays.values()), device)
            call()
        except Exception as error:  # whatever another library raises, the rest can still be timed
            skipped[name] = f"{type(error).__name__}: {error}".splitlines()[0]
        else:
            calls[name] = call
    return calls, skipped
