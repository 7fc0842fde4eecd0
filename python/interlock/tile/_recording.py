"""The program being recorded, and the user's place in it."""

import contextvars
import dataclasses
import os
import sys
from types import FrameType
from typing import NoReturn

import numpy

from interlock._core import tile as native
from interlock.errors import InvalidArgumentError

_FOLDER = os.path.dirname(__file__) + os.sep


@dataclasses.dataclass
class Recording:
    program: native.Program
    made: int = 0
    """Counts scratch tensors and semaphores, to name them."""


current: contextvars.ContextVar[Recording | None] = contextvars.ContextVar("tile_recording", default=None)


def user_frame() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and (
        frame.f_code.co_filename.startswith(_FOLDER) or frame.f_globals.get("__name__") == "contextlib"
    ):
        frame = frame.f_back
    return frame


def user_line() -> tuple[str, int]:
    frame = user_frame()
    return frame.f_code.co_filename, frame.f_lineno


def refuse(message: str, line: tuple[str, int] | None = None) -> NoReturn:
    file, number = line or user_line()
    raise InvalidArgumentError(f"{file}:{number}: {message}")


def recording() -> Recording:
    return current.get() or refuse("this belongs in a function marked @tile.jit, while it is being recorded")


def type_name(dtype: object, line: tuple[str, int] | None = None) -> str:
    """Takes a name, or a type of NumPy or PyTorch."""
    if isinstance(dtype, type) and dtype.__module__ != "builtins":
        dtype = dtype.__name__
    name = dtype.name if isinstance(dtype, numpy.dtype) else str(dtype).removeprefix("torch.")
    try:
        return native.type_name(name)
    except InvalidArgumentError as error:
        problem = str(error)
    refuse(problem, line)
