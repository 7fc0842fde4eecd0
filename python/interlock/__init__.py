"""Communication kernels, proved before they run. See docs/python.md.

`interlock.pallas` needs JAX and `interlock.torch` needs PyTorch; neither is imported here.
"""

from interlock import _core, tile, trace
from interlock._core.kernel import Kernel
from interlock.errors import (
    AbortedError,
    Error,
    InternalError,
    InvalidArgumentError,
    MismatchError,
    NotProvedError,
    PeerLostError,
    SystemCallError,
    TimedOutError,
    UnsupportedError,
)

__version__: str = _core.version

__all__ = [
    "AbortedError",
    "Error",
    "InternalError",
    "InvalidArgumentError",
    "Kernel",
    "MismatchError",
    "NotProvedError",
    "PeerLostError",
    "SystemCallError",
    "TimedOutError",
    "UnsupportedError",
    "tile",
    "trace",
]
