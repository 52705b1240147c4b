"""CUDA tensors on a real GPU: values, autograd, streams and CUDA graphs."""

import pytest

import autotune as at

torch = pytest.importorskip("torch")
if not torch.cuda.is_available():
    pytest.skip("PyTorch sees no NVIDIA GPU", allow_module_level=True)
pytest.importorskip("cupy")

BUSY_CYCLES = 200_000_000  # a tenth of a second or so


def normal(*shape, dtype=torch.float32, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to("cuda", dtype)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T, lambda x: x[1:, 3::2]])
def test_softmax_returns_a_tensor_on_the_same_device(dtype, view):
    x = view(normal(64, 1001, dtype=dtype))
    for _ in range(2):
        torch.testing.assert_close(at.softmax(x), x.double().softmax(-1).to(dtype))


def test_out_is_written_in_place():
    x, bias = normal(33, 70), normal(70, seed=1)
    expected, version = x + bias, x._version
    assert at.add(x, bias, out=x) is x
    assert x._version > version
    torch.testing.assert_close(x, expected)


def test_a_loaded_kernel_takes_other_extents():
    kernel = at.load(at.log_softmax, normal(8, 128))
    x = normal(5, 777)
    torch.testing.assert_close(kernel(x), x.log_softmax(-1))


def test_length_is_checked_and_applied():
    x, length = normal(3, 9), torch.tensor([9, 1, 4], device="cuda")
    dropped = torch.arange(9, device="cuda") >= length[:, None]
    torch.testing.assert_close(at.softmax(x, length=length), x.masked_fill(dropped, -torch.inf).softmax(-1))
    with pytest.raises(ValueError, match="from 0 to 9"):
        at.softmax(x, length=length + 1)


def test_gradients():
    x, bias = (normal(*shape, dtype=torch.float64).requires_grad_() for shape in [(4, 7), (7,)])
    assert torch.autograd.gradcheck(at.fuse("softmax(gelu(x + bias))"), (x, bias))


def test_kernels_run_on_the_current_stream():
    """On any other stream, the kernel would read x before the copy that is held up."""
    source, x, stream = normal(256, 512), torch.zeros(256, 512, device="cuda"), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        at.softmax(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(BUSY_CYCLES)
        x.copy_(source)
        y = at.softmax(x)
    torch.cuda.synchronize()
    torch.testing.assert_close(y, source.softmax(-1))


@pytest.mark.parametrize("shape", [(64, 300), (1, 1 << 21)])
def test_a_cuda_graph_replays_the_call(shape):
    fused, x, graph = at.fuse("softmax(x * 2) + mean(x)"), normal(*shape), torch.cuda.CUDAGraph()
    fused(x)
    with torch.cuda.graph(graph):
        y = fused(x)
    for seed in (1, 2):
        x.copy_(normal(*shape, seed=seed))
        graph.replay()
        torch.testing.assert_close(y, ((x.double() * 2).softmax(-1) + x.double().mean()).float())


def test_memory_comes_from_torch():
    x = normal(1024, 1024)
    before = torch.cuda.memory_allocated()
    y = at.softmax(x)
    assert torch.cuda.memory_allocated() - before == y.nbytes


def test_mixed_devices_and_libraries_are_refused():
    import cupy

    x = normal(4)
    for other in (x.cpu(), cupy.ones(4)):
        for pair in ((x, other), (other, x)):
            with pytest.raises(TypeError, match="one library on one device"):
                at.add(*pair)


def test_the_compile_backend():
    from autotune.pytorch.backend import backend

    def attention(x, bias):
        return (x @ x.mT * 0.125 + bias).softmax(-1) @ x

    compiled = torch.compile(attention, backend=backend, dynamic=True)
    for length in (5, 70):
        x, bias = normal(2, length, 16).requires_grad_(), normal(length, seed=1)
        results = [function(x, bias) for function in (compiled, attention)]
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in results), rtol=1e-4, atol=1e-4)
