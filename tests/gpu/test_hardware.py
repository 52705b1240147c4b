"""What only a real GPU can show. Without one, these skip."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import special

import autotune as at
from autotune.runtime import devices
from tests import cases

try:
    GPU = devices.device("cuda")
except RuntimeError as error:
    pytest.skip(f"no GPU to run on: {error}", allow_module_level=True)

import cupy

#: Raise it for a longer search.
CASES = int(os.environ.get("AUTOTUNE_TEST_CASES", 180))


def run(schedule, arrays, scalars):
    """Mirror each array's whole memory on the GPU, at the same alignment."""
    memories, views = {}, []
    for array in arrays:
        base = array.base
        if id(base) not in memories:
            memory = cupy.empty(base.size + 64, np.uint8)[base.ctypes.data % 64 :][: base.size]
            memory.set(base)
            memories[id(base)] = base, memory
        views.append(memories[id(base)][1][array.ctypes.data - base.ctypes.data :])
    GPU.bind(schedule, views, scalars)()
    for base, memory in memories.values():
        memory.get(out=base)


@pytest.mark.parametrize("seed", range(CASES))
def test_a_random_call_meets_the_contract(seed):
    cases.check(seed, GPU.target(), run)


@pytest.mark.skipif(GPU.target().capability < 90, reason="clusters need sm_90")
@pytest.mark.parametrize("seed", range(CASES // 3))
def test_a_random_call_meets_the_contract_in_a_cluster(seed):
    cases.check(seed, GPU.target(), run, lambda config: config.get("cluster", 1) > 1)


def assert_is_softmax(y, x):
    np.testing.assert_allclose(y.get(), special.softmax(x.get().astype(np.float64), -1), 1e-5)


def logits(*shape):
    return cupy.asarray(np.random.default_rng(0).normal(size=shape).astype(np.float32))


def test_more_rows_than_a_grid_is_high():
    x = logits(70_000 * 64, 3)
    assert_is_softmax(at.softmax(x), x)


def test_more_than_two_billion_elements():
    if cupy.cuda.runtime.memGetInfo()[0] < 12 << 30:
        pytest.skip("it needs 12 GiB on the GPU")
    x = cupy.zeros((2**21 + 1, 1024), np.float16)
    x[-1, -1] = 30
    assert at.add(x, cupy.ones(1024, np.float16))[-1, -2:].tolist() == [1, 31]
    assert at.sum_to(x, (1024,))[-2:].tolist() == [0, 30]
    assert at.softmax(x, out=x)[-2:, -2:].tolist() == [[1 / 1024] * 2, [0, 1]]


@pytest.mark.parametrize("shape", [(64, 1000), (2, 300_000)])
def test_a_call_is_captured_in_a_graph_on_the_current_stream(shape):
    x = logits(*shape)
    y, kernel = cupy.empty_like(x), at.load(at.softmax, x)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        kernel(x, out=y)
        stream.begin_capture()
        kernel(x, out=y)
        graph = stream.end_capture()
        x *= -2
        graph.launch()
        stream.synchronize()
    assert_is_softmax(y, x)


def test_a_thread_that_has_never_used_the_gpu_can_launch():
    x = logits(8, 100)
    y = at.softmax(-x)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(at.softmax, x, out=y).result()
        pool.submit(at.softmax, x, out=y).result()
    assert_is_softmax(y, x)


@pytest.mark.parametrize("cache", ["warm", "cold"])
def test_what_is_tuned_is_loaded(tmp_path, cache):
    x, log = logits(512, 3001), tmp_path / "log.jsonl"
    result = at.tune(at.softmax, x, trials=6, log=log, cache=cache)
    kernel = at.load(at.softmax, x, log=log)
    assert (kernel.origin, kernel.config) == ("tuned", result.config)
    assert_is_softmax(kernel(x), x)
