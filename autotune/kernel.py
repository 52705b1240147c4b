"""`load`: an operator with its options bound and its kernels chosen and compiled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from autotune.arguments import Call, Function, argument_names, leaves_of
from autotune.log.lookup import Choice, Origin, choose
from autotune.log.reading import LogPath, locate
from autotune.operators import Plain, fuse
from autotune.runtime import cache, cpu, devices, jit, recording
from autotune.runtime.callable import NativeCallable
from autotune.runtime.native.records import GPU_ALIGNMENT_BYTES
from schedules import templates
from schedules.schedule import Schedule
from schedules.space import Config
from schedules.target import Target
from schedules.workload import Workload


class _Loaded(NamedTuple):
    """The policy of a loaded kernel: keep to the configs chosen at load, wherever they are legal."""

    plain: Plain
    bound: dict[str, Any]
    array_names: tuple[str, ...]  # in the order of the signature
    choices: tuple[tuple[Workload, Choice], ...]  # one for each step
    log: LogPath | None
    loaded: recording.Loaded

    @property
    def graph_function(self) -> Function:
        return self.plain.graph_function

    def names(self, positional_count: int, keywords: Sequence[str]) -> list[str]:
        """Positional arguments are the arrays, unless there are more of them than that."""
        wanted = [name for name in self.array_names if name not in keywords]
        if positional_count < len(wanted):
            raise TypeError(f"missing the array {wanted[positional_count]!r}: expected {self.array_names}")
        if positional_count == len(wanted):
            return [*wanted, *keywords]
        names = self.plain.names(positional_count, keywords)
        for name in set(self.array_names).difference(names):
            raise TypeError(f"missing the array {name!r}: expected {self.array_names}")
        return names

    def schedules(self, call: Call, alignment: int) -> list[Schedule[Any]]:
        target = devices.device(call.device).target(self.loaded.threads)
        return [
            templates.schedule(step.workload, target, config, specialised=specialised, alignment=alignment)
            for number, step in enumerate(call.plan.steps)
            for config, specialised in [loaded_config(step.workload, target, self.choices, number, self.log)]
        ]

    def returned(self, call: Call) -> Sequence[int | None]:
        return self.plain.returned(call)


def loaded_config(
    workload: Workload,
    target: Target,
    kept: Sequence[tuple[Workload, Choice]],
    number: int,
    log: LogPath | None,
) -> tuple[Config, bool]:
    """The config of a loaded kernel's step `number`, and whether to compile its inner extents in.

    Other extents or layouts may add steps, so its own may be at another place among those that were loaded.
    """
    same_program = [pair for pair in kept if pair[0].program == workload.program]
    in_its_place = [
        pair for pair in kept[number : number + 1] if pair[0].program.kind == workload.program.kind
    ]
    for loaded, choice in sorted(same_program + in_its_place, key=lambda pair: pair[0] != workload)[:1]:
        if choice.config in templates.space(workload, target):
            same_code = (workload.program, workload.extents[1:]) == (loaded.program, loaded.extents[1:])
            return choice.config, same_code and choice.is_specialised
    try:
        choice = choose(workload, target, log, "nearest")
    except OSError:  # the log need only be there at load
        return templates.default(workload, target), False
    return choice.config, choice.is_specialised


class Kernel(NativeCallable):
    """What `load` returns. Call it with the arrays, and `out=` if you like.

    For a call of several kernels, `config` and `origin` are those of the one that moves the most bytes.
    """

    config: Config
    configs: tuple[Config, ...]
    origin: Origin
    _label: str

    def __new__(cls, policy: _Loaded, name: str) -> Self:
        self = super().__new__(cls, policy)
        heaviest = max(policy.choices, key=lambda pair: pair[0].bytes_moved, default=None)
        choice = heaviest[1] if heaviest else Choice({}, "default")
        self.config, self.origin = dict(choice.config), choice.origin
        self.configs = tuple(dict(choice.config) for _, choice in policy.choices)
        options = (f"{option}={value!r}" for option, value in policy.bound.items())
        self._label = f"{name}({', '.join([*policy.array_names, *options])})"
        return self

    def __repr__(self) -> str:
        return f"<autotune kernel {self._label}, {self.origin}>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a loaded kernel is code for this process: pickle the operator, and load it there")


def load(
    operator: Function | str,
    /,
    *args: Any,
    log: LogPath | None = None,
    missing: str = "nearest",
    threads: int | None = None,
    **kwargs: Any,
) -> Kernel:
    """Choose and compile the kernels for a call, without measuring anything.

    The arguments are those of the call; an array may be a `Spec`. Everything but the arrays is bound, so
    `load(softmax, x, axis=0)` is called as `kernel(x)`. The kernel accepts other extents too.

    `log` is the log to choose from, by default `$AUTOTUNE_LOG` or the user's own. `missing` says what to do
    if the call is not tuned there: borrow the "nearest" workload's config, "predict" one with the cost model,
    or raise NotTunedError for "error". `threads` is as it was in `tune`.
    """
    fused = fuse(operator)
    names = argument_names(fused.graph_function, len(args), list(kwargs))
    values = dict(zip(names, [*args, *kwargs.values()], strict=True))
    leaves, arrays = leaves_of(names, list(values.values()))
    array_names = {
        names[leaf.position]
        for leaf in leaves
        if leaf.is_array and not isinstance(values[names[leaf.position]], np.generic)
    }
    bound = {name: value for name, value in values.items() if name not in array_names and name != "out"}

    with jit.lock:
        call = Call.from_leaves(fused.graph_function, leaves, arrays)
        target = devices.device(call.device).target(threads)
        choices = tuple(
            (step.workload, choose(step.workload, target, log, missing)) for step in call.plan.steps
        )
        order = [name if name in values else name.partition("[")[0] for name in call.arguments]
        ordered = tuple(dict.fromkeys(name for name in order if name in array_names))
        policy = _Loaded(
            fused.policy,
            bound,
            ordered,
            choices,
            None if log is None else locate(log).absolute(),
            recording.Loaded(call, threads),
        )
        call.check_options()
        for schedule in policy.schedules(call, GPU_ALIGNMENT_BYTES):
            if call.device == "cpu":
                cpu.load(schedule)
            else:
                cache.compiled(schedule)
    recording.note_load(policy.loaded, GPU_ALIGNMENT_BYTES)
    return Kernel(policy, fused.__name__)
