"""Whole numbers that are known only when a program is unrolled."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, TypeAlias

from interlock._core import tile as native
from interlock.tile._recording import refuse

Number: TypeAlias = "int | Index"
_Operation: TypeAlias = Callable[[native.Index, native.Index], native.Index]


def _operator(operation: _Operation, *, swapped: bool = False) -> Callable[[Index, Number], Index]:
    def apply(self: Index, other: Number) -> Index:
        left, right = to_native(self), to_native(other)
        return Index(operation(right, left) if swapped else operation(left, right))

    return apply


def _negated(operation: _Operation) -> _Operation:
    return lambda left, right: native.Index(1).subtract(operation(left, right))


class Index:
    """A dynamic size, a loop variable, the rank, or arithmetic on those. Comparisons give 1 or 0, for `when`."""

    __array_ufunc__ = None

    def __init__(self, index: native.Index) -> None:
        self._native = index

    __add__ = _operator(native.Index.add)
    __radd__ = _operator(native.Index.add, swapped=True)
    __sub__ = _operator(native.Index.subtract)
    __rsub__ = _operator(native.Index.subtract, swapped=True)
    __mul__ = _operator(native.Index.multiply)
    __rmul__ = _operator(native.Index.multiply, swapped=True)
    __floordiv__ = _operator(native.Index.divide)
    __rfloordiv__ = _operator(native.Index.divide, swapped=True)
    __mod__ = _operator(native.Index.remainder)
    __rmod__ = _operator(native.Index.remainder, swapped=True)
    __lt__ = _operator(native.Index.less)
    __gt__ = _operator(native.Index.less, swapped=True)
    __ge__ = _operator(_negated(native.Index.less))
    __le__ = _operator(_negated(native.Index.less), swapped=True)
    __eq__: Any = _operator(native.Index.equal)
    __ne__: Any = _operator(_negated(native.Index.equal))

    def __neg__(self) -> Index:
        return 0 - self

    def __bool__(self) -> bool:
        value = self._native.constant()
        return self._not_known() if value is None else value != 0

    def __index__(self) -> int:
        value = self._native.constant()
        return self._not_known() if value is None else value

    def __repr__(self) -> str:
        return self._native.text()

    def _not_known(self) -> NoReturn:
        refuse(
            f"{self!r} is not known while the function is recorded; use tile.loop for range, "
            "tile.when for if, and tile.minimum or tile.maximum for min or max"
        )


def to_native(number: Any) -> native.Index:
    if isinstance(number, Index):
        return number._native
    return native.Index(whole_number(number))


def whole_number(number: Any) -> int:
    try:
        value = operator.index(number)
    except TypeError:
        value = None
    if value is None or not -(2**63) <= value < 2**63:
        refuse(f"a size, offset or rank must be a whole number of at most 64 bits, not {number!r}")
    return value


def to_native_shape(shape: Iterable[Number] | Number) -> list[native.Index]:
    return [to_native(size) for size in shape] if isinstance(shape, Iterable) else [to_native(shape)]


def from_native(index: native.Index) -> Number:
    value = index.constant()
    return Index(index) if value is None else value
