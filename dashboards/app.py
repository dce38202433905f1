"""The script that Streamlit runs, with the store, whether writing is allowed and whether a token is needed."""

import sys
from dataclasses import replace

import streamlit as st

from trackrecord.constrainer.explanation import sentence
from trackrecord.dashboards import address, context, visitor, widgets
from trackrecord.dashboards.context import Context
from trackrecord.dashboards.figures import Figures, Prepare, figures_of
from trackrecord.dashboards.menu import GROUPS, PAGES, Page
from trackrecord.dashboards.watching import watch
from trackrecord.errors import TrackrecordError


def main() -> None:
    st.set_page_config("trackrecord", layout="wide")
    links = {
        name: st.Page(lambda: None, title=name, url_path=name.lower(), default=name == "Overview")
        for name in PAGES
    }
    (chosen := st.navigation(list(links.values()), position="hidden")).run()
    # Drawn outside the page's own function, the filters are the same widgets on every page.
    st.session_state["page"], st.session_state["links"] = chosen.title, links
    widgets.style()
    allows_writes, needs_token = (argument == "True" for argument in sys.argv[2:])
    try:
        figures = figures_of(sys.argv[1], allows_writes)
        if not needs_token or visitor.log_in(figures.ledger.tokens):
            st.header(PAGES[chosen.title].question, anchor=False)
            _visit(PAGES[chosen.title], figures, allows_writes)
    except TrackrecordError as error:
        widgets.problem(sentence(str(error)))


def _visit(page: Page, figures: Figures, allows_writes: bool) -> None:
    with st.sidebar.container(key="menu", gap=None):
        for group, names in GROUPS.items():
            st.html(f'<p class="group">{group}</p>')
            for name in names:
                widgets.link(name)
    head, erasures = figures.ledger.version, figures.erasures
    pinned = context.chosen_version(head)
    version, is_pinned = head if pinned is None else pinned, pinned is not None
    # After an import or a draw of their own, a visitor waits for figures that show it.
    may_lag = not (st.session_state.pop("waits", False) or is_pinned) and figures.is_large()
    known = figures.newest(context.choices, (), version, may_lag)
    with st.sidebar:
        filters = context.sidebar(known.reports.choices, pinned)
        mode = "Writing is allowed" if allows_writes and not is_pinned else "Read-only"
        st.caption(f"Version {version:,} of {head:,}. {mode}.")
        if who := visitor.identity():
            st.text(f"Logged in as {who.name}, {who.role}.")
        watch(
            "store",
            lambda: (
                figures.erasures != erasures or (not is_pinned and figures.ledger.version != head)
            ),
        )
    chosen, filters = tuple(filters.items()), filters if page.is_filtered else {}
    reports, choices = figures.at(version, tuple(filters.items())), known.reports.choices
    _draw(
        page,
        Context(figures, reports, filters, choices, version, is_pinned, allows_writes, chosen),
        may_lag,
    )


def _draw(page: Page, visit: Context, may_lag: bool) -> None:
    with (above := st.container()):
        widgets.tell(visit.figures.erasures)
    if page.needs_signals and not visit.sources:
        st.switch_page(st.session_state["links"]["Data"], query_params=address.lasting())
    if visit.filters and (mismatch := visit.records.mismatch):
        widgets.finding(sentence(mismatch))
        return
    with above:
        visit = _with_figures(page.prepare, visit, may_lag) if page.prepare else visit
    page.draw(visit)


def _with_figures(prepare: Prepare, visit: Context, may_lag: bool) -> Context:
    figures = visit.figures
    with st.spinner("Working out the figures"):
        ready = figures.newest(prepare, visit.key, visit.version, may_lag)
    if ready.version < visit.version:
        lag = f"The figures are of version {ready.version:,}; those of {visit.version:,} are on their way."
        st.html(f'<p class="lag">{lag}</p>')
        with st.sidebar:
            watch("figures", lambda: not figures.is_working_on(prepare, visit.key))
    return replace(visit, reports=ready.reports)


if __name__ == "__main__":
    main()
