"""`goldline diff RUN RUN`."""

import hashlib
import json
import shutil
from dataclasses import replace

import pytest
import torch

from goldline.errors import InputError
from goldline.locations.checked import atomic_folder
from goldline.schemas.train import EvaluateSettings, TrainSettings
from goldline.store.runs import Run
from goldline.training.evaluation import sql as sql_evaluation
from goldline.training.evaluation.evaluate import evaluate, load_run_model
from goldline.training.generation import Completion
from goldline.training.loop import train
from tests.corpus import token_ids_by_row
from tests.decisions import build_decisions, decision
from tests.lineage.test_seen import BYTES, build_corpus
from tests.shop import TINY_MODEL, invoke_cli, valid_questions
from tests.test_stored import STORED
from tests.traces import build_traces, trace_with_errors
from tests.training.objectives.test_dpo import TEMPLATE, TEST_PAIRS, TRAIN_PAIRS, chat

SETTINGS = TrainSettings(TINY_MODEL | {"initializer_range": 0.2}, steps=2, batch_size=2, device="cpu")
SCORING = EvaluateSettings(max_new_tokens=1)


def diff(*runs):
    return json.loads(invoke_cli("diff", *runs, "--json"))


def train_and_score(dataset, scoring=SCORING, **changes):
    run = train(dataset, replace(SETTINGS, **changes))
    evaluate(run, scoring)
    return run


def test_sql_runs_are_compared_question_by_question(shop, monkeypatch):
    dataset = shop.build(valid_questions([1]), valid_questions(range(10, 17)))
    runs = []
    for steps, right in ((1, [10, 11]), (2, [11, 12, 13, 14, 15])):
        replies = [Completion(f"SELECT count(*) + {n * (n in right)} FROM orders", True) for n in range(10, 17)]
        monkeypatch.setattr(sql_evaluation, "complete", lambda *_, replies=replies: replies)
        runs.append(train_and_score(dataset, steps=steps))

    result = diff(*runs)
    assert (result["settings"], result["notes"]) == ({"train.steps": [1, 2]}, [])
    assert result["curves"]["loss"] == [[[step.step, step.loss] for step in run.metrics()] for run in runs]
    audited = result["scores"]["audited"]
    assert (audited["before"], audited["after"], audited["p_value"]) == (2 / 7, 5 / 7, 2 * (1 + 5) / 2**5)
    text = " ".join(invoke_cli("diff", runs[0], runs[1].model).split())
    assert "train.steps 1 -> 2" in text
    assert "audited 7 28.6% 71.4% +42.9%" in text


def test_only_rows_that_both_hold_out_and_neither_has_seen_are_paired_whatever_their_ids(corpus):
    first = train_and_score(build_corpus(corpus, "a", train=[1, 2, 22], test=[20, 21, 23, 24]))
    seeing = train(build_corpus(corpus, "b", train=[3, 24], test=[20]), SETTINGS)
    dataset = build_corpus(corpus, "c", train=[4, 5], test=[25, 24, 22, 21, 20])
    second = train_and_score(dataset, model=str(seeing.model))
    result = diff(first, second)
    assert result["counts"] == {"shared": 2, "only_before": 2, "only_after": 2}

    # The documents are scored as one stream, in blocks of 16 tokens.
    model, documents = load_run_model(second), token_ids_by_row(dataset, "test")
    order = sorted(set(documents) - {"c24"}, key=lambda row_id: hashlib.sha256(row_id.encode()).digest())
    ids = torch.tensor([documents["c20"][-1], *(token for row_id in order for token in documents[row_id])])
    logits = torch.cat([model(block[None]).logits[0] for block in ids[:-1].split(16)])
    losses = torch.nn.functional.cross_entropy(logits, ids[1:], reduction="none")
    by_row = dict(zip(order, losses.split([len(documents[row_id]) for row_id in order]), strict=True))
    assert result["scores"]["loss"]["after"] == pytest.approx(torch.cat([by_row["c20"], by_row["c21"]]).mean().item())

    # An earlier release scored every row, so the row that the model has seen must be left out here.
    folder = second.evaluation_folder(SCORING)
    with atomic_folder(folder) as draft:
        stored = json.loads((folder.local / "evaluation.json").read_text())
        (draft / "evaluation.json").write_text(json.dumps(stored | {"seen": None}))
        seen_row = {"source": "test.jsonl", "row_id": "c24", "scores": {"loss": [0, len(documents["c24"])]}}
        (draft / "rows.jsonl").write_text((folder.local / "rows.jsonl").read_text() + json.dumps(seen_row) + "\n")
    assert diff(first, second)["scores"] == result["scores"]


