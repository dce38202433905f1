"""The tools of a model that is a source. Their docstrings are what the model reads."""

from typing import Annotated, Any, Literal

import polars as pl
from mcp.server.mcpserver import Context, MCPServer
from pydantic import BaseModel, Field

from trackrecord.client.replies import PastAnswer
from trackrecord.errors import NotFound, shown
from trackrecord.server.mcp.tools import READS, WRITES, Acting, Answer
from trackrecord.server.shapes import Score, StrategyName
from trackrecord.signals.evidence import Pointer

_LONGEST_TEXT, _MOST_OBJECTS = 400, 50

Limit = Annotated[int, Field(ge=1, le=25)]
Confidence = Annotated[
    float | None, Field(description="Your probability, from 0 to 1, that you are right.")
]


class Stored(BaseModel):
    signal_id: str
    version: int


class Answers(BaseModel):
    items: list[PastAnswer]
    next_offset: int | None = None


class Advice(BaseModel):
    briefing: str
    worth: float | None = Field(
        description="Your real chance of being right here, at the confidence given."
    )


class Result(BaseModel):
    status: Literal["right", "wrong", "pending", "ungraded"] = Field(
        description="Ungraded: the case has feedback, but none that grades your answer."
    )
    answer: PastAnswer


class OwnScore(BaseModel):
    score: Score | None


class Fact(BaseModel):
    status: str
    objects: list[str]
    more: int = Field(description="How many further objects were left out.")
    version: int


class Asserted(BaseModel):
    status: str
    reason: str
    version: int


def add_source_tools(server: MCPServer, acting: Acting) -> None:
    _add_answer_tools(server, acting)
    _add_fact_tools(server, acting)


def _add_answer_tools(server: MCPServer, acting: Acting) -> None:
    @server.tool(annotations=WRITES)
    def propose(
        context: Context,
        case_id: str,
        answer: Answer,
        confidence: Confidence = None,
        text: Annotated[str | None, Field(description="The input, if the case is new.")] = None,
        domain: str | None = None,
        subject: str | None = None,
        evidence: list[Pointer] | None = None,
    ) -> Stored:
        """Give your answer to a case. A later answer replaces it, until the case is resolved."""
        with acting(context) as access:
            access.open_case(case_id, text, domain=domain)
            signal = access.propose(
                case_id,
                access.decoded(case_id, answer),
                confidence,
                subject=subject,
                evidence=evidence or (),
            )
            return Stored(signal_id=signal.id, version=signal.version)

    @server.tool(annotations=READS)
    def history(
        context: Context,
        correct: Annotated[
            bool | None, Field(description="False for mistakes only, true for successes.")
        ] = None,
        domain: str | None = None,
        others: Annotated[
            bool, Field(description="Other sources' answers on resolved cases instead.")
        ] = False,
        limit: Limit = 10,
        offset: Annotated[int, Field(ge=0)] = 0,
    ) -> Answers:
        """Your past answers with their grades and the truth, the newest first."""
        with acting(context) as access:
            whose: dict[str, Any] = {"others_than" if others else "source": access.identity.name}
            rows = access.history(
                correct=correct, domain=domain, limit=limit + 1, offset=offset, **whose
            )
            return Answers(
                items=_short(rows.head(limit)),
                next_offset=offset + limit if len(rows) > limit else None,
            )

    @server.tool(annotations=READS)
    def outcome(context: Context, case_id: str, subject: str | None = None) -> Result:
        """How your last answer to a case turned out, with the truth if it is known. Your next briefing includes it."""
        with acting(context) as access:
            rows = access.history(source=access.identity.name, case_id=case_id)
            if (rows := rows.filter(subject=subject) if subject else rows).is_empty():
                raise NotFound(f"you have not answered case {shown(case_id)}", "case_id")
            correct, is_resolved = rows["correct"][0], rows["outcome"][0] is not None
            status: Any = {
                True: "right",
                False: "wrong",
                None: "ungraded" if is_resolved else "pending",
            }[correct]
            return Result(status=status, answer=_short(rows.head(1))[0])

    @server.tool(annotations=READS)
    def similar_cases(
        context: Context, text: str, correct: bool | None = None, limit: Limit = 5
    ) -> Answers:
        """How you did on the resolved cases like a text, if any is. Pass correct=false for your mistakes."""
        with acting(context) as access:
            return Answers(
                items=_short(
                    access.similar(text, source=access.identity.name, correct=correct, limit=limit)
                )
            )

    @server.tool(annotations=WRITES)
    def briefing(
        context: Context,
        case_id: str,
        text: Annotated[str | None, Field(description="The input, if the case is new.")] = None,
        domain: str | None = None,
        confidence: Confidence = None,
        strategy: Annotated[
            StrategyName,
            Field(
                description="Which past cases to show: the nearest with their truths, which helps most; "
                "your failures, where others beat you, or your successes."
            ),
        ] = "nearest",
    ) -> Advice:
        """Call this before you answer: your record on cases like this one, and what your confidence is worth."""
        with acting(context) as access:
            access.open_case(case_id, text, domain=domain)
            prompt = access.briefing(case_id, strategy=strategy).render()
            return Advice(
                briefing=prompt or "You have no graded answers yet.",
                worth=access.worth(case_id, confidence),
            )

    @server.tool(annotations=READS)
    def scorecard(context: Context, domain: str | None = None) -> OwnScore:
        """Your accuracy, and whether your confidence can be believed. Null until you have answered."""
        with acting(context) as access:
            return OwnScore(score=next(iter(access.scorecard(domain=domain).to_dicts()), None))


def _add_fact_tools(server: MCPServer, acting: Acting) -> None:
    @server.tool(annotations=READS)
    def read_fact(context: Context, subject: str, edge_type: str) -> Fact:
        """What the system holds true of a subject: known, contested (do not act on it) or unknown."""
        with acting(context) as access:
            found = access.read_fact(subject, edge_type)
            first, more = found.objects[:_MOST_OBJECTS], len(found.objects[_MOST_OBJECTS:])
            return Fact(status=found.status, objects=first, more=more, version=found.version)

    @server.tool(annotations=WRITES)
    def assert_fact(
        context: Context,
        subject: str,
        edge_type: str,
        object: str,
        task: Annotated[
            str, Field(description="The task under which you are declared as a writer.")
        ],
        confidence: Confidence = None,
        replaces: Annotated[
            str | None, Field(description="The object that you read, if this updates it.")
        ] = None,
    ) -> Asserted:
        """State a shared fact. If it conflicts with another's, it may be quarantined."""
        with acting(context) as access:
            edge = access.assert_edge(
                subject, edge_type, object, task=task, confidence=confidence, replaces=replaces
            )
            return Asserted(status=edge.status, reason=edge.reason, version=edge.version)


def _short(rows: pl.DataFrame) -> list[PastAnswer]:
    cut = rows.with_columns(pl.col("text", "answer", "truth").str.head(_LONGEST_TEXT))
    return [PastAnswer(**row) for row in cut.select(list(PastAnswer.model_fields)).to_dicts()]
