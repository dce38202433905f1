"""The refusal of a table that has several readings."""

import shlex
from collections.abc import Iterable, Mapping

from trackrecord.errors import Invalid

_MOST_CHOICES = 6


class Ambiguous(Invalid):
    """A table can be read in several ways that give different figures. Nothing was written.

    `choices` has the flags of `import` that choose each reading, each with when it is the right one.
    """

    def __init__(self, problem: str, field: str, choices: Mapping[str, str]) -> None:
        self.problem, self.choices = problem, dict(list(choices.items())[:_MOST_CHOICES])
        remedies = (f"{flags} {when}".strip() for flags, when in self.choices.items())
        super().__init__(f"{problem}; pass {', or '.join(remedies)}", field)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Ambiguous, (self.problem, self.field, self.choices)


def flag(name: str, value: str) -> str:
    """Return a flag as it is typed in a shell."""
    return f"--{name} {shlex.quote(value)}"


def map_flag(role: str, column: str) -> str:
    return flag("map", f"{role}={column}")


def mappings(role: str, columns: Iterable[str]) -> dict[str, str]:
    """Return the choices of one column for a role."""
    return {map_flag(role, column): "" for column in columns}
