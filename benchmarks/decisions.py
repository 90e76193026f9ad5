"""A TF-IDF logistic regression on the very rows of a dataset of one `choice` question, scored as a run is.

    python -m benchmarks.decisions DATASET

It needs scikit-learn. Its regularization and its temperature are chosen on validation.
"""

import sys

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

import goldline
from goldline.schemas.decisions import read_questions
from goldline.schemas.evaluations import DecisionEvaluation
from goldline.schemas.manifest import SPLITS
from goldline.training.evaluation.decisions import Answered, scores_of
from goldline.training.objectives.calibration import fit_temperature, softmax


def main(address: str) -> None:
    rows = {split: goldline.open(address).rows(split).to_pylist() for split in SPLITS}
    asked = {split: [read_questions(row["questions"], row["gold"])[0] for row in rows[split]] for split in SPLITS}
    labels = {split: [np.argmax(question.target) for question in asked[split]] for split in SPLITS}
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True).fit(row["state"] for row in rows["train"])
    features = {split: words.transform(row["state"] for row in rows[split]) for split in SPLITS}
    models = (LogisticRegression(C=c, max_iter=1000).fit(features["train"], labels["train"]) for c in (1, 10, 100))
    model = max(models, key=lambda one: one.score(features["validation"], labels["validation"]))
    logits = {split: list(model.predict_log_proba(features[split])) for split in SPLITS}
    temperature = fit_temperature(logits["validation"], [question.target for question in asked["validation"]])
    pairs = zip(asked["test"], logits["test"], strict=True)
    answers = [Answered(question, softmax(own), softmax(own, temperature), False) for question, own in pairs]
    for line in DecisionEvaluation("test", len(answers), None, {}, [scores_of(None, None, answers)], {}).lines():
        print(*line[2:-2], sep=" | ")


if __name__ == "__main__":
    main(sys.argv[1])
