"""Starts Streamlit with the arguments given, and meanwhile works out a large store's figures."""

import gc
import sys
import threading

from streamlit.web import cli


def _warm(store: str, may_write: bool) -> None:
    from trackrecord.dashboards.context import choices
    from trackrecord.dashboards.figures import figures_of
    from trackrecord.dashboards.menu import PAGES

    figures_of(store, may_write).warm(
        [choices, *(page.prepare for page in PAGES.values() if page.prepare)]
    )


if __name__ == "__main__":
    gc.set_threshold(100_000)  # Loading libraries makes many objects, and frees few.
    threading.Thread(target=_warm, args=(sys.argv[-3], sys.argv[-2] == "True"), daemon=True).start()
    cli.main(prog_name="streamlit")
