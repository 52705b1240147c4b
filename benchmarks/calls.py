"""What a call costs the host, on arrays so small that the kernel itself takes next to nothing."""

from __future__ import annotations

import argparse
import importlib
import math
import timeit
from typing import Any

import numpy as np
import torch

import autotune as at

#: Fewer than a GPU's queue holds, so that no launch waits for the device.
CALLS, ROUNDS = 300, 200

STATEMENTS = {
    "cpu": (
        *("add(x, b, out=y)", "np.add(x, b, out=y)", "at.add(x, b)", "np.add(x, b)"),
        *("at.add(tensor, bias)", "at.softmax(x)", "at.softmax(tensor)", "torch.softmax(tensor, -1)"),
        *("at.where(keep, x, b)", "at.where(kept, tensor, bias)", "torch.where(kept, tensor, bias)"),
        *("six(x, b, x, b, x, b)", "six(tensor, bias, tensor, bias, tensor, bias)"),
        *("at.softmax(weight, -1)", "torch.softmax(weight, -1)"),
        *("at.softmax(weight, -1).backward(tensor)", "torch.softmax(weight, -1).backward(tensor)"),
    ),
    "cuda": ("softmax(x, out=y)", "softmax(x)", "at.softmax(tensor)", "torch.softmax(tensor, -1)"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=STATEMENTS, default="cpu")
    device = parser.parse_args().device
    arrays = np if device == "cpu" else importlib.import_module("cupy")
    x, b, y = (arrays.ones(shape, np.float32) for shape in ((8, 64), (64,), (8, 64)))
    names: dict[str, Any] = {"at": at, "np": np, "torch": torch, "x": x, "b": b, "y": y}
    names |= {"tensor": torch.ones(8, 64, device=device), "bias": torch.ones(64, device=device)}
    names |= {"keep": x > 0, "kept": names["tensor"] > 0, "weight": names["tensor"].clone().requires_grad_()}
    names |= {"six": at.fuse("a * b + c * d + e * f")}
    names |= {"add": at.load(at.add, x, b), "softmax": at.load(at.softmax, x)}
    timers = {statement: timeit.Timer(statement, globals=names) for statement in STATEMENTS[device]}
    best = dict.fromkeys(timers, math.inf)
    for _ in range(ROUNDS):
        for statement, timer in timers.items():
            best[statement] = min(best[statement], timer.timeit(CALLS) / CALLS)
            torch.get_device_module(device).synchronize()
    for statement, seconds in best.items():
        print(f"{seconds * 1e6:6.2f} us  {statement}")


if __name__ == "__main__":
    main()
