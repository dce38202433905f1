"""Pages that stand alone: HTML with inline SVG, no script, and nothing to fetch."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import polars as pl

from trackrecord.charts.headers import Header, header
from trackrecord.charts.rendering import svg

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1d2330; background: white; max-width: 1040px;
       margin: 2rem auto; padding: 0 2rem }
p { overflow-wrap: anywhere } h2 { margin: 2.2rem 0 .3rem } svg { max-width: 100%; height: auto; overflow: visible }
table { border-collapse: collapse; font-size: 13px; margin: 1rem 0 }
th, td { padding: .25rem .6rem; border-bottom: 1px solid #dde1e8; text-align: left; vertical-align: top }
"""


def page(title: str, sections: Sequence[Sequence[Any]], lead: str = "") -> str:
    """Return an HTML page of sections, each a heading followed by sentences, frames and charts."""
    body = "".join(
        f"<h2>{escape(heading)}</h2>{''.join(map(_part, parts))}" for heading, *parts in sections
    )
    policy = "default-src 'none'; style-src 'unsafe-inline'"
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{escape(title)}</title>'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        f"<style>{_STYLE}</style><h1>{escape(title)}</h1>{_part(lead)}{body}</html>"
    )


def agreement_page(report: Mapping[str, Any], texts: Mapping[str, str]) -> str:
    """Return an agreement report as an HTML page. A case is shown by its text where `texts` has its id."""
    gate = "passes" if report["passed"] else "fails"
    summary = (
        f"On {report['cases']:,} cases, agreement is {report['agreement']:.3f}, which {gate} the gate of "
        f"{report['threshold']:g}. Neighbour overlap is {report['neighbour_overlap']:.3f}."
    )
    moved = [
        {
            name.removesuffix("_id"): texts.get(v, v)[:240] if isinstance(v, str) else v
            for name, v in m.items()
        }
        for m in report["moved"]
    ]
    return page(
        f"{report['current']} against {report['candidate']}",
        [
            ("Do they group cases alike?", summary, report["finding"]),
            (
                "Different, or worse?",
                "Low and high bound the candidate's lead, at 95%.",
                pl.DataFrame(list(report["usefulness"])),
            ),
            ("By domain", pl.DataFrame(list(report["domains"]))),
            ("The cases that moved most", pl.DataFrame(moved)),
            (
                "What would it do to decisions?",
                *_flips(report["precedents"], texts),
                report["verdict"],
            ),
        ],
    )


def _flips(change: Mapping[str, Any] | None, texts: Mapping[str, str]) -> list[Any]:
    if change is None:
        return []
    counts = f"The candidate mends {len(change['mended']):,} precedents and spoils {len(change['spoilt']):,}."
    rows = [
        {"precedent": way, "case": texts.get(case_id, case_id)[:240]}
        for way in ("mended", "spoilt")
        for case_id in change[way][:10]
    ]
    return [counts, pl.DataFrame(rows)]


def _part(part: Any) -> str:
    if isinstance(part, str):
        return f"<p>{escape(part)}</p>"
    if isinstance(part, pl.DataFrame):
        headers = list(map(header, part.columns))
        head = "".join(
            f'<th title="{escape(own.help or "")}">{escape(own.words)}' for own in headers
        )
        rows = "".join(f"<tr>{''.join(map(_cell, row, headers))}" for row in part.iter_rows())
        return f"<table><tr>{head}{rows}</table>" if len(part) else "<p>None.</p>"
    return f"<div>{svg(part)}</div>"


def _cell(value: Any, of: Header) -> str:
    if isinstance(value, float) and of.is_share:
        return f"<td>{value:.1%}"
    if isinstance(value, float):
        return f"<td>{value:.2g}" if 0 < abs(value) < 0.005 else f"<td>{value:.3f}"
    return "<td>" + ("" if value is None else escape(str(value)))
