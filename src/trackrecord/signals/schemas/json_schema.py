"""Checks JSON Schemas, and facts against them, each by the draft that its `$schema` names."""

from collections.abc import Iterator
from fractions import Fraction
from functools import cache, lru_cache
from json import loads
from typing import Any

from trackrecord.errors import Invalid, shown
from trackrecord.outside import outside_the_lock
from trackrecord.record import Facts, to_json
from trackrecord.signals.schemas.patterns import Unmatchable, in_linear_time, is_a_pattern

_DRAFTS = {
    "draft/2020-12": "Draft202012Validator",
    "draft/2019-09": "Draft201909Validator",
    "draft-07": "Draft7Validator",
    "draft-06": "Draft6Validator",
    "draft-04": "Draft4Validator",
}


def check_document(document: Any, name: str, is_new: bool = True) -> None:
    """Refuse what is not a JSON Schema, or could be checked only over a network.

    One that may be in a store already need not be of the draft that it names.
    """
    from referencing import Registry
    from referencing.jsonschema import specification_with

    draft = _declared(document) if is_new else _draft(to_json(document))
    if draft is None:
        raise Invalid(
            f"{name} has the $schema {shown(document['$schema'])}; the known drafts are {', '.join(_DRAFTS)}"
        )
    if fault := _fault(draft, document):
        raise Invalid(f"{name} is not a JSON Schema at {fault}")
    root = specification_with(draft.ID_OF(draft.META_SCHEMA)).create_resource(document)
    _check_references(root, Registry().resolver_with_root(root), name)


def without_required(document: dict[str, Any]) -> dict[str, Any]:
    return {key: part for key, part in document.items() if key != "required"}


def violation(
    document: dict[str, Any], facts: Facts, as_python: bool = False
) -> tuple[str, str] | None:
    """The path and description of the worst way in which facts break a JSON Schema.

    `as_python` leaves patterns and `multipleOf` to Python's own rules, as old decisions did.
    """
    question = to_json(document), to_json(facts), as_python
    return outside_the_lock(question, lambda: _violation(*question))


@lru_cache(maxsize=1024)
def _violation(document: str, facts: str, as_python: bool) -> tuple[str, str] | None:
    from jsonschema.exceptions import best_match
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    formats = _declared({}).FORMAT_CHECKER
    draft, schema = _draft(document), loads(document)
    if not as_python:
        # jsonschema goes back to its own validator wherever it meets `$schema`.
        draft, schema = _in_decimals(draft), {k: v for k, v in schema.items() if k != "$schema"}
    validator = draft(schema, registry=Registry(), format_checker=formats)
    try:
        with in_linear_time(as_python):
            error = best_match(validator.iter_errors(loads(facts)))
    except Unmatchable as fault:
        return "", str(fault)
    except OverflowError:
        return "", "a number in it is too large to check"
    except RecursionError:
        return "", "the schema refers to itself without end"
    except Unresolvable as unknown:
        return "", f"the schema refers to {shown(unknown.ref)}, which it does not hold"
    if error is None:
        return None
    path = ".".join(map(str, error.absolute_path))
    return path, f"{path}: {error.message[:300]}" if path else error.message[:300]


@cache
def _in_decimals(draft: Any) -> Any:
    """JSON's numbers are decimal, so 19.99 is a multiple of 0.01, though their floats are not."""
    from jsonschema import ValidationError, validators

    def multiple_of(validator: Any, step: float, number: Any, _: Any) -> Iterator[Exception]:
        if validator.is_type(number, "number") and Fraction(repr(number)) % Fraction(repr(step)):
            yield ValidationError(f"{number!r} is not a multiple of {step!r}")

    return validators.extend(draft, {"multipleOf": multiple_of})  # type: ignore[no-untyped-call]


def _declared(document: Any) -> Any:
    """Its validator, or null if the draft is not known."""
    import jsonschema

    named = str(document.get("$schema", "")) if isinstance(document, dict) else ""
    short = named.rstrip("#").removesuffix("schema").partition("json-schema.org/")[2].rstrip("/")
    is_the_latest = not named or ("json-schema.org/" in named and not short)
    return getattr(jsonschema, _DRAFTS.get("draft/2020-12" if is_the_latest else short, ""), None)


@lru_cache(maxsize=1024)
def _draft(document: str) -> Any:
    """A schema that was stored before `$schema` was read may fit only the latest draft."""
    declared, latest = _declared(loads(document)), _declared({})
    return (
        declared
        if declared not in (None, latest) and not _fault(declared, loads(document))
        else latest
    )


def _fault(draft: Any, document: Any) -> str | None:
    from jsonschema import FormatChecker, SchemaError

    formats = FormatChecker(())
    formats.checks("regex")(is_a_pattern)
    try:
        draft.check_schema(document, format_checker=formats)
    except SchemaError as error:
        return f"{error.json_path}: {error.message}"
    return None


def _check_references(resource: Any, resolver: Any, name: str) -> None:
    from referencing.exceptions import Unresolvable

    node = resource.contents if isinstance(resource.contents, dict) else {}
    for reference in (
        node[key] for key in ("$ref", "$dynamicRef") if isinstance(node.get(key), str)
    ):
        try:
            resolver.lookup(reference)
        except Unresolvable:
            remedy = "remote references are never fetched, so put it under $defs"
            raise Invalid(f"{name} refers to {shown(reference)}; {remedy}") from None
    for part in resource.subresources():
        _check_references(part, resolver.in_subresource(part), name)
