from collections.abc import Sequence

from interlock._core.tile import Program

def lowered_json(program: Program, ranks: int, shapes: Sequence[Sequence[int]], /) -> str: ...
