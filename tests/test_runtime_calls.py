"""How a call's arguments reach a kernel, and how its results come back."""

import gc
import inspect
import pickle
import sys
import weakref

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_allclose, assert_array_equal

import autotune as at
from autotune.runtime import dispatch
from schedules.graph.functions import OPERATORS
from tests.allocation import peak_bytes


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def softmax64(x, axis=-1):
    e = np.exp(x.astype(np.float64) - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def python_calls(action):
    """The names of the Python functions that run inside `action`."""
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        action()
    finally:
        sys.setprofile(None)
    return names[1:]


@at.fuse
def sum_and_difference(a, b):
    return a + b, a - b


def test_every_operator_is_public_with_its_signature_and_docstring():
    for name, function in OPERATORS.items():
        operator = getattr(at, name)
        assert (operator.__name__, operator.__doc__) == (name, function.__doc__)
        assert [*inspect.signature(operator).parameters] == [*inspect.signature(function).parameters, "out"]
    assert all(getattr(at, name) for name in dir(at))
    with pytest.raises(AttributeError, match="sofmax"):
        _ = at.sofmax


def test_search_stays_a_function_when_its_package_is_imported():
    from autotune.search import search

    assert at.search is search


def test_a_repeated_call_runs_no_python():
    x, b, out = normal(8, 64), normal(64), np.empty((8, 64), np.float32)
    pickled = pickle.loads(pickle.dumps(x))  # its dtype is equal, but another object

    def calls():
        at.add(x, b)
        at.add(pickled, b, out=out)
        at.add(x, 2.5)
        at.subtract(x, at.mean(x))
        at.softmax(x, axis=(0, 1))
        sum_and_difference(x, b, out=(out, pickled))

    calls()
    assert python_calls(calls) == []


def test_calls_that_differ_in_one_respect_are_told_apart():
    x = normal(6, 6)
    operands = [x, x.T, x[:5], x[:, :5], x[None], x.view(np.int32), x.astype(ml_dtypes.bfloat16)]
    for a in operands * 2:
        for b in (a, 2, 3, True):
            result = at.maximum(a, b)
            assert_array_equal(result, np.maximum(a, b), strict=True)
    for options in [{"a": x, "b": 1.5}, {"b": x, "a": 1.5}, {"a": x, "b": -2.5}] * 2:
        assert_array_equal(at.subtract(**options), options["a"] - options["b"])
    for axis in (0, 1, 0, -1):
        assert_allclose(at.softmax(x, axis), softmax64(x, axis), rtol=1e-5)


def test_prepared_calls_are_bounded(monkeypatch):
    monkeypatch.setattr(dispatch, "KEPT_CALLS", 10)
    double = at.fuse("x + x")
    for length in [*range(40, 70)] * 2:
        assert_array_equal(double(np.ones(length, np.float32)), np.full(length, 2))
    assert len(double.func.__self__[1].__self__._kept) == 10


def test_array_likes_convert_as_in_numpy(tmp_path):
    x = normal(3, 4)
    mapped = np.memmap(tmp_path / "x", np.float32, "w+", shape=x.shape)
    mapped[:] = x
    for a, b in [([1, 2], (3.5, 4)), (x, np.float64(2)), (x.astype(">f4"), x), (mapped, range(4)), (2, 3.5)]:
        assert_array_equal(at.add(a, b), np.asarray(np.add(a, b)), strict=True)
    assert at.add(x, x, out=mapped) is mapped
    assert_array_equal(mapped, x + x)
    assert_allclose(at.sum_to(x, [4]), x.sum(0, dtype="f8"), rtol=1e-5)


def test_numpy_scalars_of_every_type_are_run_time_values():
    for kind in (np.bool_, np.int8, np.longlong, np.int64, np.float16, ml_dtypes.bfloat16, np.float64):
        x = np.arange(5).astype(kind)
        for number in (kind(3), kind(0), np.array(2, kind)):
            assert_array_equal(at.maximum(x, number), np.maximum(x, number), strict=True)
    x = normal(3, 4)
    for n in (4, 2):
        y = at.softmax(x, temperature=np.float32(n), length=np.int64(n))
        assert_allclose(y[:, :n], softmax64(x[:, :n] / n), rtol=1e-5)
    with pytest.raises(ValueError, match="length"):
        at.softmax(x, temperature=np.float32(2), length=np.int64(5))


def test_results_are_ordinary_arrays_and_scalars():
    assert type(at.sum(normal(5))) is np.float32
    out = np.empty((), np.float32)
    assert at.sum(normal(5), out=out) is out
    for shape in [(3, 4), (300, 400), (0, 5), (5, 0)]:
        y = at.softmax(normal(*shape))
        assert type(y) is np.ndarray and y.shape == shape and y.flags.writeable and y.flags.c_contiguous
    assert all(at.softmax(normal(300, 400)).ctypes.data % 64 == 0 for _ in range(4))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: at.add(x), TypeError, "missing.*'b'"),
        (lambda x: at.add(x, x, x), TypeError, "at most 2"),
        (lambda x: at.add(x, x, a=x), TypeError, "two values.*'a'"),
        (lambda x: at.softmax(x, axes=0), TypeError, "axes.*axis"),
        (lambda x: at.softmax(x, axis={0}), TypeError, "axis"),
        (lambda x: at.add(x, x.astype(complex)), TypeError, "b: .*complex128"),
        (lambda x: at.add(x, [[1], [2, 3]]), ValueError, "b: "),
        (lambda x: at.add(np.ma.masked_less(x, 0), x), TypeError, "a: .*masked"),
        (lambda x: at.add(x, at.Spec(x.shape)), TypeError, "b must be an array"),
        (lambda x: at.exp(x, out=x.tolist()), TypeError, "out must be an array"),
        (lambda x: at.sum(x, out=x[0, 0]), TypeError, "out must be an array"),
        (lambda x: at.exp(x, out=1.0), TypeError, "out must be an array"),
        (lambda x: at.exp(x, out=x.astype(">f4")), TypeError, "out.*byte order"),
        (lambda x: at.exp(x, out=as_strided(x, x.shape, (4, 4))), ValueError, "out.*each element"),
        (lambda x: at.softmax((x, x)), TypeError, "a tuple of arrays"),
        (lambda x: at.load("sofmax", x), ValueError, "did you mean 'softmax'"),
        (lambda x: sum_and_difference(x, x, out=(x, x)), ValueError, r"out\[1\].*overlaps out\[0\]"),
        (lambda x: at.fuse("out + 1"), ValueError, "another name"),
    ],
)
def test_bad_arguments_are_named_and_change_nothing(call, error, message):
    x = normal(3, 4)
    with pytest.raises(error, match=message):
        call(x)
    assert_array_equal(x, normal(3, 4))


