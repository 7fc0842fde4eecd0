"""NumPy arrays and PyTorch tensors as the memory that a tile program runs on."""

import sys
from typing import Any

import numpy

from interlock.tile._recording import refuse


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_array(value: object) -> bool:
    return isinstance(value, numpy.ndarray) or is_torch(value)


def dense(array: Any, name: str, written: bool) -> Any:
    """The array, or a copy of it if its elements are not in row-major order without gaps."""
    if is_torch(array):
        if array.device.type != "cpu" or array.layout != sys.modules["torch"].strided:
            refuse(f"'{name}' must be a dense tensor on the CPU, but is {array.layout} on {array.device}")
        if written and array.requires_grad:
            refuse(f"'{name}' is written, but requires a gradient, which tile programs do not give; pass it detached")
        return array.contiguous()
    if written and not array.flags.writeable:
        refuse(f"'{name}' is written, but the array is read-only; pass a copy")
    if array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative:
        return array
    return numpy.array(array, array.dtype.newbyteorder("="), order="C")


def address(array: Any) -> int:
    return int(array.data_ptr() if is_torch(array) else array.ctypes.data)


def finish_writing(array: Any, memory: Any) -> None:
    if memory is not array:
        array[...] = memory
    elif is_torch(array) and not array.is_inference():
        # Autograd must learn that a tensor which it saved has changed.
        sys.modules["torch"].autograd.graph.increment_version(array)


def empty(shape: list[int], dtype: str, *, torch: bool) -> Any:
    if torch:
        return sys.modules["torch"].empty(shape, dtype=getattr(sys.modules["torch"], dtype), device="cpu")
    if dtype == "bfloat16" and "ml_dtypes" not in sys.modules:
        refuse("NumPy has no bfloat16 for the result; import ml_dtypes, or pass PyTorch tensors")
    return numpy.empty(shape, dtype)
