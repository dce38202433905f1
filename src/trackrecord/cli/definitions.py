"""`trackrecord schema` and `trackrecord policy`."""

from pathlib import Path

import typer

from trackrecord.cli import options as o
from trackrecord.cli.output import tell

schema = typer.Typer(help="Add and list the JSON Schemas of typed answers.")
policy = typer.Typer(help="Set and list the rules for accepting a decision.")


@schema.command("add")
def add_schema(
    schema_id: str, file: Path, store: o.Store = o.DEFAULT_STORE, as_json: o.Json = False
) -> None:
    """Register the JSON Schema in a JSON or YAML file. It never changes."""
    with o.opened(store, create=True) as ledger:
        ledger.add_schema(schema_id, file)
    tell({"schema_id": schema_id}, as_json, f"Schema {schema_id} is registered.")


@schema.command("list")
def list_schemas(store: o.Store = o.DEFAULT_STORE, as_json: o.Json = False) -> None:
    """Every schema, with its facts."""
    with o.opened(store) as ledger:
        schemas = ledger.schemas
    lines = (f"{name}: {', '.join(document['properties'])}" for name, document in schemas.items())
    tell(schemas, as_json, "\n".join(lines))


@policy.command("set")
def set_policy(file: Path, store: o.Store = o.DEFAULT_STORE, as_json: o.Json = False) -> None:
    """Put the policies of a YAML or JSON file in force."""
    with o.opened(store, create=True) as ledger:
        numbers = ledger.set_policy(file)
    tell(numbers, as_json, f"In force: policy {', '.join(map(str, numbers))}.")


@policy.command()
def lift(store: o.Store = o.DEFAULT_STORE, as_json: o.Json = False) -> None:
    """Lift every error bound. `decide --max-error` sets one."""
    with o.opened(store) as ledger:
        ledger.set_bound(None)
    tell(
        {"max_error": None},
        as_json,
        "Every error bound is lifted, also those of single domains and schemas.",
    )


@policy.command("list")
def list_policies(store: o.Store = o.DEFAULT_STORE, as_json: o.Json = False) -> None:
    """The policies in force."""
    with o.opened(store) as ledger:
        policies = ledger.policies
    lines = (
        f"{number}: {each.model_dump_json(exclude_unset=True) if number else 'the default'}"
        for number, each in policies.items()
    )
    tell(
        [{"number": number, **dict(each)} for number, each in policies.items()],
        as_json,
        "\n".join(lines),
    )
