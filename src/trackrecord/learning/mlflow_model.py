"""What `mlflow.pyfunc.load_model` loads: a calibration, from its JSON."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import polars as pl

from trackrecord.calibration.model import Calibration
from trackrecord.constrainer.constrainer import decide
from trackrecord.constrainer.inputs import DecisionInputs
from trackrecord.constrainer.policy import Policy
from trackrecord.constrainer.rulebook import Recognised, Rulebook
from trackrecord.errors import Invalid
from trackrecord.learning.frames import answered_cases, summary
from trackrecord.signals.renames import Rename
from trackrecord.signals.schemas.schema import Schema
from trackrecord.signals.signal import PLAIN, CaseDetails, Signal


class CalibrationModel:
    def __init__(self, calibration: Calibration, rulebook: Rulebook) -> None:
        self.calibration, self._rulebook = calibration, rulebook

    def predict(self, signals: Any, params: Any = None) -> Any:
        """Return each case's `leading` answer and `probability`, from rows of `case_id`, `source` and `answer`.

        `confidence`, `text`, `domain`, `source_version`, `schema_id`, `sample`, and as JSON `probabilities` and
        `quantiles`, are read where they are given. A quantity also gets `low`, `high` and `quantiles`.
        """
        rows = pl.from_pandas(signals)
        if "quantiles" in rows.columns and "answer" not in rows.columns:
            rows = rows.with_columns(answer=None)
        if missing := {"case_id", "source", "answer"} - set(rows.columns):
            raise Invalid(f"the input lacks the columns {sorted(missing)}")
        cases = answered_cases(rows.to_dicts(), self._rulebook.task)
        return pl.DataFrame(
            [self._decide(*each) for each in cases if each.signals], infer_schema_length=None
        ).to_pandas()

    def _decide(self, case: CaseDetails, signals: list[Signal]) -> dict[str, Any]:
        scope = case.schema_id or PLAIN, case.domain
        inputs = DecisionInputs(
            case.id,
            signals,
            self._rulebook.task(*scope).comparison(),
            version=0,
            at=datetime.now(UTC),
            domain=case.domain,
            text=case.text,
            policy=self._rulebook.policy(*scope),
            renames=self._rulebook.renames,
            calibration=self.calibration,
        )
        found = decide(inputs)
        row = {"case_id": case.id, "leading": found.leading, "probability": found.probability}
        if self._rulebook.has("quantity"):
            summed_up = summary(found)
            row |= {name: summed_up[name] for name in ("low", "high", "quantiles")}
        return row


def load(path: str) -> CalibrationModel:
    calibration = Calibration.model_validate_json(Path(path, "calibration.json").read_bytes())
    documents = json.loads(Path(path, "schemas.json").read_bytes())
    rulebook, stated = Rulebook(), Path(path, "rules.json")
    rulebook.schemas = {
        name: Schema(name, own) for name, own in documents.items()
    } | rulebook.schemas
    rules = (
        json.loads(stated.read_bytes()) if stated.exists() else {}
    )  # Models of format 2 have none.
    rulebook.renames = list(map(Rename.model_validate, rules.get("renames", ())))
    rulebook.recognised = Recognised(**rules.get("recognised", {}))
    for policy in rules.get("policies", ()):
        rulebook.policies.append(Policy.model_validate(policy))
        rulebook.activate_policy(len(rulebook.policies) - 1)
    return CalibrationModel(calibration, rulebook)
