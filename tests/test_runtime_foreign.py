"""The path that other libraries' arrays take, tried with a toy library whose memory is NumPy's."""

import ctypes
import sys
from operator import attrgetter
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autotune as at
from autotune.runtime import cpu, devices

KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)


class Toy:
    __module__ = "toy.core"

    def __init__(self, values):
        self.values = np.asarray(values)
        self.shape = self.values.shape


def launch_from_python(schedule):
    code, _ = cpu.load(schedule)

    def launch(words):
        for each in schedule.launches:
            KERNEL(code[each.function])((ctypes.c_int64 * len(words))(*words), 0, each.tasks, 0)

    return launch


@pytest.fixture(autouse=True, params=[None, launch_from_python], ids=["native", "launcher"])
def library(request, monkeypatch):
    arrays = SimpleNamespace(
        device="cpu",
        signature=attrgetter("values.dtype", "values.shape", "values.strides"),
        address=attrgetter("values.ctypes.data"),
        launcher=request.param,
        describe=lambda toy: devices.NUMPY.describe(toy.values),
        convert=lambda value: value if isinstance(value, Toy) else Toy(value),
        copy=lambda toy: Toy(toy.values.copy()),
        allocator=lambda array: lambda: Toy(np.empty(array.shape, array.dtype.numpy)),
    )
    monkeypatch.setitem(devices.ADAPTERS, "toy", "toy_adapter")
    monkeypatch.setitem(sys.modules, "toy_adapter", SimpleNamespace(arrays=lambda _: arrays))


def test_the_same_kind_of_array_comes_back():
    scale = at.fuse("x * s + b")
    for x in [np.arange(12.0).reshape(3, 4), np.arange(9.0)[1:].reshape(2, 4)] * 2:
        for s in (2.0, -0.5):
            assert_array_equal(scale(Toy(x), s, [1, 2, 3, 4]).values, x * s + [1, 2, 3, 4])
            assert_array_equal(scale(x, s, 1.0), x * s + 1)
    assert isinstance(at.fuse("sum(x)")(Toy(x)), Toy)


def test_several_steps_with_an_overlapping_out():
    centre = at.fuse("x - mean(x, axis=0) - mean(x, axis=1, keepdims=True)")
    for _ in range(2):
        x = np.random.default_rng(0).standard_normal((5, 7))
        expected, out = x - x.mean(0) - x.mean(1, keepdims=True), Toy(x[::-1])
        assert centre(Toy(x), out=out) is out
        assert_allclose(out.values, expected, atol=1e-12)


def test_libraries_do_not_mix():
    x = np.ones(4)
    with pytest.raises(TypeError, match=r"b: .*NumPy"):
        at.add(Toy(x), x)
    with pytest.raises(TypeError, match=r"out: .*NumPy"):
        at.add(Toy(x), 1.0, out=x)
