"""A strict accelerator that computes on the CPU.

Like Apple's it has no float64. Like any it refuses tensors of two devices in one operation, and
has random numbers of its own. Like CUDA it is lost for good once an assertion or an index fails.
"""

from contextlib import contextmanager
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from posenc.core import backend

NAME = "standin"
aten = torch.ops.aten
state = SimpleNamespace(lost=False, random=torch.Generator().get_state())

_COPIES = (aten.copy_, aten._to_copy, aten.to, aten._has_compatible_shallow_copy_type)
_TAKE_CPU_INDICES = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


class DeviceLost(BaseException):
    """No `except Exception` gets past it."""


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        if held.dtype in (torch.float64, torch.complex128):
            raise TypeError(f"The {NAME} device has no float64.")
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        self = cls._make_wrapper_subclass(
            cls, held.shape, dtype=held.dtype, device=f"{NAME}:0", **layout
        )
        self.held = held
        return self

    def __repr__(self):
        return f"{NAME} {self.held}"

    def __tensor_flatten__(self):  # so that `Module.to` moves parameters whole
        return ["held"], None

    @staticmethod
    def __tensor_unflatten__(tensors, *_):
        return OnDevice(tensors["held"])

    def tolist(self):
        return self.held.tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _run(operation, args, kwargs or {})


def _run(operation, args, kwargs):
    if state.lost:
        raise DeviceLost("An earlier assertion failed on the device.")
    kind = operation.overloadpacket
    checked = (args[0], args[2:]) if kind in _TAKE_CPU_INDICES else (args, kwargs)
    if kind not in _COPIES and any(_is_stray(x) for x in tree_leaves(checked)):
        raise RuntimeError(f"{operation} got tensors on two devices, {NAME} and cpu.")
    if kind is aten.copy_ and _is_stray(args[0], scalars=True):
        return args[0].copy_(args[1].held)
    inner_args, inner_kwargs = tree_map(_on_cpu, (args, kwargs))
    try:
        with _own_random_numbers(torch.Tag.nondeterministic_seeded in operation.tags):
            result = operation(*inner_args, **inner_kwargs)
    except (IndexError, RuntimeError) as error:
        state.lost = kind is aten._assert_async or "out of" in str(error)
        raise DeviceLost(str(error)) if state.lost else error from None
    leaves = any(
        isinstance(x, torch.device) and x.type != NAME for x in tree_leaves((args, kwargs))
    )
    if leaves:
        return result.clone()
    result = tree_map_only(torch.Tensor, OnDevice, result)
    if not any(isinstance(x, OnDevice) for x in tree_leaves(args)) or "_foreach" in str(kind):
        return result
    if kind is aten._fused_adamw_:
        return None
    return return_and_correct_aliasing(operation, args, kwargs, result)


def _is_stray(x, scalars=False):
    return isinstance(x, torch.Tensor) and not isinstance(x, OnDevice) and (scalars or x.ndim > 0)


def _on_cpu(x):
    if isinstance(x, torch.device) and x.type == NAME:
        return torch.device("cpu")
    return x.held if isinstance(x, OnDevice) else x


@contextmanager
def _own_random_numbers(drawn):
    if not drawn:
        yield
        return
    with torch.random.fork_rng(devices=[]):
        torch.set_rng_state(state.random)
        yield
        state.random = torch.get_rng_state()


class _Generator(torch.Generator):
    """PyTorch has none for a device that is written in Python."""

    def __new__(cls, device="cpu"):
        return super().__new__(cls, _on_cpu(torch.device(device)))


def _set_random(random, device=None):
    state.random = random


_kernels = torch.library.Library("aten", "IMPL")


def register():
    """For the rest of the process, which cannot undo it."""
    module = SimpleNamespace(
        is_available=lambda: True,
        is_initialized=lambda: True,
        _is_in_bad_fork=lambda: False,
        current_device=lambda: 0,
        device_count=lambda: 1,
        synchronize=lambda device=None: None,
        get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
        get_rng_state=lambda device=None: state.random,
        set_rng_state=_set_random,
        manual_seed_all=lambda seed: _set_random(torch.Generator().manual_seed(seed).get_state()),
    )
    _setup_privateuseone_for_python_backend(NAME, module)
    makers = aten.empty.memory_format, aten.empty_strided.default, aten.eye.default, aten.eye.m
    for maker in (*makers, aten.arange.default, aten.arange.start, aten.arange.start_step):
        _kernels.impl(maker, lambda *a, maker=maker, **k: _run(maker, a, k), "PrivateUse1")
    _kernels.impl("_copy_from", lambda x, to, _=False: (to.held.copy_(x), to)[1], "PrivateUse1")
    torch.Generator = _Generator
    backend._WITHOUT_FLOAT64 += (NAME,)
