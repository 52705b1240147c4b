"""Any layout, size and overlap gives the same answer, and touches nothing else."""

import os

import numpy as np
import pytest

import autotune as at
from tests import contract
from tests.contract import assert_same, assert_softmax, assert_within, normal, precise

call = contract.call


def shifted(values, by_bytes):
    """A copy that starts so many bytes past a multiple of 64."""
    memory = np.zeros(values.nbytes + 128, np.uint8)
    array = np.ndarray(values.shape, values.dtype, memory, -memory.ctypes.data % 64 + by_bytes)
    array[...] = values
    return array


def read_only(array):
    array.flags.writeable = False
    return array


LAYOUTS = {
    "transposed": lambda x: x.T,
    "row slice": lambda x: x[:, 3:30],
    "stepped": lambda x: x[::2, ::3],
    "reversed": lambda x: x[::-1, ::-1],
    "repeated rows": lambda x: np.broadcast_to(x[0], x.shape),
    "repeated columns": lambda x: np.broadcast_to(x[:, :1], x.shape),
    "read-only": read_only,
    "one element off": lambda x: shifted(x, 4),
    "three axes": lambda x: x.reshape(4, 5, 37).transpose(1, 0, 2)[:, ::-1],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_inputs(call, layout):
    x = LAYOUTS[layout](normal(20, 37))
    bias = normal(x.shape[-1], seed=1)
    assert_same(call(at.add, x, bias), x + bias)
    assert_softmax(call(at.softmax, x), x)
    assert_within(call(at.sum, x, 0), precise(x).sum(0), 32, abs(precise(x)).sum(0))


@pytest.mark.parametrize("layout", ["transposed", "stepped", "reversed"])
def test_out_may_be_strided(call, layout):
    memory, expected = normal(20, 37), normal(20, 37)
    out = LAYOUTS[layout](memory)
    x = normal(*out.shape, seed=1)
    assert_softmax(call(at.softmax, x, out=out), x)
    LAYOUTS[layout](expected)[...] = out
    assert_same(memory, expected)


OVERLAPS = {
    "itself": lambda x: (x, x),
    "ahead": lambda x: (x[:-1], x[1:]),
    "behind": lambda x: (x[1:], x[:-1]),
    "by one element": lambda x: (x.ravel()[:-1], x.ravel()[1:]),
    "transposed": lambda x: (x, x.T),
    "reversed": lambda x: (x, x[::-1, ::-1]),
}


@pytest.mark.parametrize("overlap", OVERLAPS)
def test_out_may_overlap_an_input(call, overlap):
    x, out = OVERLAPS[overlap](normal(40, 40))
    before = x.copy()
    assert_softmax(call(at.softmax, x, out=out), before)
    expected = x + x[:1]
    assert_same(call(at.add, x, x[:1], out=out), expected)


def test_a_sum_may_land_on_its_own_input(call):
    x = np.arange(600, dtype="float32").reshape(20, 30)
    expected = x.sum(0) + x[3]
    assert_same(call(at.sum_to, x, (30,), accumulate=True, out=x[3]), expected)


def test_a_wrong_out_is_refused_and_left_alone(call):
    for out, error in ((np.ones((3, 2), "float32"), ValueError), (np.ones((2, 3)), TypeError)):
        with pytest.raises(error, match="out"):
            call(at.softmax, normal(2, 3), out=out)
        assert (out == 1).all()


def test_the_bits_repeat_at_any_alignment(call):
    x = normal(9, 1000)
    for operator, args in ((at.softmax, ()), (at.sum, (-1,)), (at.sum, (0,))):
        first = call(operator, shifted(x, 0), *args)
        for by_bytes in (0, 4, 24):
            assert_same(call(operator, shifted(x, by_bytes), *args), first)


def test_every_width_is_right_to_its_last_column(call):
    """NaN follows each input, and would show if it were read."""
    for n in [*range(1, 71), *(size + step for size in (128, 256, 512, 1024, 4096) for step in (-1, 0, 1))]:
        source, target = np.full((2, 3 * n + 64), np.nan, "float32")
        x, out = source[: 3 * n].reshape(3, n), target[: 3 * n].reshape(3, n)
        x[...] = normal(3, n)
        assert_softmax(call(at.softmax, x, out=out), x)
        assert_softmax(call(at.softmax, x, 0, out=out), x, 0)
        assert_same(call(at.add, x, x[-1], out=out), x + x[-1])
        assert np.isnan(target[3 * n :]).all()


def test_more_rows_than_65535(call):
    x = normal(70_000, 3)
    assert_softmax(call(at.softmax, x), x)
    assert_same(call(at.multiply, x, x[:, :1]), x * x[:, :1])


@pytest.mark.skipif(not os.environ.get("AUTOTUNE_TEST_HUGE"), reason="needs 5 GB: set AUTOTUNE_TEST_HUGE=1")
def test_more_than_2_to_the_31_elements(call):
    x = np.zeros((2**15 + 1, 2**16), "float16")
    x[-1] = last = normal(2**16, dtype="float16")
    assert_same(call(at.max, x, 0), np.maximum(last, 0) + 0)
    assert_same(call(at.max, x), last.max())
    assert_same(call(at.add, x, last, out=x)[-1], last + last)
    assert_softmax(call(at.softmax, x, out=x)[-1], last + last)
