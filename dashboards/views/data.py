"""From dropped files to a running bound."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import polars as pl
import streamlit as st

from trackrecord.constrainer.explanation import as_text
from trackrecord.constrainer.policy import Policy
from trackrecord.dashboards import bound, importing, tables, uploads, widgets
from trackrecord.dashboards.context import Context
from trackrecord.errors import Invalid, several
from trackrecord.learning.loop.wording import headline
from trackrecord.reports.reports import Reports

_MOST_DAYS = 3650.0


class _Run(NamedTuple):
    """The last time that someone decided the pending cases here."""

    decided: pl.DataFrame
    at: datetime
    version: int
    max_error: float | None
    erasures: int


def prepare(reports: Reports) -> object:
    is_fitted = reports.calibration and reports.calibration.schemas
    return reports.status, is_fitted and reports.certify(bound.default_bound(reports))


def draw(context: Context) -> None:
    with st.container():
        if not context.sources:
            widgets.finding(
                "This store has no signals yet. Give it a table of what your models answered."
            )
            st.code(
                "case_id,source,answer,confidence,truth\nticket-1,llm,refund,0.95,refund",
                language=None,
            )
            st.markdown("Or see it filled, with `trackrecord demo`.")
        elif step := context.records.next_step:
            widgets.finding(
                f"The store has the answers of {several(len(context.sources), 'source')}. Next: {step}."
            )
        else:
            widgets.finding(f"It is set up. {headline(context.reports.status)}")
            widgets.link("Overview", "See how it is doing")
    if not context.may_write("import, calibrate and decide"):
        return
    with st.container():
        st.subheader("1. Import", anchor=False)
        importing.draw(context)
    for step_of in (_learning, _bounding, _policies) if context.sources else ():
        with st.container():
            step_of(context)


def _act(context: Context, doing: str, work: Callable[[], str]) -> Callable[[], None]:
    """Return a button's callback. `work` returns what to tell."""

    def run() -> None:
        with widgets.acting(), st.spinner(doing):
            context.check_token()
            widgets.later(work())
            st.session_state["waits"] = True

    return run


def _learning(context: Context) -> None:
    def calibrate() -> str:
        if (chosen := st.session_state[key]) != days:
            ledger.set_policy(_general_policy(context).but(horizon=timedelta(days=chosen)))
        return f"Fitted calibration {ledger.calibrate().number}."

    def switch_precedents() -> str:
        (ledger.precedents.off if are_on else ledger.precedents.on)()
        if context.records.has_outcomes:
            ledger.calibrate()
        return f"Precedents are {'off' if are_on else 'on'}."

    ledger, are_on = context.ledger, context.ledger.precedents.enabled
    st.subheader("2. Learn from the outcomes", anchor=False)
    with st.container():
        if active := context.records.calibration:
            said = f"Calibration {active.number} is in force. It learnt from {several(active.cases, 'outcome')}."
            widgets.lines([said])
            widgets.notes(map(uploads.without_flags, active.notes))
        else:
            widgets.lines(
                [
                    "There is no calibration yet. Under a bound, one is fitted as soon as 30 cases have outcomes."
                ]
            )
        if not context.records.has_outcomes:
            widgets.link("Review", "Label some cases")
    days, row = (
        _general_policy(context).horizon / timedelta(days=1),
        st.container(horizontal=True, vertical_alignment="bottom"),
    )
    row.number_input(
        "Days that outcomes take",
        0.0,
        max(days, _MOST_DAYS),
        value=days,
        step=1.0,
        format="%g",
        key=(key := f"horizon-{days}"),
        width=220,
        help="A dated case that is older, and has no outcome, counts as an error under a bound.",
    )
    row.button("Calibrate", on_click=_act(context, "Calibrating", calibrate))
    row.button(
        f"Turn precedents {'off' if are_on else 'on'}",
        on_click=_act(context, "Embedding and calibrating", switch_precedents),
    )
    st.caption(
        f"Precedents are {'on' if are_on else 'off'}. With them, the truths of similar past cases answer too."
    )


def _general_policy(context: Context) -> Policy:
    policies = context.ledger.policies.values()
    return next(own for own in policies if own.schema_id is own.domain is None)


def _bounding(context: Context) -> None:
    def decide(max_error: float | None) -> str:
        decided = context.ledger.decide(max_error=max_error)
        now = context.figures.at(version := context.ledger.version, ())
        run = _Run(decided, datetime.now(UTC), version, now.max_error, context.figures.erasures)
        context.figures.kept["run"] = run
        return f"Decided {several(len(decided), 'case')}. {headline(now.status)}"

    def lift() -> str:
        context.ledger.set_bound(None)
        return "No error bound is in force."

    st.subheader("3. Set a bound, and decide", anchor=False)
    held, chosen = context.records.max_error, bound.slider(context.reports)
    row = st.container(horizontal=True)
    if chosen != held:
        setting = _act(context, "Deciding", lambda: decide(chosen))
        row.button(
            f"Set a bound of {chosen * 100:g}%, and decide", type="primary", on_click=setting
        )
    label = "Decide the pending cases" + (
        " with no bound" if held is None else f" under {held * 100:g}%"
    )
    row.button(label, on_click=_act(context, "Deciding", lambda: decide(None)))
    if held:
        row.button("Lift the bound", on_click=_act(context, "Lifting the bound", lift))
    st.caption(
        "A bound stays until it is lifted. Under one, the store audits and refits by itself."
    )
    if (run := context.figures.kept.get("run")) and run.erasures == context.figures.erasures:
        _last_run(context, run)


def _last_run(context: Context, run: _Run) -> None:
    under = f"under a bound of {run.max_error * 100:g}%" if run.max_error else "with no bound"
    counts = run.decided["action"].value_counts(sort=True).rows()
    each = ", ".join(f"{count:,} {action or 'undecided'}" for action, count in counts)
    widgets.lines(
        [f"The run of {run.at:%Y-%m-%d %H:%M} UTC, {under}: {each or 'no case was pending'}."]
    )
    if run.max_error != context.records.max_error:
        widgets.notes(["the bound has changed since that run; decide again for decisions under it"])
    elif run.version < context.version:
        st.caption(f"That was at version {run.version:,}, and the store has changed since.")
    if len(run.decided):
        tables.table(run.decided, f"decisions-{run.version}")


def _in_words(policy: Policy) -> str:
    return "; ".join(f"{name} is {as_text(own)}" for name, own in policy.stated.items())


def _policies(context: Context) -> None:
    def put_in_force() -> str:
        if not (text := st.session_state["policy"].strip()):
            raise Invalid("Write a policy first")
        with TemporaryDirectory() as folder:
            (file := Path(folder, "the policy.yaml")).write_text(text, "utf-8")
            try:
                numbers = context.ledger.set_policy(file)
            except Invalid as error:
                raise Invalid(str(error).replace(str(file), "The policy")) from None
        return f"Put policy {', '.join(map(str, numbers))} in force."

    st.subheader("Policies", anchor=False)
    widgets.lines(
        f"Policy {number}: {_in_words(own) or 'the defaults'}"
        for number, own in context.ledger.policies.items()
    )
    with st.form("policies", width=640):
        example = "domain: billing\nmax_error: 0.01"
        st.text_area(
            "A policy for a domain or a schema, in YAML", placeholder=example, key="policy"
        )
        st.form_submit_button("Put it in force", on_click=_act(context, "Checking", put_in_force))
