"""Who is calling. Only a token's hash is stored."""

import hashlib
import secrets
from functools import lru_cache
from typing import Literal

import polars as pl

from trackrecord.errors import NotFound, shown
from trackrecord.record import Name, Record, Time
from trackrecord.store.catalog import Catalog, entry
from trackrecord.store.staging import Transaction
from trackrecord.store.store import Workspace

Role = Literal["source", "measurer", "reviewer", "analyst", "admin"]


class Identity(Record):
    name: Name
    role: Role


class _Token(Identity):
    sha256: str
    created_at: Time
    revoked_at: Time | None = None


class Tokens:
    """`ledger.tokens`."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def create(self, name: str, role: Role = "source") -> str:
        """A new secret, which cannot be shown again. A source's name is the one it proposes under."""
        identity, secret = Identity.of(name=name, role=role), f"tr_{secrets.token_urlsafe(32)}"

        def plan(txn: Transaction) -> None:
            token = _Token(**dict(identity), sha256=_hash(secret), created_at=txn.now)
            txn.add(entry("token", _id(secret), token))

        self._workspace.writer.write(plan)
        return secret

    def list(self) -> pl.DataFrame:
        rows = [
            (key, t.name, t.role, t.created_at, t.revoked_at)
            for key, t in _tokens(self._workspace.catalog()).items()
        ]
        times = dict.fromkeys(("created_at", "revoked_at"), pl.Datetime("us", "UTC"))
        return pl.DataFrame(
            rows, dict.fromkeys(("id", "name", "role"), pl.String) | times, orient="row"
        )

    def revoke(self, id: str) -> None:
        """It stops working at once, in every process."""

        def plan(txn: Transaction) -> None:
            if (token := _tokens(txn.catalog).get(id)) is None:
                raise NotFound(
                    f"there is no token {shown(id)}; `tokens list` shows their ids", "id"
                )
            if token.revoked_at is None:
                txn.add(entry("token", id, token.model_copy(update={"revoked_at": txn.now})))

        self._workspace.writer.write(plan)

    def identify(self, secret: str) -> Identity | None:
        token = _tokens(self._workspace.catalog()).get(_id(secret))
        if (
            token is None
            or token.revoked_at
            or not secrets.compare_digest(token.sha256, _hash(secret))
        ):
            return None
        return Identity(name=token.name, role=token.role)


@lru_cache(maxsize=4)
def _tokens(catalog: Catalog) -> dict[str, _Token]:
    return {token.sha256[:12]: token for token in catalog.records("token", _Token)}


def _id(secret: str) -> str:
    return _hash(secret)[:12]


def _hash(secret: str) -> str:
    """A secret is 256 random bits, so a fast hash is enough."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
