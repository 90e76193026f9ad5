"""The main scores of any kind of evaluation as plain numbers, for model cards and experiment trackers."""

from goldline.schemas.evaluations import AnyEvaluation, DecisionEvaluation, Score


def list_final_scores(evaluation: AnyEvaluation) -> dict[str, float]:
    """Return the final model's scores, under their names in `evaluation.json`. Counts and groups are left out."""
    scores = evaluation.scores[0] if isinstance(evaluation, DecisionEvaluation) else evaluation.after
    fields = vars(scores) if scores else {}
    values = {name: value.accuracy if isinstance(value, Score) else value for name, value in fields.items()}
    return {name: value for name, value in values.items() if isinstance(value, float)}
