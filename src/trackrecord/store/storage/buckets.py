"""Reaches a store's plain files, and checks that an S3 server can hold a store."""

import logging
import secrets
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from trackrecord.errors import StoreError
from trackrecord.store.storage.database import Database

if TYPE_CHECKING:
    from obstore.store import ObjectStore

logger = logging.getLogger("trackrecord")


def files_of(database: Database) -> "ObjectStore":
    """Return the store's folder or bucket, for the files that are not tables."""
    from obstore.store import LocalStore, S3Store

    if database.is_local:
        return LocalStore(database.folder)
    options: dict[str, Any] = {
        name.lower().removeprefix("aws_"): value for name, value in database.options.items()
    }
    client: Any = {"allow_http": options.pop("allow_http")} if "allow_http" in options else None
    return S3Store.from_url(
        database.address, client_options=client, retry_config={"max_retries": 1}, **options
    )


def check_conditional_writes(database: Database) -> None:
    """Raise `StoreError` if an S3 server ignores conditional writes, as some do: they alone keep writers apart."""
    if database.is_local:
        return
    from obstore.exceptions import AlreadyExistsError, BaseError, NotSupportedError

    name = f"probe-{secrets.token_hex(8)}"
    try:
        bucket = files_of(database)
        bucket.put(name, b"first", mode="create")
        try:
            bucket.put(name, b"second", mode="create")
        finally:
            with suppress(BaseError):
                bucket.delete(name)
    except AlreadyExistsError:
        return
    except NotSupportedError:
        pass
    except (BaseError, OSError, ValueError) as error:  # Lance knows more ways to get credentials.
        logger.warning(
            "could not check that %s enforces conditional writes: %s",
            database.address,
            str(error).splitlines()[0],
        )
        return
    raise StoreError(
        f"the server of {database.address} ignores conditional writes (If-None-Match), so two writers "
        "would overwrite each other's commits; upgrade it, or use a folder. No store was made"
    )
