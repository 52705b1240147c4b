"""Time freshly drawn calls, never tuned, beside NumPy and PyTorch, and list the worst gaps.

Each seed draws an expression, a dtype, a shape from tiny to beyond the cache, an axis, a layout and an
interface. `--first N --count 1` repeats one.
"""

from __future__ import annotations

import argparse
import importlib
import inspect
import itertools
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import autotune
from autotune.measure import peers
from autotune.measure.contest import contest
from autotune.measure.patterns import ordinary
from schedules.dtypes import DType

#: `x` and `y` are full-size, and `b` and the mask `m` broadcast.
ARITHMETIC = (
    "x + b",
    "x * y",
    "x - b",
    "maximum(x, b)",
    "where(m, x, b)",
    "sum(x, axis={axis})",
    "max(x, axis={axis})",
)
FUNCTIONS = (
    *("softmax(x, axis={axis})", "log_softmax(x, axis={axis})", "logsumexp(x, axis={axis})"),
    *("softmax(x, axis={axis}, mask=m, temperature=2.0)", "x / b", "abs(x) ** b", "exp(x)", "log1p(abs(x))"),
    *("gelu(x + b)", "silu(x) * y", "tanh(x * b)", "y * (x - sum(x * y, axis={axis}, keepdims=True))"),
    "x * rsqrt(mean(x * x, axis={axis}, keepdims=True) + 1e-6) * b",
)
FLOATS = ("float32",) * 5 + ("float64", "float16", "bfloat16")
INTEGERS = ("int64", "int32", "int16", "uint8")
LAYOUTS: dict[str, Callable[[NDArray[Any]], NDArray[Any]]] = {
    "dense": lambda x: x,
    "transposed": lambda x: np.ascontiguousarray(x.T).T,
    "row slice": lambda x: np.concatenate([x, x], -1)[..., : x.shape[-1]],
    "every other": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "reversed": lambda x: x[..., ::-1],
}
INTERFACES = ("plain", "plain, out=", "loaded", "loaded, out=", "backward")


@dataclass(frozen=True)
class Draw:
    text: str
    arrays: dict[str, NDArray[Any]]
    traits: tuple[str, ...]  # the expression, dtype, layout and interface

    def __str__(self) -> str:
        shapes = " ".join(f"{name}{list(array.shape)}" for name, array in self.arrays.items())
        return f"{self.text} on {shapes}, {', '.join(self.traits[1:])}"


def draw(seed: int) -> Draw:
    random = np.random.default_rng(seed)

    def pick(choices: Sequence[str]) -> str:
        return choices[random.integers(len(choices))]

    expression, layout = pick(ARITHMETIC + FUNCTIONS), pick([*LAYOUTS, *["dense"] * 6])
    dtype = DType(pick(FLOATS + INTEGERS * (expression in ARITHMETIC)))
    shares = random.dirichlet(np.ones(random.integers(1, 5))) * random.uniform(5, 24)
    shape = tuple(max(2, round(2**share)) for share in shares)
    narrow = tuple(n if random.random() < 0.5 else 1 for n in shape)
    text = expression.format(axis=random.choice([-1, random.integers(len(shape))]))
    kinds = {"x": (dtype, shape), "y": (dtype, shape), "b": (dtype, narrow), "m": (DType.BOOL, narrow)}
    arrays = {
        name: ordinary(random, *kinds[name])
        for name in inspect.signature(autotune.fuse(text)).parameters
        if name in kinds
    }
    arrays["x"] = LAYOUTS[layout](arrays["x"])
    return Draw(
        text, arrays, (expression, dtype, layout, pick(INTERFACES if dtype.is_float else INTERFACES[:-1]))
    )


def contenders(case: Draw) -> dict[str, Callable[[], object]]:
    operator, arrays, interface = autotune.fuse(case.text), list(case.arrays.values()), case.traits[-1]
    formula, result = peers.formula(case.text, list(case.arrays)), np.asarray(operator(*arrays))
    if interface == "backward":
        return {"ours": partial(operator.backward, result, *arrays), "PyTorch": _autograd(formula, arrays)}
    ours = autotune.load(operator, *arrays) if "loaded" in interface else operator
    calls = {"ours": partial(ours, *arrays, **({"out": result} if "out=" in interface else {}))}
    for name, peer in peers.installed("cpu").items():
        with suppress(Exception):  # PyTorch has no negative strides, for one
            if name != "JAX":  # it would be timed on dense copies
                call = peer(formula, arrays, "cpu")
                call()
                calls[name] = call
    return calls


def _autograd(formula: peers.Formula, arrays: Sequence[NDArray[Any]]) -> Callable[[], object]:
    """Forward and backward, since ours too starts from the inputs."""
    torch = importlib.import_module("torch")

    def gradients(library: Any, tensors: Sequence[Any]) -> object:
        inputs = [tensor.requires_grad_() for tensor in tensors if tensor.is_floating_point()]
        result = formula(library, tensors)
        return torch.autograd.grad(result, inputs, result)

    return peers.pytorch(gradients, [a if min(a.strides) > 0 else a.copy() for a in arrays], "cpu")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="seed")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--worst", type=int, default=15, help="how many calls to list")
    options = parser.parse_args()
    np.seterr(all="ignore")
    found, by_trait = [], defaultdict(list)
    for seed in range(options.first, options.first + options.count):
        case = draw(seed)
        seconds = contest(contenders(case), rounds=2)
        ours = seconds.pop("ours")
        if not seconds:  # no library can run it
            continue
        speedup = min(seconds.values()) / ours
        found.append((speedup, f"{speedup:5.2f}x {ours * 1e6:9.1f} us  seed {seed}: {case}"))
        for trait in enumerate(("all", *case.traits)):
            by_trait[trait].append(speedup)
    for (_, name), speedups in sorted(by_trait.items(), reverse=True):
        mean = statistics.geometric_mean(speedups)
        print(f"{mean:5.2f}x, worst {min(speedups):5.2f}x, of {len(speedups):3}: {name}")
    print(*(line for _, line in itertools.islice(sorted(found), options.worst)), sep="\n")


if __name__ == "__main__":
    main()
