"""Who is calling. Only a token's hash is stored."""

import hashlib
import secrets
from collections.abc import Sequence

import polars as pl

from trackrecord.arguments import checked
from trackrecord.errors import Invalid, NotFound, shown
from trackrecord.store.records.tokens import (
    ID_LENGTH,
    Identity,
    Role,
    StoredToken,
    stored_tokens,
    token_row,
)
from trackrecord.store.writing.transaction import Transaction
from trackrecord.store.writing.writer import Writer


@checked()
class Tokens:
    """Creates, lists and revokes the tokens of HTTP and MCP callers. Get it as `ledger.tokens`."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer

    def create(
        self, name: str, role: Role = "source", *, sources: Sequence[str] | None = None
    ) -> str:
        """Return a new token's secret, which cannot be shown again. A source's name is the one it proposes under.

        `sources` limits an `app` to answering for those.
        """
        identity = Identity.of(name=name, role=role, sources=sources)
        if sources and role != "app":
            raise Invalid(f"only the role app can be limited to sources, not {role}", "sources")
        secret = f"tr_{secrets.token_urlsafe(32)}"

        def plan(txn: Transaction) -> None:
            token = StoredToken(**dict(identity), sha256=_hash(secret), created_at=txn.now)
            txn.add(token_row(token))

        self._writer.write(plan)
        return secret

    def list(self) -> pl.DataFrame:
        rows = [
            (key, t.name, t.role, t.created_at, t.revoked_at, t.sources and ", ".join(t.sources))
            for key, t in stored_tokens(self._writer.log.head().catalog).items()
        ]
        times = dict.fromkeys(("created_at", "revoked_at"), pl.Datetime("us", "UTC"))
        return pl.DataFrame(
            rows,
            dict.fromkeys(("id", "name", "role"), pl.String) | times | {"sources": pl.String},
            orient="row",
        )

    def revoke(self, id: str) -> None:
        """Revoke a token by its id. It stops working at once, in every process."""

        def plan(txn: Transaction) -> None:
            if (token := stored_tokens(txn.catalog).get(id)) is None:
                raise NotFound(
                    f"there is no token {shown(id)}; `tokens list` shows their ids", "id"
                )
            if token.revoked_at is None:
                txn.add(token_row(token.model_copy(update={"revoked_at": txn.now})))

        self._writer.write(plan)

    def identify(self, secret: str) -> Identity | None:
        token = stored_tokens(self._writer.log.head().catalog).get(_id(secret))
        if (
            token is None
            or token.revoked_at
            or not secrets.compare_digest(token.sha256, _hash(secret))
        ):
            return None
        return Identity(name=token.name, role=token.role, sources=token.sources)


def _id(secret: str) -> str:
    return _hash(secret)[:ID_LENGTH]


def _hash(secret: str) -> str:
    """Hash a secret. It is 256 random bits, so a fast hash is enough."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
