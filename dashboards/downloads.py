"""Buttons that make their file only when they are pressed."""

import threading
from collections.abc import Callable
from itertools import count

import streamlit as st
from streamlit.runtime import get_instance

_KEPT_SECONDS = 120
_numbers = count()


def download(label: str, make: Callable[[], str], name: str, mime: str, **look: object) -> None:
    def made() -> bytes:
        _hold(data := make().encode(), name, mime)
        return data

    st.download_button(label, made, name, mime, key=f"download-{name}", on_click="ignore", **look)  # type: ignore[arg-type]


def _hold(data: bytes, name: str, mime: str) -> None:
    """Keep a file until the browser has fetched it.

    Streamlit deletes one that no page refers to as soon as any two pages have been drawn, which on a
    busy server is sooner. It knows files by their content, so this refers to the very one.
    """
    files, place = get_instance().media_file_mgr, f"download-{next(_numbers)}"
    files.add(data, mime, place, name, is_for_static_download=True)
    release = threading.Timer(_KEPT_SECONDS, files.add, (b"", mime, place))
    release.daemon = True
    release.start()
