"""A baseline for `decisions`: TF-IDF and logistic regression, with the same rows and scores as a Goldline run.

    python -m benchmarks.decisions DATASET

The dataset must have one `choice` question in each row, and scikit-learn must be installed. The regularization strength
and the temperature are chosen on the validation split.
"""

import sys

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

import goldline
from goldline.schemas.decisions import read_questions
from goldline.schemas.evaluations import DecisionEvaluation
from goldline.schemas.manifest import SPLITS
from goldline.training.evaluation.decisions import AnsweredQuestion, compute_scores
from goldline.training.objectives.calibration import fit_temperature, softmax


def main(address: str) -> None:
    rows = {split: goldline.open(address).rows(split).to_pylist() for split in SPLITS}
    questions = {split: [read_questions(row["questions"], row["gold"])[0] for row in rows[split]] for split in SPLITS}
    labels = {split: [np.argmax(question.target) for question in questions[split]] for split in SPLITS}
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True).fit(row["state"] for row in rows["train"])
    features = {split: vectorizer.transform(row["state"] for row in rows[split]) for split in SPLITS}

    candidates = (LogisticRegression(C=c, max_iter=1000).fit(features["train"], labels["train"]) for c in (1, 10, 100))
    model = max(candidates, key=lambda candidate: candidate.score(features["validation"], labels["validation"]))
    log_probs = {split: list(model.predict_log_proba(features[split])) for split in SPLITS}
    temperature = fit_temperature(log_probs["validation"], [question.target for question in questions["validation"]])

    answers = [
        AnsweredQuestion(question, softmax(logits), softmax(logits, temperature), flipped=False)
        for question, logits in zip(questions["test"], log_probs["test"], strict=True)
    ]
    scores = [compute_scores(workflow=None, question_type=None, answers=answers)]
    evaluation = DecisionEvaluation("test", len(answers), sample=None, temperatures={}, scores=scores, reliability={})
    for cells in evaluation.format_table():
        print(*cells[2:-2], sep=" | ")  # The first two columns and the last two don't apply to this baseline.


if __name__ == "__main__":
    main(sys.argv[1])
