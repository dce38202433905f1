"""What all tools share."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from mcp.server.mcpserver import Context
from mcp.types import ToolAnnotations

from trackrecord.ledger.access import Access

READS = ToolAnnotations(read_only_hint=True, open_world_hint=False)
WRITES = ToolAnnotations(destructive_hint=False, idempotent_hint=True, open_world_hint=False)

Acting = Callable[[Context], AbstractContextManager[Access]]
"""Gives the caller's access, and turns the library's errors into a tool's."""
