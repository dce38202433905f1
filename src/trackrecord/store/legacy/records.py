"""Reads the policies and held-out scores of earlier formats as today's."""

from typing import Any

import polars as pl

from trackrecord.calibration.fit import class_scores
from trackrecord.calibration.fit.prediction import FIELD
from trackrecord.calibration.model import Calibration, SchemaFit
from trackrecord.calibration.stages import END
from trackrecord.constrainer.policy import Policy
from trackrecord.signals.draws import member


def stated_settings(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that differ from their defaults, since formats 1 and 2 kept unset ones too."""
    defaults = Policy().model_dump(mode="json") | {"on_breach": "warn"}
    return {name: value for name, value in stored.items() if value != defaults[name]}


def upgraded_scores(scores: pl.DataFrame, calibration: Calibration) -> pl.DataFrame:
    """Return old held-out scores in today's columns. Format 1 did not record who answered, so all are taken to have."""
    scores = scores.with_columns(
        **dict.fromkeys(("label_probability", "label_level"), pl.lit(None, pl.Float64)),
        planned=pl.lit(None, pl.List(END)),
    )
    if "panel" in scores.columns:
        field = pl.col("fields").list.eval(
            pl.element().struct.rename_fields(list(FIELD.to_schema()))
        )
        return scores.rename({"backers": "supporters"}).with_columns(field)
    panels = {name: _whole_panel(fit) for name, fit in calibration.schemas.items()}
    panel = pl.col("schema_id").replace_strict(panels, return_dtype=pl.List(pl.String))
    return scores.with_columns(
        panel=panel,
        supporters=panel.list.len(),
        leading=pl.lit(0, pl.UInt32),
        **dict.fromkeys(("matured", "fully_graded"), True),
        **dict.fromkeys(("contested", "from_review", "asked", "surplus"), False),
        **dict.fromkeys(("sample_weight", "sparsity", "alone"), pl.lit(None, pl.Float64)),
        correct_alone=pl.lit(None, pl.Boolean),
        position=pl.lit(0, pl.Int64),
        fields=pl.lit(None, pl.List(FIELD)),
        **{name: pl.lit(None, kind) for name, kind in class_scores.COLUMNS.items()},
    )


def _whole_panel(fit: SchemaFit) -> list[str]:
    """Return the panel of a fit's sources, except those with several versions, of which none can be vouched for."""
    sources = fit.curves.sources.items()
    known = sorted(member(name, own[0].source_version) for name, own in sources if len(own) == 1)
    return known or [member("", None)]
