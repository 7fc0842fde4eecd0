"""Programs written for Gloo catch RuntimeError or DistBackendError, so the backend's errors are those too."""

from torch.distributed import DistBackendError

from interlock.errors import BY_CODE, Error, InvalidArgumentError


def _class_for(kind: type[Error]) -> type[Error]:
    # Pickling restores the plain class, since this one has no name to be found by.
    members = {"__module__": kind.__module__, "__reduce__": lambda error: (kind, error.args)}
    return type(kind.__name__, (kind, DistBackendError), members)


_CLASSES = {kind: _class_for(kind) for kind in (Error, *BY_CODE)}


def for_torch(error: Error) -> Error:
    return error if isinstance(error, DistBackendError) else _CLASSES[type(error)](*error.args)


def invalid(message: str) -> Error:
    return for_torch(InvalidArgumentError(message))
