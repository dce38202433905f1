"""What all tools share."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Annotated

from mcp.server.mcpserver import Context
from mcp.types import ToolAnnotations
from pydantic import SkipValidation, WithJsonSchema

from trackrecord.ledger.access import Access

READS = ToolAnnotations(read_only_hint=True, open_world_hint=False)
WRITES = ToolAnnotations(destructive_hint=False, idempotent_hint=True, open_world_hint=False)

Acting = Callable[[Context], AbstractContextManager[Access]]
"""Gives the caller's access, and turns the library's errors into a tool's."""


Answer = Annotated[
    str,
    SkipValidation,
    WithJsonSchema(
        {"description": "A text, number or boolean; or an object, if the case has a schema."}
    ),
]
"""Any value. Under any other type than `str`, the SDK would decode a text that happens to be JSON."""