def test_a_repeated_call_is_still_checked():
    x, out, length = normal(3, 4), np.empty((3, 4), np.float32), np.array([1, 2, 4])
    at.softmax(x, temperature=2.0, length=length, out=out)
    with pytest.raises(ValueError, match="temperature"):
        at.softmax(x, temperature=0.0, length=length, out=out)
    with pytest.raises(ValueError, match="length"):
        at.softmax(x, temperature=2.0, length=length + 1, out=out)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="writeable"):
        at.softmax(x, temperature=2.0, length=length, out=out)


def test_a_result_too_large_to_allocate_is_a_memory_error():
    column = np.broadcast_to(np.float32(1), (1 << 28, 1))
    with pytest.raises(MemoryError):
        at.add(column, column.T)


VIEWS = [lambda m: m[:, :8], lambda m: m[:, :8].T, lambda m: m[::-1, ::2], lambda m: m[:, 1::2]]


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    st.sampled_from(VIEWS),
    st.sampled_from(VIEWS),
    st.sampled_from([0, 0, 1, 8, 16, 119, 120, 128]),
    st.booleans(),
)
def test_out_may_overlap_an_input_in_any_way(source, target, shift, swap):
    memory = normal(256)
    first, second = memory[:128].reshape(8, 16), memory[shift : shift + 128].reshape(8, 16)
    x, out = (source(second), target(first)) if swap else (source(first), target(second))
    expected = x - x[3]
    assert at.subtract(x, x[3], out=out) is out
    assert_array_equal(out, expected)


def test_reductions_and_tuples_work_in_place():
    x = normal(40, 300)
    expected = softmax64(x)
    assert_allclose(at.softmax(x, out=x), expected, rtol=1e-5)
    pair = normal(50, 2)
    a, b = pair.T
    expected = np.stack([a - b, a + b], axis=1)
    out = (b, a)
    assert sum_and_difference(a, b, out=out) is out
    assert_array_equal(pair, expected)


@pytest.mark.parametrize("start", [0, 3, 700])
def test_a_large_result_is_aligned_and_lies_behind_its_input_in_the_page(start):
    x = normal(40_000)[start:]
    y = at.add(np.ones(1, x.dtype), x)
    assert y.ctypes.data % 64 == 0 and 512 < (x.ctypes.data - y.ctypes.data) % 4096 < 1024
    assert_array_equal(y, x + 1)


