"""What the contract tests share: the `call` fixture, which runs an operator on each device in turn.

`call(operator, *args, **kwargs)` takes and gives NumPy arrays. On a GPU they keep their strides, their
alignment and their overlaps, and `out` is copied back.
"""

import sys
from functools import cache

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds

FLOATS = ["float32", "float64", "float16", "bfloat16"]
EMULATED_ELEMENTS = 300_000  # more would take the emulator too long


def _mapped(change, value):
    if isinstance(value, tuple):
        return tuple(_mapped(change, item) for item in value)
    if isinstance(value, dict):
        return {key: _mapped(change, item) for key, item in value.items()}
    return change(value) if hasattr(value, "strides") and not isinstance(value, np.generic) else value


def _on_cpu(operator, *args, **kwargs):
    result = operator(*args, **kwargs)
    assert kwargs.get("out") is None or result is kwargs["out"]
    return _mapped(np.asarray, result)


def _emulated(put):
    def small(array):
        if array.size > EMULATED_ELEMENTS:
            pytest.skip("too large for the emulator")
        return put(array)

    def call(operator, *args, **kwargs):
        result = operator(*_mapped(small, args), **_mapped(small, kwargs))
        return _mapped(lambda array: array.get(), result)

    return call


def _owner(array):
    """The array whose memory this one views."""
    owner = array
    while (array := getattr(array, "base", None)) is not None:
        owner = array if isinstance(array, np.ndarray) else owner
    return owner


def _on_gpu(operator, *args, **kwargs):
    import cupy

    mirrors = {}  # by the owner's id: its bytes, and their copy

    def upload(array):
        if not array.size:
            return cupy.empty(array.shape, array.dtype)
        owner = _owner(array)
        start = byte_bounds(owner)[0]
        if id(owner) not in mirrors:
            host = owner.ravel("K").view(np.uint8)
            mirror = cupy.empty(host.size + 16, np.uint8)[start % 16 :][: host.size]
            mirror.set(host)
            mirrors[id(owner)] = host, mirror
        pointer = mirrors[id(owner)][1].data + (array.ctypes.data - start)
        return cupy.ndarray(array.shape, array.dtype, pointer, array.strides)

    result = operator(*_mapped(upload, args), **_mapped(upload, kwargs))
    for host, mirror in mirrors.values():
        if host.flags.writeable:
            host[...] = mirror.get()
    return _mapped(lambda array: array.get(), result) if kwargs.get("out") is None else kwargs["out"]


@cache
def _has_gpu():
    try:
        import cupy

        return cupy.cuda.is_available()
    except (ImportError, RuntimeError):
        return False


@pytest.fixture(scope="module", params=["cpu", "emulated", "cuda"])
def call(request):
    if request.param == "cpu":
        yield _on_cpu
    elif request.param == "cuda":
        if not _has_gpu():
            pytest.skip("needs CuPy and an NVIDIA GPU")
        yield _on_gpu
    else:
        if sys.platform != "linux":
            pytest.skip("the GPU emulator needs Linux")
        from tests.gpu.device import emulated_gpu

        with emulated_gpu() as put:
            yield _emulated(put)


def normal(*shape, dtype="float32", scale=3.0, seed=0):
    return np.random.default_rng(seed).normal(0, scale, shape).astype(dtype)


def precise(x):
    x = np.asarray(x)
    return (x.astype(np.float32) if x.dtype == ml_dtypes.bfloat16 else x).astype(np.longdouble)


def assert_within(actual, true, eps, scale=None):
    """The error is at most `eps` times `scale` (by default `true` itself), and one rounding."""
    stored, computed = ml_dtypes.finfo(actual.dtype), np.finfo("f8" if actual.itemsize == 8 else "f4")
    assert actual.shape == true.shape
    actual, finite = precise(actual), np.isfinite(true)
    np.testing.assert_array_equal(actual[~finite], true[~finite])
    with np.errstate(invalid="ignore"):
        bound = eps * float(computed.eps) * (abs(true) if scale is None else scale) + float(computed.tiny)
        bound = bound + np.maximum(float(stored.eps) * abs(true), float(stored.smallest_subnormal)) / 2
        wrong = finite & ~(abs(actual - true) <= bound)
    assert not wrong.any(), f"{wrong.sum()} wrong; first {actual[wrong][0]} for {true[wrong][0]}"


def true_softmax(x, axis=-1, temperature=1.0):
    """The softmax, and each place's allowance in eps."""
    x = precise(x)
    z = (x - x.max(axis, keepdims=True)) / temperature
    return np.exp(z) / np.exp(z).sum(axis, keepdims=True), 64 + 2 * abs(np.where(np.isinf(z), 0, z))


def assert_softmax(actual, x, axis=-1, temperature=1.0):
    assert_within(actual, *true_softmax(x, axis, temperature))


def assert_log_softmax(actual, x, axis=-1, temperature=1.0):
    x = precise(x)
    z = (x - x.max(axis, keepdims=True)) / temperature
    rest = np.where(z == 0, 0, np.exp(z)).sum(axis, keepdims=True) + ((z == 0).sum(axis, keepdims=True) - 1)
    runner_up = z.max(axis, keepdims=True, where=z < 0, initial=-2e4)
    assert_within(actual, z - np.log1p(rest), np.where(z == 0, 64 + 2 * abs(runner_up), 64))


def assert_same(actual, expected):
    """The same dtype, shape and bits, except that any NaN will do."""
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(
        *map(np.asarray if actual.dtype.kind in "iu" else precise, (actual, expected))
    )
    numbers = expected == expected
    np.testing.assert_array_equal(
        np.signbit(precise(actual))[numbers], np.signbit(precise(expected))[numbers]
    )
