"""Using a trained model: scoring it on a held-out split, and predicting for new records.

`evaluate` is the entry point for scoring. It gives an `EvaluationContext` to the evaluator for the dataset's kind,
which is in `sql`, `text`, `traces` or `decisions`. `preferences` scores a `dpo` run, and `prediction` answers new
records.
"""
