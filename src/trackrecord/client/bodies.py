"""The bodies of requests, from what a caller passes, and the records in replies."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from trackrecord.client.connection import encoded
from trackrecord.constrainer.gate import refusal_of
from trackrecord.errors import Invalid, StoreError, shown
from trackrecord.signals.distribution import distribution
from trackrecord.signals.proposal import Proposal, proposals_of
from trackrecord.signals.values.labels import label

T = TypeVar("T")


def submission(answers: Mapping[str, Any], **case: Any) -> bytes:
    if not isinstance(answers, Mapping):
        raise Invalid(f"answers {shown(answers)} must map each source to its answer", "answers")
    said = {
        source: [stated(p) for p in proposals_of(own)]
        for source, own in answers.items()
        if own is not None
    }
    try:
        return encoded(case | {"answers": said})
    except Invalid as error:
        culprit = next((source for source, own in said.items() if not _is_sendable(own)), None)
        raise (error if culprit is None else refusal_of(culprit, error)) from None


def inquiry(answers: Mapping[str, Any] | None, among: Iterable[str] | None, **fields: Any) -> bytes:
    """Return the body of an `Inquiry`. A source whose answer is None has failed."""
    answers = {} if answers is None else answers
    named = among if among is None or isinstance(among, str) else list(among)
    return submission(answers, among=named, failed=list(answers), **fields)


def stated(proposal: Proposal) -> dict[str, Any]:
    fields = {name: value for name, value in vars(proposal).items() if value is not None}
    if not proposal.evidence:
        del fields["evidence"]
    if isinstance(listed := proposal.probabilities, Mapping):  # A classifier's labels are NumPy's.
        fields["probabilities"] = {_as_key(key): chance for key, chance in listed.items()}
        if proposal.answer is None and not all(isinstance(label, str) for label in listed):
            with suppress(Invalid):  # JSON's keys are texts, and the answer should keep its type.
                fields["answer"] = distribution(listed).likeliest
    if isinstance(proposal.quantiles, Mapping):
        fields["quantiles"] = {str(level): value for level, value in proposal.quantiles.items()}
    return fields


def _as_key(key: Any) -> Any:
    key = key.item() if hasattr(key, "item") else key
    return label(key) if type(key) is float and math.isfinite(key) else key


def read(kind: type[T], data: bytes, is_exact: bool = False) -> T:
    """Parse a reply as `kind`. Unknown fields, which a later server may send, are ignored unless `is_exact`."""
    try:
        return _adapter(kind).validate_json(data, extra=None if is_exact else "ignore")  # type: ignore[no-any-return,arg-type]
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc'])) or 'body'}: {first['msg']}"
        raise StoreError(
            f"the reply cannot be read ({cause}); check the address, or upgrade this client"
        ) from None


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _is_sendable(proposals: Any) -> bool:
    try:
        return bool(encoded({"answers": proposals}))
    except Invalid:
        return False