@pytest.mark.usefixtures("fresh_arenas")
def test_with_out_nothing_large_is_allocated_even_in_place_or_interleaved():
    both = normal(500, 1000)
    x, out = both[:, :500], both[:, 500:]
    for target in (out, x):
        assert peak_bytes(lambda target=target: at.softmax(x, out=target)) < x.nbytes / 10


def test_scratch_space_is_kept_for_the_next_call():
    x = normal(2, 30_011)
    assert peak_bytes(lambda: at.softmax(x, out=x)) < 2000


def test_backward_gives_none_for_arrays_that_are_not_floats():
    x, w, keep, dy = normal(3, 4), normal(4), normal(3, 4) > 0, normal(3, 4) + 1
    for _ in range(2):
        dkeep, dx, dw = at.fuse("where(keep, x * w, 0)").backward(dy, keep, w=w, x=x)
        assert dkeep is None
        assert_allclose(dx, dy * keep * w)
        assert_allclose(dw, (dy * keep * x).sum(0, dtype="f8"), atol=1e-5)
    assert_array_equal(sum_and_difference.backward((dy, x), x, x), (dy + x, dy - x))
    assert_array_equal(sum_and_difference.backward((None, dy), x, x), (dy, -dy))


def test_a_function_may_take_any_arguments_and_close_over_live_arrays():
    x, weights = normal(3, 4), normal(8)
    total = at.fuse(lambda *terms, activation: activation(sum(terms)) * weights[::-2])
    for _ in range(2):
        assert_array_equal(total(x, x[0], 1.5, activation=at.abs), abs(x + x[0] + 1.5) * weights[::-2])
        weights += 1


def test_out_may_overlap_an_array_that_was_closed_over():
    x, other = normal(40, 9), normal(40, 9)
    mirrored, both = at.fuse(lambda a: a + x[::-1]), at.fuse(lambda a: (a - x[0], a * x[::-1]))
    for _ in range(2):
        expected = x + x[::-1]
        assert mirrored(x, out=x) is x
        assert_array_equal(x, expected)
        out, expected = (other, x), (x - x[0], x * x[::-1])
        assert both(x, out=out) is out
        assert_array_equal(out, expected)


def test_numpys_own_functions_stand_for_ours():
    x = normal(3, 4)
    assert_array_equal(at.load(np.add, x, x)(x, x), x + x)
    assert_array_equal(at.fuse(np.max)(x, axis=0), x.max(0))


def test_an_operand_may_have_an_options_name():
    x = normal(3, 4)
    assert_array_equal(at.fuse("x * shape + axis")(x, x, x[0]), x * x + x[0], strict=True)


def test_operators_pickle_and_take_no_self():
    for operator in (at.softmax, sum_and_difference, sum_and_difference.backward):
        assert pickle.loads(pickle.dumps(operator)) is operator
    assert pickle.loads(pickle.dumps(at.fuse("x - y")))(5, 3) == 2
    assert type("Layer", (), {"combine": at.subtract})().combine(5, 3) == 2


def test_calls_leak_no_references_and_no_memory():
    x, big, keep = normal(4, 4), normal(64, 64), normal(4, 4) > 0
    masked, chain = at.fuse("where(keep, x, 0)").backward, at.fuse("x - sum(x, axis=0) - sum(x, axis=1)")

    def calls():
        at.add(x, x, out=x.copy())
        at.maximum(big, big)
        at.maximum(x, x.T, out=x)
        at.max(x)
        masked(x, keep, x)
        chain(big)
        with pytest.raises(ValueError):
            at.softmax(x, temperature=-1.0)

    def census():
        gc.collect()
        return [sys.getrefcount(each) for each in (x, big, keep, x.dtype, np.dtype("u1"))]

    calls()
    before, nones, blocks = census(), sys.getrefcount(None), sys.getallocatedblocks()
    for _ in range(3000):
        calls()
    assert census() == before
    assert abs(sys.getrefcount(None) - nones) < 500 and sys.getallocatedblocks() - blocks < 500


def test_neither_arguments_nor_operators_are_kept_alive():
    x, out, operator = normal(4, 4), normal(4, 4), at.fuse("x * 3")
    operator(x, out=out)
    references = [weakref.ref(each) for each in (x, out, operator.func)]
    del x, out
    assert [reference() for reference in references[:2]] == [None, None]
    del operator
    gc.collect()
    assert references[2]() is None
