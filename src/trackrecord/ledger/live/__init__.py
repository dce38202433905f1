"""Live consensus on asyncio: proposers run side by side, in waves, under a budget."""

from trackrecord.ledger.live.consensus import Budget, Consensus, Source, Waves
from trackrecord.ledger.live.openai import OpenAIProposer
from trackrecord.ledger.live.proposers import ClassifierProposer, Proposer, Request
from trackrecord.signals.proposal import Proposal

__all__ = [
    "Budget",
    "ClassifierProposer",
    "Consensus",
    "OpenAIProposer",
    "Proposal",
    "Proposer",
    "Request",
    "Source",
    "Waves",
]
