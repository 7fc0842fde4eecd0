"""Ways to steer a proof. Outside a check they do nothing at all, so the real kernel is unchanged."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from interlock.pallas import _jax

_Value = TypeVar("_Value")
_Parameters = ParamSpec("_Parameters")


def assume(normally: _Value, *, when_verifying: Any) -> _Value:
    """`normally` in the real kernel, and `when_verifying` in a proof. Nothing checks that the two are alike."""
    if not _jax.is_verifying():
        return normally
    shown = when_verifying if isinstance(when_verifying, bool | int | float) else "another value"
    _jax.annotate(f"assume() stands {shown} in for the real one")
    substitute: _Value = when_verifying
    return substitute


def pretend(reads: Any = (), writes: Any = ()) -> None:
    """In a proof, reads and writes these refs here. What it writes is unknown but defined."""
    if _jax.is_verifying():
        refs = [each if isinstance(each, tuple | list) else [each] for each in (reads, writes)]
        _jax.annotate("pretend() stands for the real accesses", *refs)


def _replaced(
    function: Callable[_Parameters, Any], model: Callable[_Parameters, Any], text: str
) -> Callable[_Parameters, Any]:
    @functools.wraps(function)
    def either(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> Any:
        if not _jax.is_verifying():
            return function(*args, **kwargs)
        _jax.annotate(text)
        return model(*args, **kwargs)

    return either


def _name(function: Callable[..., Any]) -> str:
    return str(getattr(function, "__name__", "a function"))


def skip(function: Callable[_Parameters, None]) -> Callable[_Parameters, None]:
    """A decorator that leaves a function out of proofs."""
    return _replaced(function, lambda *_, **__: None, f"skip leaves out {_name(function)}()")


def define_model(model: Callable[..., Any]) -> Callable[[Callable[_Parameters, _Value]], Callable[_Parameters, _Value]]:
    """A decorator that makes proofs call `model` in place of a function, with the same arguments."""
    return lambda function: _replaced(
        function, model, f"define_model stands {_name(model)}() in for {_name(function)}()"
    )
