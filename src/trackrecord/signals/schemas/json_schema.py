"""Checks JSON Schemas, and facts against them, each by the draft that its `$schema` names."""

import re
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache, partial
from json import loads
from typing import Any

from trackrecord.errors import Invalid, shown
from trackrecord.outside import outside_the_lock
from trackrecord.record import Facts, fingerprint, to_json
from trackrecord.signals.schemas.patterns import Patterns, TooSlow, is_a_pattern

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

    draft = _declared(document) if is_new else _draft(to_json(document))
    if draft is None:
        raise Invalid(
            f"{name} has the $schema {shown(document['$schema'])}; the known drafts are {', '.join(_DRAFTS)}"
        )
    if fault := _fault(draft, document):
        raise Invalid(f"{name} is not a JSON Schema at {fault}")
    root = _resource(draft, document)
    _check_references(root, Registry().resolver_with_root(root), name)


def without_required(document: dict[str, Any]) -> dict[str, Any]:
    return {key: part for key, part in document.items() if key != "required"}


def violation(
    document: dict[str, Any], facts: Facts, as_python: bool = False
) -> tuple[str, str] | None:
    """Return the path and description of the worst way in which facts break a JSON Schema.

    `as_python` leaves patterns and `multipleOf` to Python's own rules, as old decisions did.
    """
    question = to_json(document), to_json(facts), as_python
    return outside_the_lock(question, lambda: _violation(*question))


@lru_cache(maxsize=1024)
def _violation(document: str, facts: str, as_python: bool) -> tuple[str, str] | None:
    from jsonschema import validators
    from jsonschema.exceptions import best_match
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    draft, schema, instance = _draft(document), loads(document), loads(facts)
    patterns, formats = Patterns(as_python), _declared({}).FORMAT_CHECKER
    keywords: dict[str, Any] = {"pattern": partial(_pattern, patterns)}
    if not as_python:
        keywords["multipleOf"] = _multiple_of
    extended = validators.extend(draft, keywords)  # type: ignore[no-untyped-call]
    try:
        stand_ins = _prepare(_resource(draft, schema), patterns, set(_keys(instance)))
        validator = extended(schema, registry=Registry(), format_checker=formats)
        error = best_match(validator.iter_errors(instance))
    except TooSlow as slow:
        return "", str(slow)
    except RecursionError:
        return "", "the schema refers to itself without end"
    except Unresolvable as unknown:
        return "", f"the schema refers to {shown(unknown.ref)}, which it does not hold"
    if error is None:
        return None
    path = ".".join(map(str, error.absolute_path))
    message = error.message
    for stand_in, pattern in stand_ins.items():
        message = message.replace(repr(stand_in), repr(pattern))
    return path, f"{path}: {message[:300]}" if path else message[:300]


def _prepare(resource: Any, patterns: Patterns, keys: set[str]) -> dict[str, str]:
    """Change a schema so that jsonschema runs none of its patterns, and return those replaced.

    It matches `patternProperties` with `re` from several keywords, so each becomes the plain list
    of the `keys` that it matches. At a `$schema` it would drop the keywords that it was given.
    """
    replaced: dict[str, str] = {}
    for part in resource.subresources():
        replaced |= _prepare(part, patterns, keys)
    node = resource.contents if isinstance(resource.contents, dict) else {}
    node.pop("$schema", None)
    for pattern in list(by_pattern := node.get("patternProperties", ())):
        matching = (re.escape(key) for key in sorted(keys) if patterns.matches(pattern, key))
        stand_in = f"(?#{fingerprint(pattern)})^(?:{'|'.join([*matching, '(?!)'])})\\Z"
        by_pattern[stand_in], replaced[stand_in] = by_pattern.pop(pattern), pattern
    return replaced


def _keys(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    for part in value if isinstance(value, list) else ():
        yield from _keys(part)


def _pattern(
    patterns: Patterns, validator: Any, pattern: str, text: Any, _: Any
) -> Iterator[Exception]:
    from jsonschema import ValidationError

    if validator.is_type(text, "string") and not patterns.matches(pattern, text):
        yield ValidationError(f"{text!r} does not match {pattern!r}")


def _multiple_of(validator: Any, step: float, number: Any, _: Any) -> Iterator[Exception]:
    """Check `multipleOf` in decimal, as JSON means it: 19.99 is a multiple of 0.01, though their floats are not."""
    from jsonschema import ValidationError

    if validator.is_type(number, "number") and Fraction(repr(number)) % Fraction(repr(step)):
        yield ValidationError(f"{number!r} is not a multiple of {step!r}")


def _resource(draft: Any, document: Any) -> Any:
    from referencing.jsonschema import specification_with

    return specification_with(draft.ID_OF(draft.META_SCHEMA)).create_resource(document)


def _declared(document: Any) -> Any:
    """Return the validator of the draft that a schema declares, or None if that draft is not known."""
    import jsonschema

    named = str(document.get("$schema", "")) if isinstance(document, dict) else ""
    short = named.rstrip("#").removesuffix("schema").partition("json-schema.org/")[2].rstrip("/")
    is_the_latest = not named or ("json-schema.org/" in named and not short)
    return getattr(jsonschema, _DRAFTS.get("draft/2020-12" if is_the_latest else short, ""), None)


@lru_cache(maxsize=1024)
def _draft(document: str) -> Any:
    """Return the validator for a schema's draft. One stored before `$schema` was read may fit only the latest."""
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
