"""Tensors as arrays: kernels work in torch's own memory, and on a GPU they run on its current stream."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from operator import attrgetter
from typing import Any

import torch
from torch import _C, get_default_dtype, is_grad_enabled
from torch.autograd import forward_ad

from autotune.arguments import Function, Leaf
from autotune.pytorch import autograd
from autotune.runtime.devices import Framework, Launcher
from autotune.runtime.dispatch import Dispatcher
from schedules.dtypes import DType
from schedules.graph.promotion import Promotion, TorchPromotion
from schedules.plan import Array
from schedules.schedule import Schedule

DTYPES = {getattr(torch, dtype.value): dtype for dtype in DType}

_is_tracing, _dispatch_modes = _C._is_tracing, _C._len_torch_dispatch_stack
_TRACING_MODES = _C._TorchDispatchModeKey.FAKE, _C._TorchDispatchModeKey.PROXY


def arrays(value: object) -> Tensors | None:
    return _on(value.device) if isinstance(value, torch.Tensor) else None


@cache
def _on(device: torch.device) -> Tensors:
    if device.type not in ("cpu", "cuda") or (device.type == "cuda" and torch.version.hip):
        raise TypeError(f"expected a tensor on the CPU or on an NVIDIA GPU, got one on {device}")
    return Tensors(device)


def _signature(tensor: torch.Tensor) -> Hashable:
    """The layout, and all else that would make `convert` or `is_tracked` treat a tensor differently."""
    try:
        return (
            tensor.dtype,
            tensor.shape,
            tensor.stride(),
            tensor.device,
            tensor.is_neg(),
            not tensor.data_ptr(),
            tensor.requires_grad and is_grad_enabled(),
            forward_ad._current_level >= 0 and _has_tangent(tensor),
            is_grad_enabled(),
            _is_tracing(),
            _dispatch_modes(),
            get_default_dtype(),
        )
    except RuntimeError:  # it has no strides or no memory, which `convert` will explain
        return None


def _is_in_mode(differentiates: bool, default_dtype: torch.dtype) -> bool:
    """The part of a signature that is the same for every tensor."""
    return (
        is_grad_enabled() is differentiates
        and get_default_dtype() is default_dtype
        and not (forward_ad._current_level >= 0 or _is_tracing() or _dispatch_modes())
    )


def _has_tangent(tensor: torch.Tensor) -> bool:
    return forward_ad.unpack_dual(tensor).tangent is not None  # type: ignore[no-untyped-call]


def _flaw(tensor: torch.Tensor) -> str | None:
    """Why a kernel cannot simply read a tensor's memory."""
    if tensor.is_nested:
        return "a nested one"
    if tensor.layout is not torch.strided:
        return f"one with the layout {tensor.layout}: call to_dense() on it"
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return f"a {type(tensor).__name__}"
    if not _C._has_storage(tensor) or _C._functorch.is_functorch_wrapped_tensor(tensor):
        return "one inside a torch.func transform"
    if _is_tracing() or any(map(_C._get_dispatch_mode, _TRACING_MODES)):
        return "one that is being traced, and the trace would leave the kernel out"
    if tensor.numel() and not tensor.data_ptr():
        return "one with no memory"
    if _has_tangent(tensor):
        return "a dual one: gradients are in reverse mode only"
    return None


class Tensors(Framework):
    """The tensors of one device."""

    signature = staticmethod(_signature)
    address = staticmethod(torch.Tensor.data_ptr)

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.device = "cpu" if device.type == "cpu" else str(device)
        self.launcher = None if device.type == "cpu" else self._cuda_launcher

    def describe(self, array: torch.Tensor) -> Array:
        if array.dtype not in DTYPES:
            raise TypeError(f"expected a bool, integer or float dtype of 8 to 64 bits, got {array.dtype}")
        dtype = DTYPES[array.dtype]
        return Array(dtype, tuple(array.shape), tuple([stride * dtype.bytes for stride in array.stride()]))

    def convert(self, value: Any) -> torch.Tensor:
        if not isinstance(value, torch.Tensor):
            try:
                return torch.tensor(value, device=self._device)
            except RuntimeError as error:
                raise TypeError(f"expected a tensor, got {type(value).__name__} ({error})") from None
        if flaw := _flaw(value):
            raise TypeError(f"expected a plain, dense tensor, got {flaw}")
        return value.resolve_neg() if value.is_neg() else value

    def copy(self, array: torch.Tensor) -> torch.Tensor:
        return array.clone()

    def allocator(self, array: Array) -> Callable[[], torch.Tensor]:
        strides = tuple([stride // array.dtype.bytes for stride in array.strides])
        dtype = getattr(torch, array.dtype.value)
        if self.device == "cpu" or torch.cuda.device_count() == 1:
            # Inductor's allocators skip the dispatcher, which halves the cost, but they take no device index.
            empty = getattr(_C._dynamo.guards, f"_empty_strided_{self._device.type}")
            return partial(empty, array.shape, strides, dtype)
        return partial(torch.empty_strided, array.shape, strides, dtype=dtype, device=self._device)

    @property
    def promotion(self) -> Promotion:
        return TorchPromotion(DTYPES[get_default_dtype()])

    def probes(self) -> Sequence[tuple[Callable[[Any], object], object]]:
        return [(torch.Tensor.is_neg, False)] + [(attrgetter("requires_grad"), False)] * is_grad_enabled()

    def mode_test(self) -> Callable[[], bool] | None:
        test = partial(_is_in_mode, is_grad_enabled(), get_default_dtype())
        return test if test() else None

    def planning(self) -> AbstractContextManager[object]:
        return torch.inference_mode(False)  # which turns gradients on as well

    def is_tracked(self, array: torch.Tensor) -> bool:
        return array.requires_grad and is_grad_enabled()

    def track(self, run: Callable[[], Any], function: Function, leaves: Sequence[Leaf]) -> Any:
        return autograd.track(run, function, leaves)

    def mark_written(self, array: torch.Tensor) -> None:
        _C._increment_version((array,))

    def apply_guard(self, check: Callable[[Any], None], array: torch.Tensor) -> None:
        if array.is_cuda and torch.cuda.is_current_stream_capturing():
            raise ValueError(
                "a CUDA graph cannot capture a call that checks a tensor's values first: give temperature "
                "as a float, and mask= in place of length="
            )
        check((array.float() if array.dtype is torch.bfloat16 else array).numpy(force=True))

    def _cuda_launcher(self, schedule: Schedule[Any]) -> Launcher:
        from autotune.runtime import cuda

        index = self._device.index
        return cuda.device(index).launcher(schedule, stream=partial(_C._cuda_getCurrentRawStream, index))


def _hide_from_dynamo(*functions: Callable[..., Any]) -> None:
    """In a compiled function, Dynamo would trace all that the native entry calls back, the planner too."""
    frames = _C._dynamo.eval_frame
    skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    for function in functions:
        frames.set_code_exec_strategy(function.__code__, skip)


_hide_from_dynamo(Dispatcher._miss, _signature, _is_in_mode, Tensors.mark_written, Tensors.apply_guard)
