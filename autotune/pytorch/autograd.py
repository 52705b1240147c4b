"""A call as a node of torch's graph, whose backward is the operator's own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch

from autotune.arguments import Function, Leaf
from autotune.operators import Operator
from schedules.graph.gradient import backward


def track(run: Callable[[], Any], function: Function, leaves: Sequence[Leaf]) -> Any:
    """Make the call `run`, which applies `function` to `leaves`, and have autograd remember it."""
    for leaf in leaves:
        if leaf.parameter == "out" and leaf.is_array:
            raise ValueError(
                "out= cannot be differentiated, but a tensor in this call requires a gradient: "
                "leave out= out, or call under torch.no_grad()"
            )
    tensors = {leaf.name: leaf.value for leaf in leaves if leaf.is_array}
    others = {leaf.name: leaf.value for leaf in leaves if not leaf.is_array and leaf.parameter != "out"}
    return _Kernels.apply((run, function, tuple(tensors), others), *tensors.values())  # type: ignore[no-untyped-call]


@lru_cache(maxsize=256)
def _gradient(function: Function, wanted: tuple[str, ...]) -> Operator:
    return Operator(backward(function, wanted))


class _Kernels(torch.autograd.Function):
    """Only the inputs are saved: computing the rest again costs less than reading it back."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *tensors: torch.Tensor) -> Any:
        run, ctx.function, ctx.names, ctx.others = call
        result = run()
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        ctx.present = [each is not None for each in (result if isinstance(result, tuple) else [result])]
        return result

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        dy = tuple([seed for seed, present in zip(seeds, ctx.present, strict=True) if present])
        if all(seed is None for seed in dy):
            return (None,) * len(ctx.needs_input_grad)
        needs = zip(ctx.names, ctx.needs_input_grad[1:], strict=True)
        wanted = tuple([name for name, needed in needs if needed])
        tensors = dict(zip(ctx.names, ctx.saved_tensors, strict=True))
        found = dict(zip(wanted, _gradient(ctx.function, wanted)(dy, **tensors, **ctx.others), strict=True))
        return None, *map(found.get, ctx.names)
