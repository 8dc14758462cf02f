"""A stand-in for a GPU. Its tensors are really the CPU's, with a mark on their storage.

They say that they are on `cuda`, do not mix with unmarked ones, and each wait of the host for one of them is counted.
It knows nothing of kernels, streams or autocast, and does not watch a backward pass.
"""

import traceback

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("cuda", 0)
WAITS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose"}
WAITS |= {"nonzero", "unique", "masked_select", "masked_scatter"}  # The last waits in its backward pass.
MIXES = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "new_tensor", "view_as", "expand_as"}


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def is_on(tensor):
    return not tensor.is_mkldnn and hasattr(tensor.untyped_storage(), "on_gpu")


def placed(tree):
    for tensor in tensors(tree):
        tensor.untyped_storage().on_gpu = True
    return tree


class FakeGPU(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits = []

    def wait(self):
        self.waits.append("{0.filename}:{0.lineno}".format(traceback.extract_stack(limit=4)[0]))

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = function.__name__, dict(options or {})
        if name in ("to", "cpu"):
            return self.move(*arguments, **options) if name == "to" else self.move(arguments[0], "cpu")
        if name in ("device", "_parse_to"):
            return function(*arguments, **options)
        if (device := options.get("device")) is not None and torch.device(device).type == "cuda":
            return placed(function(*arguments, **options | {"device": "cpu"}).clone())
        given = tensors([arguments, options])
        if device is not None or not any(map(is_on, given)):
            return function(*arguments, **options)
        if name == "__get__":
            answers = {"device": DEVICE, "is_cpu": False, "is_cuda": True}
            if (attribute := function.__self__.__name__) in answers:
                return answers[attribute]
        self.check(name, arguments, given)
        result = function(*arguments, **options)
        return result if name == "copy_" else placed(result)

    def check(self, name, arguments, given):
        if name in ("numpy", "__array__"):
            raise TypeError("a tensor on the GPU cannot become a numpy array")
        if name in ("__getitem__", "__setitem__"):  # Its indices may be anywhere.
            if any(is_on(index) and index.dtype == torch.bool for index in tensors(arguments[1])):
                self.wait()
            given = [arguments[0][None], *tensors(arguments[2:])]
        if name in WAITS:
            self.wait()
        if name not in MIXES and any(tensor.dim() and not is_on(tensor) for tensor in given):
            raise RuntimeError(f"{name} got tensors of two devices")

    def move(self, tensor, *arguments, copy=False, **options):
        other = arguments[0] if arguments and isinstance(arguments[0], torch.Tensor) else None
        device, dtype, *_ = torch._C._nn._parse_to(*arguments, **options)
        wanted = is_on(other) if other is not None else is_on(tensor) if device is None else device.type == "cuda"
        if is_on(tensor) and not wanted:
            self.wait()
        moved = tensor.to(dtype or tensor.dtype, copy=copy or wanted != is_on(tensor))
        return placed(moved) if wanted else moved
