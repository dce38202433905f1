"""`Consensus`: asks sources about a case as its plan says, within a budget."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from trackrecord.constrainer.constrainer import unstored
from trackrecord.constrainer.decision import Decision
from trackrecord.constrainer.routing import EXPLORE, Means, price_of
from trackrecord.errors import Invalid, Rejected, StoreError, shown
from trackrecord.ledger.ledger import Ledger
from trackrecord.ledger.live.breaker import Breaker
from trackrecord.ledger.live.proposers import FunctionProposer, NoAnswer, Proposer, Request
from trackrecord.ledger.live.subscribers import Subscription
from trackrecord.ledger.writes.proposing import Sender
from trackrecord.memory.briefings.briefing import Briefing, Strategy
from trackrecord.record import Probability, Record
from trackrecord.signals.evidence import Evidence
from trackrecord.signals.proposal import Proposal, as_offer
from trackrecord.signals.signal import PLAIN, Signal
from trackrecord.store.records.routes import state_prices

logger = logging.getLogger("trackrecord")
_A_SOURCE = Sender(is_source=True)
_EARLY_AT = 0.9
"""A calibrated decision this sure does not wait for the rest of its wave."""


@dataclass(frozen=True)
class Source:
    """A proposer, or a plain function, under a name. With a `strategy` it is sent a briefing.

    Without a `cost`, it costs what its answers have cost, or 1 where no source's have said.
    """

    name: str
    proposer: Proposer | Callable[[Request], Any]
    cost: float | None = None
    timeout: float = 30.0
    strategy: Strategy | str | None = None


@dataclass(frozen=True)
class Budget:
    """The most to spend on one case. A source that is still running when the time is up may answer late."""

    calls: float = math.inf
    cost: float = math.inf
    seconds: float = 60.0


class Waves(Record):
    """How sources are asked. Whom each wave asks is up to the calibration's plan."""

    explore: Probability = EXPLORE
    """The share of cases that ask every source, so that plans stay tested."""


@dataclass
class _Inquiry:
    """The state of one case while its sources are asked."""

    request: Request
    budget: Budget
    deadline: float
    tried: set[str] = field(default_factory=set)
    asked: int = 0
    spent: float = 0.0
    running: set["asyncio.Task[bool]"] = field(default_factory=set)

    @property
    def time_left(self) -> float:
        return self.deadline - asyncio.get_running_loop().time()

    def pays(self, cost: float) -> bool:
        within = self.asked < self.budget.calls and self.spent + cost <= self.budget.cost
        if affordable := within and self.time_left > 0:
            self.asked, self.spent = self.asked + 1, self.spent + cost
        return affordable


