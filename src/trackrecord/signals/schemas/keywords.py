"""Finds what a schema declares of each fact, also behind `$ref`, `allOf` and an optional's `anyOf`."""

from collections import ChainMap
from contextlib import suppress
from typing import Any

from trackrecord.errors import Invalid, shown

Node = dict[str, Any]
_OURS = "x-canonical", "x-compare"


def declared(document: Node, fact: str) -> Node:
    """Return the keywords that hold for a fact. A list has the canonical form of its items."""
    own, items = _nodes_of(document, fact)
    forms = [{"x-canonical": node["x-canonical"]} for node in items if "x-canonical" in node]
    keywords = dict(ChainMap(*own, *forms))
    if isinstance(kinds := keywords.get("type"), list) and len(rest := {*kinds} - {"null"}) == 1:
        keywords["type"] = rest.pop()
    return keywords


def check_all_apply(document: Node, name: str) -> None:
    """Refuse a form or a rule that stands where it would be ignored."""
    facts = document["properties"]
    waiting = [{key: part for key, part in document.items() if key != "properties"}]
    for own, items in (_nodes_of(document, fact) for fact in facts):
        read = {id(node) for node in (*own, *items)}
        inside = (part for node in (*own, *items) for part in _parts(document, node))
        waiting += [part for part in inside if id(part) not in read]
        waiting += [{"x-compare": node["x-compare"]} for node in items if "x-compare" in node]
    seen = {id(node) for node in waiting}
    for node in waiting:
        if keyword := next((keyword for keyword in _OURS if keyword in node), None):
            raise Invalid(
                f"{name} has {keyword} {shown(node[keyword])} where it cannot apply: inside a fact, on "
                "one of several types, or under a condition; put it on a fact under properties",
                "schema",
            )
        waiting += [part for part in _parts(document, node) if id(part) not in seen]
        seen.update(map(id, waiting))


def _nodes_of(document: Node, fact: str) -> tuple[list[Node], list[Node]]:
    """Return the nodes that describe a fact's whole value, and those that describe each of its items."""
    own = _applying(document, [document["properties"].get(fact)])
    return own, _applying(document, [node.get("items") for node in own])


def _applying(document: Node, start: list[Any]) -> list[Node]:
    """Return the nodes that hold for every value but null, the nearest first."""
    found: dict[int, Node] = {}
    for node in start:
        if isinstance(node, dict) and id(node) not in found:
            found[id(node)] = node
            start += [_target(document, node), *node.get("allOf", ())]
            for choice in node.get("anyOf", ()), node.get("oneOf", ()):
                branches = [
                    b for b in choice if not (isinstance(b, dict) and b.get("type") == "null")
                ]
                start += branches if len(branches) == 1 else []
    return list(found.values())


def _parts(document: Node, node: Node) -> list[Node]:
    """Return the schemas inside a node, and the one that it refers to."""
    from referencing.jsonschema import DRAFT7, DRAFT202012

    used = {key: part for key, part in node.items() if key not in ("$defs", "definitions")}
    inside = (part for draft in (DRAFT202012, DRAFT7) for part in draft.subresources_of(used))
    return [part for part in (*inside, _target(document, node)) if isinstance(part, dict)]


def _target(document: Node, node: Node) -> Any:
    if not isinstance(reference := node.get("$ref", node.get("$dynamicRef")), str):
        return None
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    resolver = Registry().resolver_with_root(DRAFT202012.create_resource(document))
    with suppress(Unresolvable):
        return resolver.lookup(reference).contents
    return None
