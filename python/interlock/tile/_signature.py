"""What a function's annotations say of its tensors."""

from __future__ import annotations

import dataclasses
import enum
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from interlock.tile._recording import refuse, type_name


class Dimension(enum.Enum):
    STATIC = "STATIC"
    """A new size records the function again."""
    DYNAMIC = "DYNAMIC"
    """A new size only unrolls and proves it again."""

    def __repr__(self) -> str:
        return self.name


STATIC = Dimension.STATIC
DYNAMIC = Dimension.DYNAMIC


@dataclasses.dataclass(frozen=True)
class Dynamic:
    """A dynamic size that is the same wherever its name appears."""

    name: str

    def __repr__(self) -> str:
        return self.name


class Spec:
    """A parameter's dimensions, each a fixed number, STATIC, DYNAMIC or a Dynamic, and perhaps its type."""

    def __init__(self, shape: Sequence[int | Dimension | Dynamic], dtype: object = None) -> None:
        self.shape = tuple(shape)
        self.dtype = None if dtype is None else type_name(dtype)
        for size in self.shape:
            if not isinstance(size, int | Dimension | Dynamic):
                refuse(f"a dimension is a number, tile.STATIC, tile.DYNAMIC or tile.Dynamic(name), not {size!r}")

    @classmethod
    def from_items(cls, items: tuple[Any, ...]) -> Spec:
        typed = bool(items) and not isinstance(items[-1], int | Dimension | Dynamic)
        return cls(items[:-1], items[-1]) if typed else cls(items)

    def dimensions(self, name: str, shape: tuple[int, ...], dtype: str, line: tuple[str, int]) -> tuple[int | str, ...]:
        """An array's static sizes, and the names of its dynamic ones."""
        pairs = list(zip(self.shape, shape, strict=False))
        if len(shape) != len(self.shape) or any(isinstance(want, int) and want != size for want, size in pairs):
            refuse(f"'{name}' must have the shape {list(self.shape)}, but has {list(shape)}", line)
        if self.dtype not in (None, dtype):
            refuse(f"'{name}' must be {self.dtype}, but is {dtype}", line)
        return tuple(
            want.name if isinstance(want, Dynamic) else f"{name}.shape[{axis}]" if want is DYNAMIC else size
            for axis, (want, size) in enumerate(pairs)
        )


def specs_of(function: Callable[..., Any], scope: Mapping[str, Any], line: tuple[str, int]) -> dict[str, Spec]:
    """`scope` has the local names around the function, for annotations that are strings."""
    specs = {}
    for name, annotation in function.__annotations__.items():
        if isinstance(annotation, str):
            try:
                annotation = eval(annotation, function.__globals__, scope)
            except NameError as error:
                if "Tensor[" in annotation or "Spec" in annotation:
                    refuse(f"the annotation of '{name}' cannot be read: {error}", line)
        for candidate in (annotation, *typing.get_args(annotation)):
            if isinstance(candidate, Spec):
                specs[name] = candidate
    return specs
