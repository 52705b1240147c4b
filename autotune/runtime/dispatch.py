"""The slow half of a call: convert the arguments, find or make a prepared call, and put it up front."""

from __future__ import annotations

import importlib
import math
import os
import sys
import weakref
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple, Protocol

from autotune.arguments import Call, Leaf, Spec, leaves_of
from autotune.runtime import jit, recording
from autotune.runtime.devices import NUMPY, Arrays, Framework
from autotune.runtime.native import library, records
from autotune.runtime.native.records import GPU_ALIGNMENT_BYTES, NOWHERE, RECENT
from autotune.runtime.prepare import prepare
from schedules.graph.tensor import Tensor
from schedules.schedule import Schedule

RECENT_CALLS = 16  # how many prepared calls the native entry tries
KEPT_CALLS = 1024


class Policy(Protocol):
    """What differs between a plain operator and a loaded kernel."""

    @property
    def graph_function(self) -> Any: ...

    @property
    def bound(self) -> dict[str, Any]:
        """The arguments that a call need not give."""

    @property
    def loaded(self) -> recording.Loaded | None: ...

    def names(self, positional_count: int, keywords: Sequence[str]) -> list[str]:
        """The parameter that each of a call's arguments is for."""

    def schedules(self, call: Call, alignment: int) -> list[Schedule[Any]]:
        """One for each step of the call's plan."""

    def returned(self, call: Call) -> Sequence[int | None]:
        """Which of the plan's results each item of the answer is."""


class _Kept(NamedTuple):
    packed: records.Packed
    threads: int
    tally: Callable[[], None] | None  # counts a call, under `autotune record`


class Dispatcher:
    """Owns one native entry, and serves the calls that it misses."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._kept: dict[Hashable, _Kept] = {}
        self._state: list[Any] = [(), self._miss]
        self.entry = library.new_entry(self._state)
        with jit.lock:
            _dispatchers.add(self)

    def forget(self) -> None:
        self._kept.clear()
        self._state[RECENT] = ()

    def _miss(self, /, *args: Any, **kwargs: Any) -> Any:
        if "torch._dynamo" in sys.modules and "autotune.pytorch.tensors" not in sys.modules:
            # torch.compile may be tracing this very frame. The import has it stay out of the next one.
            importlib.import_module("autotune.pytorch.tensors")
            return self.entry(*args, **kwargs)

        given, keywords = [*args, *kwargs.values()], tuple(kwargs)
        if any(isinstance(value, Tensor) for value in given):
            return self.policy.graph_function(*args, **kwargs)

        names = self.policy.names(len(args), keywords)
        leaves, arrays = leaves_of(names, given)
        values = _rebuilt(leaves, len(given))
        run = partial(
            self.entry, *values[: len(args)], **dict(zip(keywords, values[len(args) :], strict=True))
        )
        if isinstance(arrays, Framework) and any(arrays.is_tracked(x.value) for x in leaves if x.is_array):
            return arrays.track(run, self.policy.graph_function, self._with_bound(leaves, arrays))

        key = len(args), keywords, *[_key(leaf, arrays) for leaf in leaves]
        packed, threads, tally = self._kept.get(key) or self._prepare(
            key, leaves, arrays, len(args), keywords
        )
        library.start_workers(threads)
        if tally:  # nothing is put up front, so that every call comes here to be counted
            tally()
            run = partial(library.new_entry([(packed,), self._miss]), *run.args, **run.keywords)
        else:
            others = [other for other in self._state[RECENT] if other is not packed]
            self._state[RECENT] = (packed, *others[: RECENT_CALLS - 1])

        result = run()
        # An `out` of a subclass was written through a plain view.
        return kwargs["out"] if "out" in kwargs and result is values[names.index("out")] else result

    def _with_bound(self, leaves: list[Leaf], arrays: Arrays) -> list[Leaf]:
        if not self.policy.bound:
            return leaves
        overridden = {leaf.parameter for leaf in leaves}
        bound = {name: value for name, value in self.policy.bound.items() if name not in overridden}
        return leaves + [
            leaf._replace(position=NOWHERE, value=arrays.convert(leaf.value) if leaf.is_array else leaf.value)
            for leaf in leaves_of(list(bound), list(bound.values()))[0]
        ]

    def _prepare(
        self,
        key: Hashable,
        leaves: list[Leaf],
        arrays: Arrays,
        positional_count: int,
        keywords: Sequence[str],
    ) -> _Kept:
        leaves = self._with_bound(leaves, arrays)
        with jit.lock:
            call = Call.from_leaves(self.policy.graph_function, leaves, arrays)
            addresses = [arrays.address(leaf.value) for leaf in leaves if leaf.is_array]
            with arrays.planning() if isinstance(arrays, Framework) else nullcontext():
                plan = call.plan
            addresses += [constant.itemsize for constant in plan.constants]
            alignment = math.gcd(GPU_ALIGNMENT_BYTES, *addresses)
            schedules = self.policy.schedules(call, alignment)
            prepared = prepare(call, leaves, arrays, schedules, self.policy.returned(call))
            prepared.positional_count = positional_count
            prepared.keywords = [records.Keyword(name) for name in keywords]
            if len(self._kept) >= KEPT_CALLS:
                del self._kept[next(iter(self._kept))]
            tally = recording.tally(call, alignment, self.policy.loaded)
            kept = self._kept[key] = _Kept(records.pack(prepared), prepared.threads, tally)
        return kept


_dispatchers: weakref.WeakSet[Dispatcher] = weakref.WeakSet()


def forget_prepared_calls() -> None:
    with jit.lock:
        for dispatcher in _dispatchers:
            dispatcher.forget()


def _forget_recent_calls() -> None:
    """A forked child has no workers, and it is a miss that starts them."""
    for dispatcher in _dispatchers:
        dispatcher._state[RECENT] = ()


os.register_at_fork(after_in_child=_forget_recent_calls)


def _key(leaf: Leaf, arrays: Arrays) -> tuple[object, ...]:
    """Equal for two leaves exactly when the native entry takes one for the other."""
    value = leaf.value
    if not leaf.is_array:
        try:
            hash(value)
        except TypeError:
            raise TypeError(f"{leaf.name} cannot be {value!r}") from None
        return leaf.name, type(value), None if leaf.is_run_time_float else value
    if isinstance(value, Spec):
        raise TypeError(f"{leaf.name} must be an array, got {value}, which is for tune and load only")
    if arrays is not NUMPY:
        return leaf.name, type(value), arrays.signature(value), arrays.address(value) % GPU_ALIGNMENT_BYTES
    if leaf.parameter == "out" and not value.flags.writeable:
        raise ValueError(f"{leaf.name} must be writeable, got a read-only array")
    return leaf.name, type(value), arrays.signature(value)


def _rebuilt(leaves: Sequence[Leaf], count: int) -> list[Any]:
    """The arguments again, from their converted leaves."""
    values: list[Any] = [()] * count
    for leaf in leaves:
        values[leaf.position] = leaf.value if leaf.item == NOWHERE else (*values[leaf.position], leaf.value)
    return values
