"""`at.load` and `at.Spec`."""

import copy

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from processes import run_python
from scipy.special import softmax

import autotune as at
from autotune.arguments import Call
from autotune.runtime import cache, host

X = np.random.default_rng(0).standard_normal((24, 200), np.float32)


def test_options_are_bound_and_the_kernel_takes_the_arrays():
    keep, out = X[0] > 0, np.empty_like(X)
    expected = softmax(np.where(keep, X.astype("f8") / 2, -np.inf), axis=-1)
    for temperature in (2.0, 2, np.float32(2)):
        kernel = at.load(at.softmax, at.Spec(X.shape), -1, temperature=temperature, mask=keep)
        assert_allclose(kernel(X, mask=keep), expected, rtol=1e-5)
        assert kernel(X, mask=keep, out=out) is out
        assert_allclose(out, expected, rtol=1e-5)
    assert (kernel.origin, kernel.configs) == ("default", (kernel.config,))
    with pytest.raises(TypeError, match="missing the array 'mask'"):
        kernel(X)
    assert_array_equal(kernel(X, keep), out)
    assert_allclose(at.load(at.sum_to, X, (200,))(X), X.sum(0, dtype="f8"), atol=1e-4)


def test_a_bound_number_may_be_left_out_or_given_anew():
    kernel = at.load("s - x", 1.5, X)
    assert_array_equal(kernel(X), 1.5 - X)
    assert_array_equal(kernel(2.5, X), 2.5 - X)
    assert_array_equal(kernel(x=X, s=3.5), 3.5 - X)


def test_a_backward_of_several_outputs_loads():
    fused = at.fuse(lambda a, b: (a + b, a - b))
    spec = at.Spec(X.shape)
    assert_array_equal(at.load(fused.backward, (spec, spec), spec, spec)((X, 2 * X), X, X), (X + 2 * X, -X))


def test_loading_compiles_and_calling_does_not():
    before = cache.compiles["kernel"]
    kernel = at.load("x * x * x - x * x", X)
    assert cache.compiles["kernel"] == before + 1
    assert_array_equal(kernel(X), X * X * X - X * X)
    assert cache.compiles["kernel"] == before + 1


def test_bad_requests_fail_at_load(tmp_path):
    with pytest.raises(ValueError, match="temperature"):
        at.load(at.softmax, X, temperature=0.0)
    with pytest.raises(FileNotFoundError):
        at.load(at.softmax, X, log=tmp_path / "none.jsonl")
    with pytest.raises(at.NotTunedError):
        at.load(at.softmax, X, missing="error")
    with pytest.raises(TypeError, match="a on cpu, b on cuda:0"):
        at.load(at.add, X, at.Spec(200, device="cuda"))


def test_an_operator_loads_by_name_and_a_kernel_survives_a_deep_copy():
    (kernel,) = copy.deepcopy([at.load("softmax", X)])
    assert_allclose(kernel(X), softmax(X.astype("f8"), axis=-1), rtol=1e-5)


def test_an_empty_call_loads():
    kernel = at.load(at.softmax, at.Spec((0, 200)))
    assert kernel(X[:0]).shape == (0, 200)
    assert_allclose(kernel(X), softmax(X.astype("f8"), axis=-1), rtol=1e-5)


def test_a_tuned_kernel_takes_other_arrays_and_loads_without_the_search_libraries(tmp_path):
    log = tmp_path / "log.jsonl"
    result = at.tune(at.softmax, X, trials=3, strategy="random", log=log)
    program = f"""
        kernel = at.load(at.softmax, at.Spec({X.shape}))
        kernel(np.ones({X.shape}, "f4"))
        heavy = {{"optuna", "xgboost", "filelock", "rich", "ml_dtypes", "torch"}}
        print(kernel.origin, heavy & set(sys.modules))
    """
    assert run_python(program, AUTOTUNE_LOG=log) == "tuned set()"

    kernel = at.load(at.softmax, X, log=log, missing="error")
    assert (kernel.origin, kernel.config) == ("tuned", result.config)
    log.unlink()
    unaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    for x in (X, unaligned, X[:5], X[:, :199].copy(), X[:, :3], X.T, X.ravel(), X.astype("f8")):
        assert_allclose(kernel(x), softmax(x.astype("f8"), axis=-1), rtol=1e-5)


def test_a_spec_reaches_the_same_workload_as_an_array():
    def workloads(x):
        return [step.workload for step in Call.of(at.softmax, [x], {"axis": 0}).plan.steps]

    assert workloads(at.Spec([24, np.int64(200)])) == workloads(X)


def test_specs_read_dtypes_and_devices_as_people_write_them():
    assert {at.Spec(3, dtype) for dtype in ("fp16", " Half", "FLOAT16", "f2", np.float16)} == {
        at.Spec((3,), "float16")
    }
    assert at.Spec(3, ml_dtypes.bfloat16) == at.Spec(3, "bf16", "CPU")
    assert at.Spec(3, device="cuda").device == "cuda:0"
    for arguments, error, message in [
        ((2.5,), TypeError, "shape"),
        (((2, -1),), ValueError, "negative"),
        ((3, "flaot32"), TypeError, "flaot32.*float32"),
        ((3, complex), TypeError, "complex128"),
        ((3, "f4", "tpu"), ValueError, "tpu"),
    ]:
        with pytest.raises(error, match=message):
            at.Spec(*arguments)


def test_targets_go_by_name():
    assert [host.named_target(n).isa.family for n in ("Haswell", "apple-m1", "sm_90")] == [
        "avx2",
        "neon",
        "ptx",
    ]
    with pytest.raises(ValueError, match=r"haswell.*'pentium'"):
        host.named_target("pentium")
