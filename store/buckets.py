"""Checks that an S3 server can hold a store, before one is made there."""

import logging
import secrets
from contextlib import suppress
from typing import Any

from trackrecord.errors import StoreError
from trackrecord.store.database import Database

logger = logging.getLogger("trackrecord")


def check_conditional_writes(database: Database) -> None:
    """They are all that keeps two writers apart, and some servers accept the condition and ignore it."""
    if database.is_local:
        return
    from obstore.exceptions import AlreadyExistsError, BaseError, NotSupportedError
    from obstore.store import S3Store

    options: dict[str, Any] = {
        name.lower().removeprefix("aws_"): value for name, value in database.options.items()
    }
    client: Any = {"allow_http": options.pop("allow_http")} if "allow_http" in options else None
    name = f"probe-{secrets.token_hex(8)}"
    try:
        bucket = S3Store.from_url(
            database.address, client_options=client, retry_config={"max_retries": 1}, **options
        )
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
