"""Checks the arguments of public calls against their annotations, so that a slip gets a clear error."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache, wraps
from typing import Any, TypeVar, get_type_hints

from pydantic import ConfigDict, PydanticSchemaGenerationError, TypeAdapter, ValidationError
from pydantic_core import SchemaError

from trackrecord.errors import Invalid, is_unicode, shown
from trackrecord.record import reason_of

Class = TypeVar("Class", bound=type)
_SCALARS = str, int, float, timedelta, datetime
_LONGEST, _LARGEST = timedelta(days=365_000), 2**31


def checked(*except_for: str) -> Callable[[Class], Class]:
    """Have a class's public methods raise `Invalid` for an argument that does not fit its annotation.

    The methods that it is `except_for` go through a gate, which records a refusal.
    """

    def decorate(cls: Class) -> Class:
        for name, member in list(vars(cls).items()):
            if inspect.isfunction(member) and not name.startswith("_") and name not in except_for:
                setattr(cls, name, _checking(member))
        return cls

    return decorate


def _checking(function: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(function)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        given, adapters = signature.bind(*args, **kwargs), _adapters(function)
        for name in adapters.keys() & given.arguments.keys():
            value = given.arguments[name]
            # Where any value will do, as in an answer, a number is no count and has no limit.
            if not (signature.parameters[name].annotation is Any and isinstance(value, int)):
                given.arguments[name] = _fitted(name, value, adapters[name])
        return function(*given.args, **given.kwargs)

    return call


@cache
def _adapters(function: Callable[..., Any]) -> dict[str, TypeAdapter[Any]]:
    """Return a validator for each argument. Users' own objects, which fit a protocol, are checked where used."""
    found, hints = {}, get_type_hints(function, include_extras=True)
    for name, parameter in inspect.signature(function).parameters.items():
        if name in hints and parameter.kind not in (
            parameter.VAR_POSITIONAL,
            parameter.VAR_KEYWORD,
        ):
            with suppress(PydanticSchemaGenerationError, SchemaError):
                config = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)
                found[name] = TypeAdapter(tuple[hints[name]], config=config)  # type: ignore[valid-type]
    return found


def _fitted(name: str, value: Any, adapter: TypeAdapter[Any]) -> Any:
    try:
        (fitted,) = adapter.validate_python((value,))
    except ValidationError as error:
        raise Invalid(f"{name} {shown(value)}: {reason_of(error)}", name) from None
    if fault := _fault(value, fitted):
        raise Invalid(f"{name} {shown(value)} {fault}", name)
    return fitted if isinstance(fitted, _SCALARS) else value


def _fault(value: Any, fitted: Any) -> str | None:
    if isinstance(fitted, timedelta | datetime) and not isinstance(value, timedelta | datetime):
        return f"is not a {type(fitted).__name__}"
    if isinstance(fitted, timedelta) and abs(fitted) > _LONGEST:
        return "is longer than a thousand years"
    if isinstance(fitted, int) and abs(fitted) > _LARGEST:
        return f"is beyond {_LARGEST:,}"
    texts = value if isinstance(value, list | tuple | dict) else [value]
    if any(isinstance(text, str) and not is_unicode(text) for text in texts):
        return "holds bytes that are not UTF-8"
    if isinstance(fitted, bool) and isinstance(value, str):
        return "is neither True nor False"
    return None
