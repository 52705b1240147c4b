"""Operators on CPU tensors: values, dtypes, autograd, and tensors that are not plain."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

import autotune as at
from schedules.graph.functions import OPERATORS

torch = pytest.importorskip("torch")
F = torch.nn.functional


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def leaf(*shape):
    """Positive, and so in every function's domain."""
    return (torch.rand(shape, dtype=torch.float64) + 0.5).requires_grad_()


def test_numpy_users_never_import_torch():
    program = "import sys, autotune as at; at.softmax([1.0, 2.0]); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_tensors_in_and_tensors_out(dtype):
    whole = torch.randn(9, 70).to(dtype)
    for x in (whole, whole.T, whole[1:, 3::2], whole[0].expand(2, 70), whole[:0], whole[0, 0]):
        torch.testing.assert_close(at.softmax(x), x.double().softmax(-1).to(dtype))


def test_out_is_written_in_place_and_bumps_the_version():
    x, out = torch.randn(3, 5), torch.empty(3, 5)
    for version in (1, 2):
        assert at.exp(x, out=out) is out
        assert out._version == version
    torch.testing.assert_close(out, x.exp())


def test_autograd_notices_that_out_overwrote_a_saved_tensor():
    weight, x = leaf(4), torch.rand(4, dtype=torch.float64)
    loss = (weight * x).sum()
    at.exp(x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_an_out_that_overlaps_an_input():
    x = torch.arange(40.0)
    at.add(x[:-1], 100, out=x[1:])
    assert x.tolist() == [0, *range(100, 139)]


def test_out_cannot_be_differentiated():
    x, out = leaf(4), torch.empty(4, dtype=torch.float64)
    for source, target in ((x, out), (out, x)):
        with pytest.raises(ValueError, match="out= cannot be differentiated"):
            at.exp(source, out=target)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_parameters_with_and_without_a_gradient(mode):
    weight = torch.nn.Parameter(torch.randn(3, 5))
    for _ in range(2):
        with mode():
            y = at.softmax(weight)
            assert type(y) is torch.Tensor and not y.requires_grad
            torch.testing.assert_close(at.log(y, out=y), weight.log_softmax(-1))
        assert at.softmax(weight).requires_grad


DTYPES = [torch.bool, torch.uint8, torch.int8, torch.int64, torch.half, torch.bfloat16, torch.double]
OPERANDS = [*(torch.ones(shape, dtype=dtype) for dtype in DTYPES for shape in [(2,), ()]), True, 2, 2.5]


def planned_dtype(operator, *arguments):
    from autotune.arguments import Call

    return getattr(torch, Call.of(operator, arguments, {}).plan.results[0].dtype.value)


@pytest.mark.parametrize("name", ["add", "multiply", "divide", "where"])
def test_promotion_is_torchs(name):
    first = [torch.tensor([True, False])] * (name == "where")
    for pair in itertools.product(OPERANDS, repeat=2):
        if any(map(torch.is_tensor, [*first, *pair])):
            expected = getattr(torch, name)(*first, *pair).dtype
            assert planned_dtype(name, *first, *pair) == expected, pair


@pytest.mark.parametrize("name", ["exp", "sum", "abs", "logsumexp"])
def test_integers_give_torchs_dtypes(name):
    x, axis = torch.arange(4, dtype=torch.uint8), [0] * (name == "logsumexp")
    torch.testing.assert_close(getattr(at, name)(x, *axis), getattr(torch, name)(x, *axis))


def test_promotion_follows_the_default_dtype_and_spares_numpy():
    x = torch.arange(3)
    torch.testing.assert_close(at.divide(x, 2), x / 2)
    torch.set_default_dtype(torch.float64)
    try:
        torch.testing.assert_close(at.divide(x, 2), x / 2)
    finally:
        torch.set_default_dtype(torch.float32)
    assert at.divide(x.numpy(), 2).dtype == np.float64


MASK = torch.tensor([True, False, True, True])
CALLS = {
    **dict.fromkeys(["add", "subtract", "multiply", "divide", "maximum", "minimum"], ((3, 4), (4,))),
    **{f"{name}_backward": ((3, 4), (3, 4)) for name in ("softmax", "log_softmax", "softmin")},
    "power": ((3, 4), (3, 1)),
    "clip": ((3, 4), (4,), (3, 1)),
    "where": (MASK, (3, 4), (4,)),
}
OPTIONS = {"sum_to": {"shape": (3, 1)}, "max": {"axis": 0}, "mean": {"axis": 1, "keepdims": True}}


@pytest.mark.parametrize("name", OPERATORS)
def test_gradcheck(name):
    arguments = [leaf(*each) if isinstance(each, tuple) else each for each in CALLS.get(name, [(3, 4)])]
    assert torch.autograd.gradcheck(lambda *x: getattr(at, name)(*x, **OPTIONS.get(name, {})), arguments)


def test_gradcheck_with_options():
    def function(x, temperature):
        return at.softmax(temperature=temperature, x=x, mask=MASK, length=torch.tensor([4, 3, 1]))

    assert torch.autograd.gradcheck(function, (leaf(3, 4), leaf()))


def test_gradcheck_of_a_loaded_kernel_with_bound_options():
    kernel = at.load(at.softmax, leaf(3, 4), axis=0, temperature=2.0)
    x = leaf(5, 2)
    torch.testing.assert_close(kernel(x), (x / 2).softmax(0))
    assert torch.autograd.gradcheck(kernel, x)


def test_gradcheck_of_several_results_and_variadic_arguments():
    fused = at.fuse(lambda *x: (x[0] * x[1], x[2] * 2, at.sum(x[1] * x[2])))
    assert torch.autograd.gradcheck(fused, (leaf(3, 4), leaf(4).detach(), leaf(4)))


def test_second_derivatives():
    assert torch.autograd.gradgradcheck(at.fuse("softmax(x * w)"), (leaf(2, 3), leaf(3)))


def test_a_model_trains_to_the_same_loss():
    def losses(activate, log_softmax):
        torch.manual_seed(1)
        x, bias = torch.randn(64, 8), torch.zeros(16, requires_grad=True)
        first, last, labels = torch.nn.Linear(8, 16), torch.nn.Linear(16, 3), x[:, :3].argmax(1)
        optimiser = torch.optim.SGD([first.weight, bias, *last.parameters()], lr=0.5)
        for _ in range(60):
            loss = F.nll_loss(log_softmax(last(activate(first(x), bias)), -1), labels)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            yield loss.detach()

    ours = [*losses(at.fuse("gelu(x + b)"), at.log_softmax)]
    torch.testing.assert_close(ours, [*losses(lambda x, b: F.gelu(x + b), F.log_softmax)])
    assert ours[-1] < ours[0] / 5


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_closed_over_parameter_is_refused(mode):
    x, weight = leaf(4), leaf(4)
    for function in (lambda x: x * weight, lambda x: weight.exp() * x):
        with mode(), pytest.raises(TypeError, match="must be an argument"):
            at.fuse(function)(x)


def test_calls_keep_no_references():
    tensors = [torch.ones(n, dtype=torch.int16) for n in (2, 3, 4)]

    def references():
        for x in tensors:
            at.add(x, x.clone())
        return [*map(sys.getrefcount, [torch.int16, *tensors])]

    assert references() == references()


def test_a_prepared_call_serves_no_tensor_of_another_layout():
    base = torch.arange(64.0)
    square = base[:16].view(4, 4)
    others = square.T, base.view(8, 8)[:4, :4], base[1:17].view(4, 4), square.int(), square[:3], square[None]
    for x in (square, *others, base[0], base[:0], square):
        for _ in range(2):
            torch.testing.assert_close(at.add(x, x), x + x)


def test_a_negated_view_reads_right_and_is_no_out():
    z = torch.randn(6, dtype=torch.complex64)
    for x in (z.imag, z.conj().imag):
        torch.testing.assert_close(at.exp(x), x.exp())
    with pytest.raises(TypeError, match="negated view"):
        at.exp(z.real, out=z.conj().imag)


def emptied(x):
    x.untyped_storage().resize_(0)
    return x


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (torch.Tensor.to_sparse, "to_dense"),
        (torch.Tensor.to_sparse_csr, "to_dense"),
        (lambda x: x.to("meta"), "on meta"),
        (lambda x: x.to(torch.complex64).conj(), "complex64"),
        (lambda x: x.to(torch.float8_e5m2), "float8"),
        (lambda x: torch.nested.as_nested_tensor(x), "nested"),
        (lambda x: torch.nested.as_nested_tensor(x, layout=torch.jagged), "nested"),
        (lambda x: torch._subclasses.FakeTensorMode().from_tensor(x), "FakeTensor"),
        (emptied, "no memory"),
        (torch.Tensor.to_mkldnn, "to_dense"),
    ],
)
def test_other_tensors_are_refused_even_after_a_plain_call(spoil, message):
    at.softmax(torch.ones(2, 2))
    with pytest.raises(TypeError, match=message):
        at.softmax(spoil(torch.ones(2, 2)))


