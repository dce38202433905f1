"""Checks JSON Schemas, and facts against them, each by the draft that its `$schema` names."""

from functools import lru_cache
from json import loads
from typing import Any

from trackrecord.errors import Invalid, shown
from trackrecord.outside import outside_the_lock
from trackrecord.record import Facts, to_json
from trackrecord.signals.patterns import TooSlow, in_linear_time, is_a_pattern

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


def violation(document: dict[str, Any], facts: Facts) -> tuple[str, str] | None:
    """The path and description of the worst way in which facts break a JSON Schema."""
    texts = to_json(document), to_json(facts)
    return outside_the_lock(texts, lambda: _violation(*texts))


@lru_cache(maxsize=1024)
def _violation(document: str, facts: str) -> tuple[str, str] | None:
    from jsonschema.exceptions import best_match
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    formats = _declared({}).FORMAT_CHECKER
    validator = _draft(document)(loads(document), registry=Registry(), format_checker=formats)
    try:
        with in_linear_time():
            error = best_match(validator.iter_errors(loads(facts)))
    except TooSlow as slow:
        return "", str(slow)
    except RecursionError:
        return "", "the schema refers to itself without end"
    except Unresolvable as unknown:
        return "", f"the schema refers to {shown(unknown.ref)}, which it does not hold"
    if error is None:
        return None
    path = ".".join(map(str, error.absolute_path))
    return path, f"{path}: {error.message[:300]}" if path else error.message[:300]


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