class Consensus:
    """Asks sources about a case and decides it. Use it in `async with`, which waits for late signals on leaving.

    `cooldown` and `store_timeout` are the circuit breaker's, in seconds.
    """

    def __init__(
        self,
        ledger: Ledger,
        sources: Sequence[Source] = (),
        *,
        waves: Waves | None = None,
        budget: Budget | None = None,
        cooldown: float = 5.0,
        store_timeout: float = 30.0,
    ) -> None:
        self._ledger, self._cases = ledger, ledger.cases
        for source in sources:
            if not isinstance(source, Source):
                raise Invalid(f"{shown(source)} is not a Source(name, proposer)", "sources")
            ledger.loop(source.name, source.strategy or "nearest")  # Refuses an unknown strategy.
        self._sources = {source.name: source for source in sources}
        if len(self._sources) < len(sources):
            raise Invalid("two sources have one name", "sources")
        self._proposers: dict[str, Proposer] = {
            s.name: s.proposer if hasattr(s.proposer, "propose") else FunctionProposer(s.proposer)
            for s in sources
        }
        self._budget = budget = budget or Budget()
        self._means = Means.of(
            among=tuple(self._sources),
            max_calls=None if budget.calls == math.inf else int(budget.calls),
            max_cost=None if budget.cost == math.inf else budget.cost,
            explore=(waves or Waves()).explore,
        )
        self._has_stated_prices = False
        self.breaker = Breaker(cooldown, store_timeout)
        self._catalog = self._cases.writer.view().catalog
        self._subscriptions: list[Subscription] = []
        self._late: set[asyncio.Task[Any]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        while self._late:
            await asyncio.wait(self._late)
        for subscription in self._subscriptions:
            subscription.cancel()

    def subscribe(
        self,
        handler: Callable[[Signal], Awaitable[object]],
        *,
        source: str | None = None,
        schema: str | None = None,
        case_id: str | None = None,
    ) -> Subscription:
        """Have the signals that pass through this object, once stored, handed to a coroutine."""
        wanted = {"source": source, "schema_id": schema, "case_id": case_id}
        self._subscriptions.append(Subscription(handler, {k: v for k, v in wanted.items() if v}))
        return self._subscriptions[-1]

    async def publish(
        self, case_id: str, source: str, answer: Any, confidence: float | None = None, **fields: Any
    ) -> Signal:
        """Propose an answer as `Case.propose` does. If the case was decided, a new decision supersedes the last."""
        case = self._ledger.case(case_id)
        signal = await self._store(partial(case.propose, source, answer, confidence, **fields))
        if await self.breaker.call(lambda: self._ledger.case(case_id).decisions):
            await self._conclude(case_id)
        return signal

    async def decide(self, case_id: str, text: str | None = None, **details: Any) -> Decision:
        """Ask the sources and decide, as `decide_all` does, for a case with one subject or none."""
        if not isinstance(details.get("subject") or "", str):
            raise Invalid("for several subjects, call decide_all", "subject")
        return (await self.decide_all(case_id, text, **details))[0]

    async def decide_all(
        self,
        case_id: str,
        text: str | None = None,
        *,
        input: Any = None,
        evidence: Sequence[Evidence] = (),
        **details: Any,
    ) -> list[Decision]:
        """Open a case with `details` as for `Ledger.case`, ask its sources, and decide.

        While the store is unavailable, this gives the policy's default with `stored` false.
        """
        deadline = asyncio.get_running_loop().time() + self._budget.seconds
        try:
            request = await self.breaker.call(partial(self._open, case_id, text, details))
            inquiry = _Inquiry(
                replace(request, input=input, evidence=evidence), self._budget, deadline
            )
            decisions: list[Decision] = []
            try:
                await self._inquire(inquiry)
                return (decisions := await self._conclude(case_id))
            finally:
                for task in inquiry.running:
                    self._in_background(self._follow_up(case_id, task, bool(decisions)))
        except StoreError as error:
            schema = self._catalog.schema(details.get("schema") or PLAIN)
            policy = self._catalog.policy(schema.id, details.get("domain"))
            return [unstored(case_id, schema, policy, str(error), self._cases.writer.now())]

    def _open(self, case_id: str, text: str | None, details: dict[str, Any]) -> Request:
        if not self._has_stated_prices:
            prices = {name: source.cost for name, source in self._sources.items()}
            self._cases.writer.write(partial(state_prices, prices=prices))
            self._has_stated_prices = True
        self._ledger.case(case_id, text, **details)
        view = self._cases.writer.view()
        self._catalog, file = view.catalog, view.case(case_id)
        self._cases.decider.fits.active(self._catalog)  # Read here, off the event loop.
        task = view.catalog.task(file.schema_id, file.details.domain)
        return Request(file.details, task.schema.document, task=task)

    async def _inquire(self, inquiry: _Inquiry) -> None:
        """Ask the sources wave by wave, then any that an escalation waits for."""
        while wave := await self._next_sources(inquiry):
            self._launch(inquiry, wave)
            await self._listen(inquiry)
        if wanted := {name for draft in await self._drafts(inquiry) for name in draft.ask}:
            self._launch(inquiry, sorted(wanted & self._sources.keys()))
            await self._listen(inquiry)

    async def _next_sources(self, inquiry: _Inquiry) -> list[str]:
        means = self._means.model_copy(update={"failed": tuple(inquiry.tried)})
        return await self.breaker.call(
            partial(self._cases.next_sources, inquiry.request.case.id, means)
        )

    def _cost(self, name: str) -> float:
        stated = {own.name: own.cost for own in self._sources.values() if own.cost is not None}
        return price_of(name, stated, self._cases.decider.fits.active(self._catalog))

    def _launch(self, inquiry: _Inquiry, names: Sequence[str]) -> None:
        inquiry.tried |= set(names)
        known = (name for name in names if name in self._sources)
        affordable = (self._sources[name] for name in known if inquiry.pays(self._cost(name)))
        inquiry.running |= {asyncio.create_task(self._ask(s, inquiry.request)) for s in affordable}

    async def _listen(self, inquiry: _Inquiry) -> None:
        """Wait for the running sources, or until those that have answered settle the case."""
        while inquiry.running and inquiry.time_left > 0:
            done, inquiry.running = await asyncio.wait(
                inquiry.running, timeout=inquiry.time_left, return_when=asyncio.FIRST_COMPLETED
            )
            for failure in [task.exception() for task in done]:
                if failure:
                    raise failure
            if inquiry.running:
                drafts = await self._drafts(inquiry)
                if all(_is_settled(draft, len(inquiry.running)) for draft in drafts):
                    return

    async def _drafts(self, inquiry: _Inquiry) -> list[Decision]:
        return await self.breaker.call(self._ledger.case(inquiry.request.case.id).preview)

    async def _conclude(self, case_id: str) -> list[Decision]:
        """Decide, then run the actions outside the breaker: a slow handler is no sign of a failing store."""
        decisions = await self.breaker.call(partial(self._cases.decide_all, case_id, acting=False))
        await asyncio.to_thread(self._cases.actions.follow, decisions)
        return decisions

    async def _ask(self, source: Source, request: Request) -> bool:
        """Ask a source, and return whether it answered. A failure or a timeout abstains; a refusal gets one retry."""
        if source.strategy:
            request = replace(
                request, briefing=await self.breaker.call(partial(self._brief, source, request))
            )
        for _ in range(2):
            try:
                proposals = await self._timed(source, request)
            except NoAnswer as error:
                cause = str(error)
                await self.breaker.call(
                    partial(self._cases.record_failure, request.case.id, source.name, cause)
                )
                break
            except Exception as error:
                cause = repr(error)
                break
            try:
                for proposal in proposals:
                    await self._store(
                        partial(
                            self._cases.propose,
                            request.case.id,
                            *as_offer(source.name, proposal),
                            _A_SOURCE,
                        )
                    )
                return bool(proposals)
            except Rejected as refusal:
                request = replace(request, rejection=(cause := str(refusal)))
        logger.warning("%s gave no answer on case %s: %s", source.name, request.case.id, cause)
        return False

    async def _timed(self, source: Source, request: Request) -> list[Proposal]:
        began = time.monotonic()
        said = await asyncio.wait_for(self._proposers[source.name].propose(request), source.timeout)
        took = {"latency": round(time.monotonic() - began, 6)}
        proposals = [said] if isinstance(said, Proposal) else said or ()
        return [own.model_copy(update=took) if own.latency is None else own for own in proposals]

    def _brief(self, source: Source, request: Request) -> Briefing:
        loop = self._ledger.loop(source.name, source.strategy or "nearest")
        loop.step()
        return loop.briefing(request.case.id)

    async def _store(self, propose: Callable[[], Signal]) -> Signal:
        signal = await self.breaker.call(propose)
        for subscription in self._subscriptions:
            subscription.offer(signal)
        return signal

    async def _follow_up(self, case_id: str, straggler: "asyncio.Task[bool]", redo: bool) -> None:
        """Wait for a late signal and decide again, unless the caller was told that no decision was stored."""
        try:
            if await straggler and redo:
                await self._conclude(case_id)
        except Exception as error:
            logger.warning("a late signal on case %s was lost: %s", case_id, error)

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        self._late.add(task := asyncio.create_task(work))
        task.add_done_callback(self._late.discard)


def _is_settled(draft: Decision, outstanding: int) -> bool:
    """Whether a case can end early, which under a bound or a plan it never can.

    It must be sure or, uncalibrated, have a majority that those still to answer could not overturn.
    """
    if draft.limit or draft.misses or (draft.route and draft.route.plan is not None):
        return False
    if draft.probability is not None or draft.action != "accept":
        return draft.action == "accept" and (draft.probability or 0) >= _EARLY_AT
    backing = [[len(c.sources) for c in fact.candidates] for fact in draft.agreement]
    return all(counts and 2 * counts[0] > sum(counts) + outstanding for counts in backing)
