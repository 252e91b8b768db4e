"""A torch device that is not the CPU, on a machine with no GPU. Its tensors hold CPU data.

It is as strict as CUDA: an operation that mixes devices raises, and so do `.numpy()` and a CPU
tensor in a collective. Installing it cannot be undone, so it needs a process of its own.
"""

import functools

import torch
from torch import distributed as dist
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from star_dist import collectives, devices
from star_dist.encoders import base

NAME = "second"
FACTORIES = (
    "empty.memory_format empty_strided arange arange.start arange.start_step eye full linspace "
    "ones rand randint randint.low randn scalar_tensor zeros"
)
TENSOR_COLLECTIVES = ("all_gather", "all_reduce", "all_to_all_single")
aten = torch.ops.aten
INDEXING = (aten.index.Tensor, aten.index_put.default, aten.index_put_.default)
_libraries = []


class MixedDevices(RuntimeError):
    pass


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        own = cls._make_wrapper_subclass(
            cls, held.shape, dtype=held.dtype, device=f"{NAME}:0", **layout
        )
        own.held = held
        return own

    def data_ptr(self):
        return 0  # This makes `copy.deepcopy` clone the tensor, and not its empty storage.

    def storage(self):
        return self.held.storage()

    def tolist(self):
        return self.held.tolist()

    def __repr__(self):
        return f"OnDevice({self.held!r})"

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        # CUDA also takes a CPU scalar beside its own tensors, and CPU indices into them.
        checked = (args[0], *args[2:]) if operation in INDEXING else (args, kwargs)
        tensors = [leaf for leaf in tree_leaves(checked) if isinstance(leaf, torch.Tensor)]
        if operation != aten.copy_.default and any(t.is_cpu and t.ndim for t in tensors):
            raise MixedDevices(f"{operation} was given tensors on two devices.")
        plain_args, plain_kwargs = tree_map_only(cls, lambda tensor: tensor.held, (args, kwargs))
        target = kwargs.get("device")
        result = operation(*plain_args, **plain_kwargs | ({"device": "cpu"} if target else {}))
        if target and target.type == "cpu":
            return result
        if operation == aten.copy_.default:
            return args[0]
        if result is None:
            return None
        result = tree_map_only(torch.Tensor, cls, result)
        return return_and_correct_aliasing(operation, args, kwargs, result)


def _made_on_cpu(operation, *args, **kwargs):
    return OnDevice(operation(*args, **kwargs | {"device": "cpu"}))


def _copy(source, target, non_blocking=False):
    getattr(target, "held", target).copy_(getattr(source, "held", source))
    return target


def _lstm_cell(input_gates, hidden_gates, cell, input_bias=None, hidden_bias=None):
    """Torch calls this fused kernel on every device but the CPU."""
    enter, forget, new, leave = (input_gates + hidden_gates + input_bias + hidden_bias).chunk(4, 1)
    cell = forget.sigmoid() * cell + enter.sigmoid() * new.tanh()
    return leave.sigmoid() * cell.tanh(), cell, input_gates.detach()


class _StrictCollectives:
    """Stands for torch.distributed, and like NCCL takes only tensors on the device."""

    def __getattr__(self, name):
        def strictly(*args, **kwargs):
            if any(isinstance(leaf, torch.Tensor) and leaf.is_cpu for leaf in tree_leaves(args)):
                raise MixedDevices(f"{name} was given a tensor on the CPU.")
            return getattr(dist, name)(*tree_map_only(OnDevice, lambda t: t.held, args), **kwargs)

        return strictly if name in TENSOR_COLLECTIVES else getattr(dist, name)


def _summing_gradients(module):
    """Stand in for DDP, whose C++ cannot read the tensors of a device that is written in Python."""
    for weight in module.parameters():
        if weight.requires_grad and not weight._backward_hooks:
            weight.register_hook(collectives.sum_over_ranks)
    return module


def install():
    """Register the device, have star-dist take it for a GPU, and return it."""
    _setup_privateuseone_for_python_backend(NAME)
    getattr(torch, NAME).get_amp_supported_dtype = lambda: [torch.bfloat16]
    torch.__future__.set_swap_module_params_on_conversion(True)  # Tied weights then stay tied.
    library = torch.library.Library("aten", "IMPL")
    _libraries.append(library)  # Its kernels go when it does.
    for name in FACTORIES.split():
        packet, _, overload = name.partition(".")
        operation = getattr(getattr(aten, packet), overload or "default")
        library.impl(name, functools.partial(_made_on_cpu, operation), "PrivateUse1")
    library.impl("_copy_from", _copy, "PrivateUse1")
    library.impl("_thnn_fused_lstm_cell", _lstm_cell, "AutogradPrivateUse1")

    second = torch.device(NAME, 0)
    devices.gpu_count = lambda: 1
    devices.device = lambda gpu: second if gpu else torch.device("cpu")
    devices.describe_gpu = lambda: devices.Gpu(80e9, has_bf16=False)
    for sizes in (base.EMBED_BATCH_ROWS, base.TOKENS_WORTH_A_CALL):
        sizes[NAME] = sizes["cuda"]
    collectives.dist = _StrictCollectives()
    collectives.data_parallel = _summing_gradients
    return second
