"""Communication kernels, proved before they run. See docs/python.md.

`interlock.pallas` needs JAX and `interlock.torch` needs PyTorch; neither is imported here.
"""

from interlock import _core, tile, trace
from interlock._core.kernel import Kernel
from interlock.builder import Flag, KernelBuilder, Lane, Peer, Region, Semaphore
from interlock.communicator import ANY_RANK, Communicator, Recv, Request, Send, unique_id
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
from interlock.kernels import Run, check, export, run
from interlock.report import Finding, Report, Site, Sweep

__version__: str = _core.version

__all__ = [
    "ANY_RANK",
    "AbortedError",
    "Communicator",
    "Error",
    "Finding",
    "Flag",
    "InternalError",
    "InvalidArgumentError",
    "Kernel",
    "KernelBuilder",
    "Lane",
    "MismatchError",
    "NotProvedError",
    "Peer",
    "PeerLostError",
    "Recv",
    "Region",
    "Report",
    "Request",
    "Run",
    "Semaphore",
    "Send",
    "Site",
    "Sweep",
    "SystemCallError",
    "TimedOutError",
    "UnsupportedError",
    "check",
    "export",
    "run",
    "tile",
    "trace",
    "unique_id",
]
