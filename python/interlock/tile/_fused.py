"""Matmuls fused with a collective, for any sizes. Call them with `communicator=`, or within a tile program."""

from typing import Annotated

from interlock.tile._jit import jit
from interlock.tile._signature import Dynamic, Spec
from interlock.tile._statements import loop, rank, ranks, scratch
from interlock.tile._tensor import Tensor, all_gather, all_reduce, reduce_scatter

_Left = Annotated[Tensor, Spec([Dynamic("m"), Dynamic("k")])]
_Right = Annotated[Tensor, Spec([Dynamic("k"), Dynamic("n")])]


@jit
def matmul_all_reduce(a: _Left, b: _Right) -> Tensor:
    """The sum of all ranks' `a @ b`."""
    return all_reduce(a @ b)


@jit
def matmul_reduce_scatter(a: _Left, b: _Right) -> Tensor:
    """This rank's rows of the sum of all ranks' `a @ b`."""
    rows = a.shape[0] // ranks()
    partial = scratch([a.shape[0], b.shape[1]], "int32" if a.dtype == "int8" else "float32")
    # Each rank begins with the next one's rows and ends with its own, so that all links are busy from the start.
    for step in loop(ranks()):
        first = (rank() + 1 + step) % ranks() * rows
        partial[first : first + rows] = a[first : first + rows] @ b
    return reduce_scatter(partial)


@jit
def all_gather_matmul(a: _Left, b: _Right) -> Tensor:
    """All ranks' `a`, one below another, times this rank's `b`."""
    return all_gather(a) @ b