@pytest.mark.parametrize("objective", ["sft", "sdpo", "dpo", "decide"])
def test_on_one_version_the_paired_scores_are_each_runs_own(tmp_path, objective):
    if objective == "decide":
        rows = [decision(number) for number in range(9)]
        dataset = build_decisions(tmp_path, rows[:4], None, rows[4:], decisions={"max_questions": 2})
    elif objective == "dpo":
        dataset = build_traces(tmp_path, TRAIN_PAIRS, [chat(2), *TEST_PAIRS], template=TEMPLATE)
    else:
        dataset = build_traces(
            tmp_path, [trace_with_errors(1)], [chat(2), trace_with_errors(8, 2), trace_with_errors(20)]
        )
    runs = [train_and_score(dataset, objective=objective, learning_rate=rate) for rate in (0.01, 0.001)]
    result = diff(*runs)
    names = {"sft": ["loss"], "sdpo": ["recovery_loss"], "decide": ["accuracy", "log_loss", "brier"]}.get(objective)
    assert list(result["scores"]) == (
        names or ["accuracy", "margin", "likelihood_accuracy", "chosen_loss", "rejected_loss"]
    )
    assert result["counts"]["shared"] == {"sft": 3, "sdpo": 2, "dpo": 4, "decide": 5}[objective]
    for side, evaluation in zip(("before", "after"), result["evaluations"], strict=True):
        own = evaluation["scores"][0] if objective == "decide" else evaluation["after"]
        for name, test in result["scores"].items():
            expected = own[name.removeprefix("recovery_")]
            assert test[side] == pytest.approx(expected["accuracy"] if isinstance(expected, dict) else expected)
    assert "p-value" in invoke_cli("diff", *runs)


def test_with_other_tokenizers_only_bits_per_byte_is_compared(corpus):
    first = train_and_score(build_corpus(corpus, "a", train=[1, 2], test=[20, 21]))
    sources = ["train.jsonl", {"path": "test.jsonl", "split": "test"}]
    second = train_and_score(corpus.build(sources=sources, tokenizer=BYTES | {"train": 290, "context": 16}))
    result = diff(first, second)
    assert list(result["scores"]) == ["bits_per_byte"]
    assert result["notes"] == [
        "`loss` is not compared, because the runs' datasets cut these rows into different tokens."
    ]


def test_what_a_run_lacks_is_named_with_its_remedy(corpus):
    dataset = build_corpus(corpus, "a", train=[1, 2], test=[20, 21])
    first, second = train_and_score(dataset), train(dataset, replace(SETTINGS, seed=1))
    assert diff(first, second)["notes"] == [f"{second.name} has no scores. Run `goldline evaluate {second}`."]
    assert "Before, on its own rows and so not paired. Scores on 2 of 2" in invoke_cli("diff", first, second)

    evaluate(second, replace(SCORING, limit=1))
    result = diff(first, second)
    assert (result["counts"]["shared"], result["scores"]["loss"]["p_value"]) == (1, None)
    assert "evaluated with different settings" in result["notes"][0]
    assert "too few rows" in invoke_cli("diff", first, second)

    folder = first.evaluation_folder(SCORING)
    (folder.local / "rows.jsonl").write_text("")
    assert "rows.jsonl: the file does not match its checksum" in diff(first, second)["notes"][1]
    with atomic_folder(folder) as draft:
        stored = json.loads((folder.local / "evaluation.json").read_text())
        (draft / "evaluation.json").write_text(json.dumps(stored | {"seen": None}))
    assert f"stored no scores by row for {first.name}. Remove {folder}" in diff(first, second)["notes"][1]

    for arguments, message in (
        ([first], "did not continue from another run"),
        ([first, f"{second}0"], "there is no run here"),
        ([first.name, second.name], "Name a run as STORE/NAME/runs/RUN"),
        ([first, second, "--all"], "these are runs"),
    ):
        with pytest.raises(InputError, match=message):
            diff(*arguments)


def test_a_sql_run_of_the_release_is_compared_on_the_scores_that_it_has(tmp_path):
    old = Run.open(shutil.copytree(STORED / "format-1" / "shop", tmp_path / "shop"))
    result = diff(old, train_and_score(old.dataset(), replace(SCORING, max_new_tokens=2)))
    assert (list(result["scores"]), result["counts"]["shared"]) == (["audited", "whole_file"], 1)
    assert [note.split("`")[1] for note in result["notes"]] == ["spider", "bird"]
