"""Callers' tokens. Only a token's hash is stored."""

from functools import lru_cache
from typing import Literal

from pydantic import Field

from trackrecord.record import Name, Record, Time, fingerprint
from trackrecord.store.log.catalog import Catalog, entry
from trackrecord.store.log.rows import Row

Role = Literal["source", "app", "measurer", "reviewer", "analyst", "admin"]
ID_LENGTH = 12
"""A token's id is the start of its hash."""


class Identity(Record):
    name: Name
    role: Role
    sources: tuple[Name, ...] | None = Field(None, min_length=1, max_length=1000)
    """For an `app`, the only ones that it may answer for."""


class StoredToken(Identity):
    sha256: str
    created_at: Time
    revoked_at: Time | None = None


def token_row(token: StoredToken) -> Row:
    """Return a token's row, which replaces any earlier one of the same token."""
    return entry("token", token.sha256[:ID_LENGTH], token)


@lru_cache(maxsize=4)
def stored_tokens(catalog: Catalog) -> dict[str, StoredToken]:
    """Return the tokens by their ids."""
    return {token.sha256[:ID_LENGTH]: token for token in catalog.records("token", StoredToken)}


def store_identity(catalog: Catalog) -> str:
    """Return a mark that only the store and its backups have. It comes from its first token, which is random."""
    return fingerprint("store", next(iter(stored_tokens(catalog).values())).sha256)
