"""Closes the local stores that a process has written to as it exits, so that LanceDB has all their records."""

import concurrent.futures.thread  # noqa: F401
import logging
import os
import threading
from contextlib import suppress

from trackrecord.errors import NotFound, StoreError
from trackrecord.store.log.log import Log
from trackrecord.store.storage.database import Database

logger = logging.getLogger("trackrecord")

written_to: set[str] = set()
"""The stores' folders. Holding their logs instead would keep every ledger alive."""


def close_all() -> None:
    while written_to:
        try:
            with suppress(NotFound):
                Log(Database(written_to.pop()), create=False).close()
        except StoreError as error:
            logger.warning("nothing was moved from the store's tail to LanceDB: %s", error)


# At exit, Python shuts its thread pools down before it waits for threads, and Lance needs them.
# These hooks run last to first, and the pools' was registered by the import above.
threading._register_atexit(close_all)  # type: ignore[attr-defined]  # noqa: SLF001
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=written_to.clear)
