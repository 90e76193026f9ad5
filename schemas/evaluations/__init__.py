"""The results of evaluating a run on a held-out split, and the captions and tables that show them.

Each kind of dataset has its own evaluation class, and so has `dpo`. All are stored as `evaluation.json`, so their field
names are a file format. Their `format_table` method returns a table of strings whose first row is the header.
"""

import json
from dataclasses import asdict
from typing import TypeAlias

from goldline.schemas.evaluations.base import MODEL_STAGES, Score, TableRow
from goldline.schemas.evaluations.decisions import CalibrationBin, DecisionEvaluation, DecisionScores
from goldline.schemas.evaluations.preferences import PreferenceEvaluation, PreferenceScores
from goldline.schemas.evaluations.sql import SqlEvaluation, SqlScores
from goldline.schemas.evaluations.text import TextEvaluation, TextScores
from goldline.schemas.evaluations.traces import TraceEvaluation, TraceScores
from goldline.schemas.run import parse_run_file

__all__ = [
    "MODEL_STAGES",
    "AnyEvaluation",
    "CalibrationBin",
    "DecisionEvaluation",
    "DecisionScores",
    "PreferenceEvaluation",
    "PreferenceScores",
    "Score",
    "SqlEvaluation",
    "SqlScores",
    "TableRow",
    "TextEvaluation",
    "TextScores",
    "TraceEvaluation",
    "TraceScores",
    "evaluation_from_json",
    "evaluation_to_json",
]

AnyEvaluation: TypeAlias = SqlEvaluation | TextEvaluation | TraceEvaluation | PreferenceEvaluation | DecisionEvaluation


def evaluation_to_json(evaluation: AnyEvaluation) -> str:
    return json.dumps(asdict(evaluation), indent=1) + "\n"


def evaluation_from_json(text: str, location: str) -> AnyEvaluation:
    """Parse an `evaluation.json`, whose keys show which kind it is. `location` names the file in error messages."""
    with parse_run_file(text, location) as data:
        if "unigram_loss" in data:
            data.update({stage: TextScores(**data[stage]) for stage in MODEL_STAGES})
            return TextEvaluation(**data)
        if "temperatures" in data:
            data["scores"] = [DecisionScores(**fields) for fields in data["scores"]]
            data["reliability"] = {
                stage: [CalibrationBin(**fields) for fields in bins] for stage, bins in data["reliability"].items()
            }
            return DecisionEvaluation(**data)
        if "unpaired" in data:
            data.update({stage: PreferenceScores.from_dict(data[stage]) for stage in MODEL_STAGES if data[stage]})
            return PreferenceEvaluation(**data)
        if "recoveries" in data:
            data.update({stage: TraceScores(**data[stage]) for stage in MODEL_STAGES})
            return TraceEvaluation(**data)
        data.update({stage: SqlScores.from_dict(data[stage]) for stage in MODEL_STAGES})
        return SqlEvaluation(**data)
