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
from trackrecord.signals.distribution import distribution
from trackrecord.signals.schemas.schema import Schema
from trackrecord.signals.signal import PLAIN, Signal
from trackrecord.tasks.choosing import task_for
from trackrecord.tasks.labels import PLAIN_SCHEMA


class CalibrationModel:
    def __init__(self, calibration: Calibration, schemas: dict[str, Schema]) -> None:
        self.calibration, self._schemas = calibration, schemas

    def predict(self, signals: Any, params: Any = None) -> Any:
        """From rows of `case_id, source, answer`, a row per case of `leading` and `probability`.

        `confidence`, `domain`, `source_version`, `schema_id`, `sample` and JSON `probabilities`
        are read where they are given.
        """
        rows = pl.from_pandas(signals)
        if missing := {"case_id", "source", "answer"} - set(rows.columns):
            raise Invalid(f"the input lacks the columns {sorted(missing)}")
        cases = rows.drop_nulls("answer").partition_by("case_id")
        return pl.DataFrame([self._decide(case.to_dicts()) for case in cases]).to_pandas()

    def _decide(self, rows: list[dict[str, Any]]) -> dict[str, Any]:
        case_id, schema = str(rows[0]["case_id"]), self._schemas[rows[0].get("schema_id") or PLAIN]
        signals = [
            Signal.of(
                **{name: row.get(name) for name in ("source", "source_version", "confidence")},
                sample=None if row.get("sample") is None else int(row["sample"]),
                probabilities=distribution(json.loads(listed)).chances
                if (listed := row.get("probabilities"))
                else None,
                id=f"{number:09}",
                case_id=case_id,
                schema_id=schema.id,
                facts=task_for(schema).read(row["answer"]),
            )
            for number, row in enumerate(rows)
        ]
        details: dict[str, Any] = {"domain": rows[0].get("domain"), "calibration": self.calibration}
        found = decide(
            DecisionInputs(
                case_id, signals, task_for(schema).comparison(), 0, datetime.now(UTC), **details
            )
        )
        return {"case_id": case_id, "leading": found.leading, "probability": found.probability}


def load(path: str) -> CalibrationModel:
    calibration = Calibration.model_validate_json(Path(path, "calibration.json").read_bytes())
    documents = json.loads(Path(path, "schemas.json").read_bytes())
    schemas = {name: Schema(name, document) for name, document in documents.items()}
    return CalibrationModel(calibration, schemas | {PLAIN: PLAIN_SCHEMA})