@pytest.mark.filterwarnings("ignore")
def test_transforms_that_would_lose_the_call_are_refused():
    from torch.autograd import forward_ad
    from torch.fx.experimental.proxy_tensor import make_fx

    x = torch.ones(3)
    at.exp(x)
    for transformed in (torch.vmap(lambda x: at.exp(x)), make_fx(lambda x: at.exp(x))):
        with pytest.raises(TypeError, match="plain, dense tensor"):
            transformed(x)
    with pytest.raises(TypeError, match="being traced"):
        torch.jit.trace(lambda x: at.exp(x), x)
    with forward_ad.dual_level(), pytest.raises(TypeError, match="reverse mode"):
        at.exp(x)
        at.exp(forward_ad.make_dual(x, x))


def test_numpy_arrays_do_not_mix_but_lists_and_scalars_do():
    x = torch.ones(2)
    for pair in ((x, np.ones(2)), (np.ones(2), x)):
        with pytest.raises(TypeError, match="got a NumPy array"):
            at.add(*pair)
    with pytest.raises(TypeError, match="out"):
        at.exp(x, out=np.ones(2, np.float32))
    torch.testing.assert_close(at.add(x, [1.0, 2.0]), torch.tensor([2.0, 3.0]))
    torch.testing.assert_close(at.add(x, np.float64(2)), x + 2)


def test_values_are_checked_on_every_call():
    x = torch.ones(2, 3)
    at.softmax(x, length=torch.tensor([1, 3]))
    with pytest.raises(ValueError, match="from 0 to 3, got 4"):
        at.softmax(x, length=torch.tensor([1, 4]))


def test_tune_and_load_take_tensors(tmp_path):
    x, log = torch.nn.Parameter(torch.randn(8, 100).bfloat16()), tmp_path / "log.jsonl"
    at.tune(at.softmax, x, trials=2, log=log)
    kernel = at.load(at.softmax, x, log=log, missing="error")
    torch.testing.assert_close(kernel(x), x.double().softmax(-1).bfloat16())
