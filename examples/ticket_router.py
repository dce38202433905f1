"""A service that routes support tickets, and learns from its users' thumbs.

    trackrecord tokens create router --role app --source keywords --source numbers
    trackrecord serve --refit-every 100 &
    TRACKRECORD_TOKEN=... uvicorn ticket_router:app --port 8080

It needs only trackrecord-client and FastAPI. The two functions stand where your models would.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request
from pydantic import BaseModel

from trackrecord import Client, StoreError

WORDS = {"billing": {"charged", "refund", "invoice"}, "delivery": {"parcel", "late", "courier"}}


class Ticket(BaseModel):
    id: str
    text: str


class Thumb(BaseModel):
    id: str
    up: bool


def keywords(text: str) -> tuple[str, float] | None:
    hits = {team: len(words & set(text.lower().split())) for team, words in WORDS.items()}
    team = max(hits, key=hits.__getitem__)
    return (team, hits[team] / sum(hits.values())) if hits[team] else None


def numbers(text: str) -> str:
    return "billing" if any(map(str.isdigit, text)) else "delivery"


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    url = os.environ.get("TRACKRECORD_URL", "http://127.0.0.1:8000")
    with Client(url, os.environ["TRACKRECORD_TOKEN"]) as app.state.client:
        app.state.client.scorer()
        yield  # Leaving the block sends what is still spooled.


app = FastAPI(lifespan=lifespan)


@app.post("/tickets")
def route(ticket: Ticket, request: Request) -> dict[str, object]:
    answers = {"keywords": keywords(ticket.text), "numbers": numbers(ticket.text)}
    try:
        decision = request.app.state.client.scorer().decide(ticket.id, ticket.text, answers=answers)
    except StoreError:  # The server has been away for an hour, or the spool is full.
        return {"team": "triage", "suggested": None, "probability": None}
    return {
        "team": decision.answer or "triage",
        "suggested": decision.leading,
        "probability": decision.probability,
    }


@app.post("/thumbs", status_code=204)
def thumb(thumb: Thumb, request: Request) -> None:
    """Whether the suggested team was the right one."""
    request.app.state.client.resolve(thumb.id, success=thumb.up)
