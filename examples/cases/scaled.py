"""A tile function of one's own, and its reference, for python_cases.csv."""

from typing import Any

from interlock import tile


@tile.jit(matrix_tiles=32)
def scaled_product(a: tile.Tensor, b: tile.Tensor, scale: float = 1.0) -> tile.Tensor:
    return tile.matmul(a, b) * scale


def reference(a: Any, b: Any, scale: float = 1.0) -> Any:
    return a @ b * scale
