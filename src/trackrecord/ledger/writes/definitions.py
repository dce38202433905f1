"""Plans that add schemas, resolvers between schemas, and policies to the catalog."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from trackrecord.constrainer.policy import Policy
from trackrecord.documents import read_document
from trackrecord.errors import Conflict, Invalid, shown
from trackrecord.record import Name, Record, as_json
from trackrecord.signals.comparison import Bridge
from trackrecord.signals.schemas.json_schema import check_document
from trackrecord.signals.schemas.schema import Schema
from trackrecord.store.log.catalog import active_policy_row, bridge_row, policy_row, schema_row
from trackrecord.store.writing.transaction import Transaction
from trackrecord.tasks.choosing import task_for

SchemaSource = Mapping[str, Any] | str | Path | type[BaseModel]
_BOUNDS = {"max_error", "max_miss", "tolerance", "lower_is_better"}
"""The bounds, and what says which answers they count as errors."""


class _Named(Record):
    schema_id: Name


def read_schema(schema_id: str, source: SchemaSource) -> Schema:
    document: Any = source
    if isinstance(source, str | Path):
        document = read_document(source)
    elif isinstance(source, type) and issubclass(source, BaseModel):
        document = source.model_json_schema()
    if not isinstance(document := as_json(document, "schema"), dict):
        raise Invalid(f"schema {shown(document)} is not a mapping", "schema")
    check_document(document, f"schema {_Named.of(schema_id=schema_id).schema_id}")
    (schema := Schema(schema_id, document)).check_keywords()
    return schema


def read_policies(path: str | Path) -> list[Policy]:
    """Read a YAML or JSON file that holds one policy or a list of them."""
    document = read_document(path)
    entries = document if isinstance(document, list) else [document]
    if not all(isinstance(entry, dict) for entry in entries):
        raise Invalid(f"{path} must hold a policy's fields, such as min_sources: 3, or a list")
    try:
        return [Policy.of(**entry) for entry in entries]
    except Invalid as error:
        raise Invalid(f"{path}: {error}", error.field) from None


def add_schema(txn: Transaction, schema: Schema) -> None:
    known = txn.catalog.schemas.get(schema.id)
    if known is None:
        txn.add(schema_row(schema))
    elif known.document != schema.document:
        remedy = "a schema never changes, so add this one under a new id"
        raise Conflict(f"schema {schema.id} exists with other content; {remedy}", "schema")


def add_bridge(txn: Transaction, bridge: Bridge) -> None:
    if bridge.schemas[0] == bridge.schemas[1]:
        raise Invalid("within one schema, declare the rule under x-compare", "schemas")
    for schema_id, key in zip(bridge.schemas, bridge.keys, strict=True):
        facts = txn.catalog.schema(schema_id).facts
        if key not in facts:
            raise Invalid(f"{schema_id} has no fact {shown(key)}; it has {sorted(facts)}", "keys")
        facts[key].check_comparable(bridge.compare, key)
    same_keys = [
        b for b in txn.catalog.bridges if (b.schemas, b.keys) == (bridge.schemas, bridge.keys)
    ]
    if same_keys[-1:] != [bridge]:
        txn.add(bridge_row(len(txn.catalog.bridges) + 1, bridge))


def set_policy(txn: Transaction, policy: Policy) -> int:
    """Replace the policy of the same schema and domain, keeping any bound that the new one says nothing of."""
    scope = policy.schema_id, policy.domain
    if (replaced := txn.catalog.active_policies.get(scope)) is not None:
        held = txn.catalog.policies[replaced].stated
        policy = policy.but(
            **{name: held[name] for name in _BOUNDS & held.keys() - policy.stated.keys()}
        )
    if policy.schema_id:
        schema = txn.catalog.schema(policy.schema_id)
        if policy.for_schema(schema) != policy:
            fault = (
                f"costs and max_miss are about the classes of one fact, and {schema.id} has several"
            )
            raise Invalid(f"{fault}; bound its fields with per_field and max_error", "costs")
        if policy.default is not None:
            task_for(schema).read(policy.default, "default")
    if (number := txn.catalog.policy_number(policy)) is None:
        txn.add(policy_row(number := len(txn.catalog.policies), policy))
    if replaced != number:
        txn.add(active_policy_row(number))
    return number


def set_bound(txn: Transaction, max_error: float | None) -> None:
    """Set the store's error bound, and tighten any policy's that is looser. None lifts them all."""
    for policy in txn.catalog.stated_policies():
        is_general = policy.schema_id is policy.domain is None
        is_looser = "max_error" in policy.stated and (policy.max_error or 1) > (max_error or 0)
        if (is_general or is_looser) and policy.max_error != max_error:
            set_policy(txn, policy.but(max_error=max_error))
