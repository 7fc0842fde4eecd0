"""The exceptions that Interlock raises. Each message names the place and the cause."""


class Error(Exception):
    """The base of them all."""


class InvalidArgumentError(Error, ValueError):
    """A bad argument, file or setting."""


class SystemCallError(Error, OSError):
    """The operating system refused something."""


class MismatchError(Error, RuntimeError):
    """Ranks disagree on a call or a setting."""


class PeerLostError(Error, RuntimeError):
    """A rank died, left or cannot be reached."""


class TimedOutError(Error, TimeoutError):
    """A rank did not arrive in time."""


class AbortedError(Error, RuntimeError):
    """Some rank aborted the communicator."""


class NotProvedError(Error, RuntimeError):
    """A kernel has a defect, or the prover cannot tell."""


class UnsupportedError(Error, RuntimeError):
    """Valid, but not possible on this topology or in this build."""


class InternalError(Error, RuntimeError):
    """A bug in Interlock."""


# In the order of ErrorCode in error.hpp.
BY_CODE = (
    InvalidArgumentError,
    SystemCallError,
    MismatchError,
    PeerLostError,
    TimedOutError,
    AbortedError,
    NotProvedError,
    UnsupportedError,
    InternalError,
)
