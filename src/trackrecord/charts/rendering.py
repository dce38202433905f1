"""Charts as Vega can draw them, whatever names users have chosen."""

import json
import re
from typing import Any

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_INHERITED = frozenset(
    "constructor hasOwnProperty isPrototypeOf propertyIsEnumerable toLocaleString toString valueOf "  # noqa: SIM905
    "__proto__ __defineGetter__ __defineSetter__ __lookupGetter__ __lookupSetter__".split()
)
"""Vega keys plain JavaScript objects by the data, and every object seems to have these keys."""
_INVISIBLE = "\u200b"


def drawable(chart: Any) -> dict[str, Any]:
    """Return the chart's Vega-Lite specification, with each name in a form that is safe to draw."""
    import altair as alt

    with alt.data_transformers.enable("default", max_rows=None):
        return dict(_respelt(chart.to_dict()))


def svg(chart: Any) -> str:
    import vl_convert

    return vl_convert.vegalite_to_svg(json.dumps(drawable(chart)))


def png(chart: Any) -> bytes:
    import vl_convert

    return vl_convert.vegalite_to_png(json.dumps(drawable(chart)))


def _respelt(node: Any) -> Any:
    if isinstance(node, dict):
        return {key: _respelt(value) for key, value in node.items()}
    if isinstance(node, list):
        return [_respelt(item) for item in node]
    if not isinstance(node, str):
        return node
    if node in _INHERITED:
        return node + _INVISIBLE
    return _NOT_IN_XML.sub(lambda found: ascii(found[0])[1:-1], node)
