from collections.abc import Sequence
from typing import TypeAlias

from interlock._core.kernel import Kernel

_Region: TypeAlias = tuple[int | None, int, int, int, Sequence[tuple[int, int]]]

class Builder:
    def __init__(self, name: str, ranks: int, /) -> None: ...
    def collective(
        self, name: str, chunks: int, root: int, in_place: bool, sources: Sequence[int], /
    ) -> tuple[int, int, int, int]: ...
    def buffer(self, name: str, role: str, chunks: int, persistent: bool, /) -> int: ...
    def semaphore(self, name: str, initial: int, persistent: bool, /) -> int: ...
    def flag(self, name: str, /) -> int: ...
    def lane(self, rank: int, name: str, /) -> int: ...
    def append(
        self,
        lane: int,
        kind: str,
        reads: Sequence[_Region],
        writes: Sequence[_Region],
        peer: int | None,
        forward_peer: int | None,
        first: int,
        second: int,
        amount: int,
        consume: bool,
        file: str,
        line: int,
        /,
    ) -> None: ...
    def build(self, channel_depth: int, /) -> Kernel: ...
