"""`torch.compile(model, backend="autotune")`: each chain of operations becomes one call of `fuse`.

The graph is the one that Dynamo captured, so what is left runs exactly as in eager mode. It may also change
tensors in place, and a chain reads its inputs only where it ends, so no chain spans an unknown operation.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from autotune.operators import Operator, fuse
from autotune.pytorch.spelling import NORMALISERS, example, operation, spell

_MOST_OPERATIONS = 24  # in one chain's text, which keeps it and its gradient within the limits of `fuse`

#: Operations that are known to change neither a tensor nor a mode, so that a chain may span them.
_HARMLESS = frozenset(
    {"getitem", "size", "view", "reshape", "expand", "transpose", "permute", "unsqueeze", "squeeze", "to"}
    | {"contiguous", "float", "eq", "ne", "lt", "le", "gt", "ge", "invert", "matmul", "linear"}
)

_ROUNDINGS = frozenset({"floor", "ceil", "round", "trunc"})
_INTEGERS = frozenset({torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64})

_operator = lru_cache(maxsize=256)(fuse)  # so that a model's layers share their plans


def backend(module: GraphModule, example_inputs: Sequence[object]) -> Callable[..., Any]:
    for chain in _chains(module.graph):
        if chain.is_worthwhile() and not chain.is_rounded() and not chain.loses_an_input():
            _replace(module.graph, chain)
    module.recompile()
    return module.forward


@dataclass(eq=False)
class _Chain:
    """Operations of which only the last has a result that is used elsewhere."""

    repeats: dict[Node, int]  # last first, with how often each is written out in the text

    @property
    def last(self) -> Node:
        return next(iter(self.repeats))

    @property
    def inputs(self) -> list[Node]:
        sources = (source for node in reversed(self.repeats) for source in node.all_input_nodes)
        return [source for source in dict.fromkeys(sources) if source not in self.repeats]

    def absorb(self, node: Node) -> bool:
        """Take in a node, if nothing else uses it and there is room."""
        if not all(user in self.repeats for user in node.users):
            return False
        repeats = sum(self.repeats[u] * [*u.args, *u.kwargs.values()].count(node) for u in node.users)
        if repeats + sum(self.repeats.values()) > _MOST_OPERATIONS:
            return False
        self.repeats[node] = repeats
        return True

    def is_worthwhile(self) -> bool:
        """One element-wise operation alone has no memory traffic to save."""
        return len(self.repeats) > 1 or operation(self.last) in NORMALISERS

    def is_rounded(self) -> bool:
        """Whether the result becomes whole numbers, where a last bit can count as one: T5's buckets, say."""
        return any(
            operation(user) in _ROUNDINGS or getattr(example(user), "dtype", None) in _INTEGERS
            for user in self.last.users
        )

    def loses_an_input(self) -> bool:
        """Our backward reads every input again, where PyTorch's may let the model overwrite one."""
        tensors = [value for value in map(example, self.inputs) if isinstance(value, torch.Tensor)]
        return example(self.last).requires_grad and any(x.is_inference() or x._version for x in tensors)

    def text(self, names: dict[Node, str]) -> str:
        def written(node: Node) -> str:
            return names.get(node) or str(spell(node, written))

        return ast.unparse(ast.parse(written(self.last)))  # which drops the needless brackets


def _chains(graph: Graph) -> list[_Chain]:
    chains: list[_Chain] = []
    growing: dict[Node, _Chain] = {}
    for node in reversed(graph.nodes):
        if spell(node, str) is not None:
            chain = next((growing[user] for user in node.users if user in growing), None)
            if not (chain and chain.absorb(node)):
                chains.append(chain := _Chain({node: 1}))
            growing[node] = chain
        elif not _is_harmless(node):
            growing.clear()
    return chains


def _is_harmless(node: Node) -> bool:
    is_number = isinstance(example(node), torch.SymInt | torch.SymFloat)
    known = operation(node) in _HARMLESS and "out" not in node.kwargs
    return node.op in ("placeholder", "get_attr") or is_number or known


def _replace(graph: Graph, chain: _Chain) -> None:
    inputs = {f"x{number}": node for number, node in enumerate(chain.inputs)}
    operator = _operator(chain.text({node: name for name, node in inputs.items()}))
    arguments = tuple([inputs[name] for name in operator.__signature__.parameters if name != "out"])
    with graph.inserting_before(chain.last):
        call = graph.call_function(_laid_out_like(example(chain.last), operator), arguments)
    call.meta = chain.last.meta
    chain.last.replace_all_uses_with(call)
    for node in chain.repeats:
        graph.erase_node(node)


def _laid_out_like(expected: torch.Tensor, operator: Operator) -> Callable[..., Any]:
    """The model may go on to `view` the result, so its axes must lie in memory as PyTorch's would."""
    strides, extents = ([*map(_as_captured, sizes)] for sizes in (expected.stride(), expected.shape))
    moving = iter(sorted((a for a, n in enumerate(extents) if n != 1), key=lambda axis: -strides[axis]))
    order = [axis if n == 1 else next(moving) for axis, n in enumerate(extents)]
    back = sorted(range(expected.ndim), key=order.__getitem__)

    def fused(*arguments: object) -> Any:
        return operator(*arguments).contiguous()

    def fused_and_permuted(*arguments: object) -> Any:
        return operator(*arguments).permute(order).contiguous().permute(back)

    return fused if order == sorted(order) else fused_and_permuted


def _as_captured(size: int | torch.SymInt) -> int:
    """Unlike `int`, this does not tie the graph to the value. A size that depends on data counts as 2."""
    return size if isinstance(size, int) else size.node.hint or 2
