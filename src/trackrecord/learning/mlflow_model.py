"""What `mlflow.pyfunc.load_model` loads: a calibration, from its JSON."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import polars as pl

from trackrecord.calibration.model import Calibration
from trackrecord.constrainer.constrainer import decide
from trackrecord.constrainer.inputs import DecisionInputs
from trackrecord.errors import Invalid
from trackrecord.learning.frames import answered_cases
from trackrecord.signals.schemas.schema import Schema
from trackrecord.signals.signal import PLAIN, CaseDetails, Signal
from trackrecord.tasks.choosing import task_for
from trackrecord.tasks.labels import PLAIN_SCHEMA


class CalibrationModel:
    def __init__(self, calibration: Calibration, schemas: dict[str, Schema]) -> None:
        self.calibration = calibration
        self._tasks = {name: task_for(schema) for name, schema in schemas.items()}

    def predict(self, signals: Any, params: Any = None) -> Any:
        """Return each case's `leading` answer and `probability`, from rows of `case_id`, `source` and `answer`.

        `confidence`, `domain`, `source_version`, `schema_id`, `sample` and JSON `probabilities`
        are read where they are given.
        """
        rows = pl.from_pandas(signals)
        if missing := {"case_id", "source", "answer"} - set(rows.columns):
            raise Invalid(f"the input lacks the columns {sorted(missing)}")
        cases = answered_cases(rows.to_dicts(), self._tasks)
        return pl.DataFrame([self._decide(*each) for each in cases if each.signals]).to_pandas()

    def _decide(self, case: CaseDetails, signals: list[Signal]) -> dict[str, Any]:
        comparison = self._tasks[case.schema_id or PLAIN].comparison()
        inputs = DecisionInputs(
            case.id,
            signals,
            comparison,
            version=0,
            at=datetime.now(UTC),
            domain=case.domain,
            calibration=self.calibration,
        )
        found = decide(inputs)
        return {"case_id": case.id, "leading": found.leading, "probability": found.probability}


def load(path: str) -> CalibrationModel:
    calibration = Calibration.model_validate_json(Path(path, "calibration.json").read_bytes())
    documents = json.loads(Path(path, "schemas.json").read_bytes())
    schemas = {name: Schema(name, document) for name, document in documents.items()}
    return CalibrationModel(calibration, schemas | {PLAIN: PLAIN_SCHEMA})
