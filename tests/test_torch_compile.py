"""torch.compile(backend="autotune"): what is fused, what is left alone, and that nothing changes."""

import copy
import math

import pytest

import autotune as at

torch = pytest.importorskip("torch")
F = torch.nn.functional


@pytest.fixture
def fused(monkeypatch):
    """The texts that the backend hands to `fuse`."""
    from autotune.pytorch import backend

    texts, original = [], backend._operator
    monkeypatch.setattr(backend, "_operator", lambda text: texts.append(text) or original(text))
    torch.compiler.reset()
    torch.manual_seed(0)
    return texts


def check(function, *arguments, **options):
    expected = function(*copy.deepcopy(arguments))
    actual = torch.compile(function, backend="autotune", **options)(*arguments)
    torch.testing.assert_close(actual, expected, equal_nan=True)
    return actual, expected


def test_attention_is_one_call_at_every_length(fused):
    def attention(q, k, mask):
        scores = q @ k.mT / math.sqrt(q.shape[-1])
        return scores.masked_fill(mask[: q.shape[1], : q.shape[1]] == 0, -math.inf).softmax(-1) @ k

    compiled, mask = torch.compile(attention, backend="autotune", dynamic=True), torch.ones(40, 40).tril()
    for length in (5, 9, 33):
        q, k = torch.randn(2, length, 8), torch.randn(2, length, 8)
        torch.testing.assert_close(compiled(q, k, mask), attention(q, k, mask))
    assert fused == ["softmax(where(x2, -inf, x0 / x1), axis=-1)"]


CHAINS = {
    "gelu": lambda x, y: 0.5 * x * (1.0 + torch.tanh(0.8 * (x + 0.044715 * torch.pow(x, 3.0)))),
    "alpha": lambda x, y: torch.sub(x, y, alpha=-2).add(y, alpha=0.5).div(3),
    "signs": lambda x, y: (1 - (-x) ** 2) / (2**y) - -1.5,
    "activations": lambda x, y: F.gelu(F.silu(x), approximate="tanh") * F.relu(y).sigmoid().erf(),
    "roots": lambda x, y: x.abs().sqrt().log1p() + y.square().exp().rsqrt().reciprocal().log(),
    "extremes": lambda x, y: torch.where(x > 0, torch.maximum(x, y), torch.minimum(x, y).exp2()),
    "log_softmax": lambda x, y: F.log_softmax(x + y, dim=0),
    "widened": lambda x, y: F.softmax(x.bfloat16(), -1, dtype=torch.float32),
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_becomes_one_call(fused, name):
    check(CHAINS[name], torch.randn(6, 10), torch.randn(10))
    assert len(fused) == 1


LEFT_ALONE = {
    "single": lambda x: x + 1,
    "integers": lambda x: x.long() * 2 + 1,
    "complex": lambda x: x * 1j + 1,
    "rounding": lambda x: torch.div(x, 0.3, rounding_mode="floor") + 1,
    "buckets": lambda x: (x.abs().log() / math.log(16) * 8).long(),
    "nan": lambda x: x * math.nan + 1,
    "method where": lambda x: x.where(x > 0, 3.0) + 1,
    "in place": lambda x: F.relu(x, inplace=True) + 1,
    "vmap": lambda x: torch.vmap(lambda row: (row * 2).softmax(0))(x),
}


@pytest.mark.parametrize("name", LEFT_ALONE)
def test_the_rest_is_left_to_pytorch(fused, name):
    check(LEFT_ALONE[name], torch.randn(3, 4))
    assert not fused


def test_a_chain_does_not_read_past_a_write(fused):
    def function(x):
        y = x * 2
        x[0].zero_()
        return (y + x).exp()

    check(function, torch.randn(3, 4))
    assert fused == ["exp(x0 + x1)"]


def test_an_input_may_be_overwritten_before_backward(fused):
    def function(weight):
        x = weight.sin()
        x += x * 2 + 1
        return x.sum()

    weight = torch.randn(5, requires_grad=True)
    torch.compile(function, backend="autotune")(weight).backward()
    torch.testing.assert_close(weight.grad, 3 * weight.cos())


def test_a_long_chain_with_shared_terms_is_split(fused):
    def function(x):
        for _ in range(12):
            x = (x * x).tanh() + x
        return x

    check(function, torch.rand(7).double())
    assert 1 < len(fused) < 12


@pytest.mark.parametrize("dynamic", [False, True])
def test_results_are_laid_out_as_in_pytorch(fused, dynamic):
    def function(x, y):
        return x.softmax(-1), (x + y).relu(), (y + x).relu()

    arguments = torch.randn(4, 5, 3).permute(2, 0, 1), torch.randn(3, 4, 5)
    actual, expected = check(function, *arguments, dynamic=dynamic)
    assert [x.stride() for x in actual] == [x.stride() for x in expected]
    assert len(fused) == 3


def test_a_compiled_model_has_the_same_gradients(fused):
    nn = torch.nn
    model = nn.Sequential(nn.Linear(6, 9), nn.GELU(), nn.Tanh(), nn.Linear(9, 4), nn.LogSoftmax(-1))
    x, labels = torch.randn(12, 6), torch.arange(12) % 4
    actual, expected = (
        torch.autograd.grad(F.nll_loss(each(x), labels), [*model.parameters()])
        for each in (torch.compile(model, backend="autotune"), model)
    )
    torch.testing.assert_close(actual, expected)
    assert len(fused) == 2


def test_inference_mode_and_autocast(fused):
    layer = torch.nn.Linear(8, 8)
    with torch.inference_mode(), torch.autocast("cpu"):
        check(lambda x: (layer(x) * 2).softmax(-1), torch.randn(3, 8))
    assert len(fused) == 1


@pytest.mark.filterwarnings("ignore:Dynamo does not know how to trace")
@pytest.mark.parametrize("backend", ["autotune", "aot_eager"])
def test_a_compiled_function_may_call_operators_itself(fused, backend):
    gate = at.fuse("sigmoid(x) * x")
    compiled = torch.compile(lambda x: gate(at.softmax(x.sin())).cos().sum(), backend=backend)
    for length in (3, 4, 4):
        x = torch.randn(length, requires_grad=True)
        actual, expected = compiled(x), F.silu(x.sin().softmax(-1)).cos().sum()
        torch.testing.assert_close(actual, expected)
        torch.testing.assert_close(torch.autograd.grad(actual, x), torch.autograd.grad(expected, x))
