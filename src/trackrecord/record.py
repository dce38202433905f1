"""What all records share: frozen models, limits of size, canonical JSON and fingerprints."""

import hashlib
import json
from datetime import UTC, datetime
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
)

from trackrecord.errors import Invalid, shown

MAX_NAME = 512
MAX_TEXT = 1_000_000
MAX_JSON = 256_000
MAX_DEPTH = 32
_ENCODER = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False
)


def _in_utc(moment: datetime) -> datetime:
    try:
        return moment.astimezone(UTC)
    except OverflowError:
        raise ValueError("it is outside the years 1 to 9999 in UTC") from None


Name = Annotated[str, StringConstraints(min_length=1, max_length=MAX_NAME)]
Text = Annotated[str, StringConstraints(max_length=MAX_TEXT)]
Probability = Annotated[float, Field(ge=0, le=1, strict=True)]
Time = Annotated[AwareDatetime, AfterValidator(_in_utc)]
TraceId = Annotated[str, StringConstraints(pattern="^[0-9a-f]{32}$")]
Facts = dict[str, Any]


class Record(BaseModel):
    """A frozen model that refuses unknown fields and non-finite numbers."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __getstate__(self) -> dict[Any, Any]:
        """Pickle the fields alone, and not what `cached_property` keeps beside them."""
        return super().__getstate__() | {
            "__dict__": {name: getattr(self, name) for name in type(self).model_fields}
        }

    @classmethod
    def of(cls, **fields: Any) -> Self:
        """Build from a caller's input, raising `Invalid` with the field and the value."""
        try:
            return cls(**fields)
        except ValidationError as error:
            first = error.errors()[0]
            field = ".".join(map(str, first["loc"])) or cls.__name__.lower()
            value = (
                ""
                if first["type"] == "missing" or not first["loc"]
                else f" {shown(first['input'])}"
            )
            raise Invalid(f"{field}{value}: {reason_of(error)}", field) from None


def reason_of(error: ValidationError) -> str:
    reason = error.errors()[0]["msg"].removeprefix("Value error, ")
    return f"{reason[0].lower()}{reason[1:]}"


def to_json(value: Any) -> str:
    """The one spelling of a JSON value, so that equal values have equal text."""
    return _ENCODER.encode(value)


def as_json(value: Any, field: str) -> Any:
    """A caller's value as plain JSON data, within the limits of size and nesting."""
    if type(value) is str and value.isascii() and len(value) <= MAX_NAME:
        return value
    check_size(value, field)
    try:
        text = json.dumps(value, allow_nan=False, ensure_ascii=False, default=plain).encode()
    except (TypeError, ValueError) as error:
        raise Invalid(f"{field} {shown(value)} is not JSON data: {error}", field) from None
    if len(text) > MAX_JSON:
        raise Invalid(f"{field} takes {len(text):,} bytes; the limit is {MAX_JSON:,}", field)
    return json.loads(text)


def plain(value: Any) -> Any:
    """The JSON form of a model, a time or a NumPy value."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if getattr(value, "shape", None) == () and value.dtype.kind == "f":
        return float(str(value))  # By its digits, so that a 32-bit 0.1 stays 0.1.
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} has no JSON form")


def check_size(value: Any, field: str) -> None:
    level, seen = [value], 0
    for _ in range(MAX_DEPTH + 1):
        inner: list[Any] = []
        for item in level:
            if isinstance(item, dict | list | tuple):
                inner.extend(item.values() if isinstance(item, dict) else item)
            if seen + len(inner) > MAX_JSON:
                raise Invalid(f"{field} has more than {MAX_JSON:,} values", field)
        if not inner:
            return
        level, seen = inner, seen + len(inner)
    raise Invalid(f"{field} is nested more than {MAX_DEPTH} deep", field)


def fingerprint(*parts: str | int | None) -> str:
    """128 bits of SHA-256 over the parts."""
    return hashlib.sha256(framed(*parts)).hexdigest()[:32]


def framed(*parts: str | int | None) -> bytes:
    """The parts as one text, each prefixed by its length in bytes, so that no two lists read alike."""
    texts = [part if part is None else str(part) for part in parts]
    frames = [
        "-" if t is None else f"{len(t) if t.isascii() else len(_utf8(t))}:{t}" for t in texts
    ]
    return _utf8("".join(frames))


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def in_sample(purpose: str, case_id: str, share: float) -> bool:
    """Whether a case falls in a random `share` that is the same on every machine."""
    return share > 0 and int(fingerprint(purpose, case_id)[:8], 16) < share * 16**8
