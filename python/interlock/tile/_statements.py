"""Loops, conditions, settings and new tensors in a tile program."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from interlock.tile._carried import carried_variable
from interlock.tile._index import Index, Number, to_native, to_native_shape, whole_number
from interlock.tile._recording import recording, refuse, type_name, user_frame, user_line
from interlock.tile._tensor import Tensor, operand


def rank() -> Index:
    return Index(recording().program.rank())


def ranks() -> Index:
    return Index(recording().program.ranks())


def set_matrix_tiles(m: int, k: int, n: int) -> None:
    """From here on, a matmul task makes m x n of the result, in steps of k. Zero takes the whole dimension."""
    recording().program.set_matrix_tiles(whole_number(m), whole_number(k), whole_number(n), user_line())


def set_vector_tiles(*sizes: int) -> None:
    """From here on, the tile of element-wise operations and communication: a size for each of the last dimensions."""
    recording().program.set_vector_tiles([whole_number(size) for size in sizes], user_line())


def loop(begin: Number, end: Number | None = None, step: Number = 1) -> Iterator[Index]:
    """Like `range`, for bounds that may be dynamic. The body is recorded once, and unrolled for each size."""
    if end is None:
        begin, end = 0, begin
    state, frame, line = recording(), user_frame(), user_line()
    variable = Index(state.program.begin_loop(to_native(begin), to_native(end), to_native(step), line))
    before = dict(frame.f_locals)
    yield variable
    if name := carried_variable(frame, before):
        refuse(
            f"'{name}' is read and then replaced in this loop, but the body is recorded once, so no round would see "
            f"the last one's value; assign to a tensor in place (`{name}[:] = ...` or `{name} += ...`), and work a "
            "number out from the loop's variable",
            line,
        )
    state.program.end_loop(variable._native, line)


@contextlib.contextmanager
def when(condition: Number) -> Iterator[None]:
    """The block takes effect where `condition` is not 0, as in `with tile.when(tile.rank() == 0)`."""
    program, line = recording().program, user_line()
    variable = program.begin_loop(to_native(0), to_native(Index(to_native(condition)) != 0), to_native(1), line)
    yield
    program.end_loop(variable, line)


def full(shape: Sequence[Number], value: float, dtype: object) -> Tensor:
    return Tensor(recording().program.full(to_native_shape(shape), operand(value), type_name(dtype), user_line()))


def zeros(shape: Sequence[Number], dtype: object) -> Tensor:
    return full(shape, 0, dtype)


def _new_name(kind: str) -> str:
    state = recording()
    state.made += 1
    return f"{kind}.{state.made}"


def scratch(shape: Sequence[Number], dtype: object, name: str | None = None) -> Tensor:
    """A tensor that starts each call undefined, and that peers may `put` into."""
    name = name or _new_name("scratch")
    return Tensor(recording().program.scratch(name, to_native_shape(shape), type_name(dtype), user_line()))


class Semaphore:
    """A counter on every rank, which starts each call at 0."""

    def __init__(self, name: str | None = None) -> None:
        self._native = recording().program.semaphore(name or _new_name("semaphore"))

    def signal(self, peer: Number, amount: Number = 1) -> None:
        """Adds to `peer`'s counter, after earlier puts to it, earlier waits, and earlier use of what is put into."""
        self._native.signal(to_native(peer), to_native(amount), user_line())

    def wait(self, amount: Number = 1) -> None:
        """Takes from this rank's counter. Later puts, signals and use of what is put into follow it."""
        self._native.wait(to_native(amount), user_line())
