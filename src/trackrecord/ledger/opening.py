"""Opens a ledger as the environment says, for the commands and the dashboard."""

import os
import pkgutil
import sys
from pathlib import Path
from typing import Any

from trackrecord.errors import Invalid
from trackrecord.ledger.ledger import Ledger


def open_ledger(store: str | Path, **options: Any) -> Ledger:
    """Open a ledger, with further arguments from the mapping that `TRACKRECORD_SETUP` names as `module:name`."""
    return Ledger(store, **setup() | options)


def setup() -> dict[str, Any]:
    options = dict(plug_in(name)) if (name := os.environ.get("TRACKRECORD_SETUP")) else {}
    if embedder := os.environ.get("TRACKRECORD_EMBEDDER"):
        options["embedder"] = None if embedder == "none" else embedder
    if webhook := os.environ.get("TRACKRECORD_WEBHOOK"):
        options["webhook"] = webhook
    return options


def plug_in(name: str) -> Any:
    """The object at `module:name`, where the module may be in the working folder."""
    if "" not in sys.path:
        sys.path.append("")
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise Invalid(f"cannot load {name!r} as module:name: {error}") from None
