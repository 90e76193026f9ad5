"""A model's scores and validation loss leave out the held-out rows that an earlier version had in train."""

import json
import shutil
from dataclasses import asdict, replace

import pytest

import goldline
from goldline.flows.artifact_tables import scores_table
from goldline.lineage.history import read_lineage
from goldline.locations.checked import atomic_folder
from goldline.progress import LogProgress
from goldline.schemas.train import EvaluateSettings, TrainSettings
from goldline.store.runs import Run
from goldline.training.evaluation.evaluate import evaluate
from goldline.training.loop import train
from tests.corpus import Corpus, prose
from tests.decisions import build_decisions, decision
from tests.shop import TINY_MODEL, invoke_cli, question, valid_questions
from tests.traces import PLAIN_TEMPLATE, build_traces, reply, user

SETTINGS = TrainSettings(TINY_MODEL, steps=1, batch_size=2, device="cpu")
SCORING = EvaluateSettings(max_new_tokens=1)
BYTES = {"train": 260, "context": 600, "chat_template": PLAIN_TEMPLATE}
"""A tokenizer with no merges, which is therefore the same in every version, as resuming requires."""


def build_corpus(corpus, tag, **numbers_by_split):
    """Build a version with the numbered texts in each split. `tag` gives them ids that no other version has."""
    sources = []
    for split, numbers in numbers_by_split.items():
        records = [{"id": f"{tag}{number}", "text": prose(number, 12)} for number in numbers]
        sources.append({"path": corpus.write(f"{split}.jsonl", records).name, "split": split})
    return corpus.build(sources=sources, tokenizer=BYTES | {"context": 16})


def resume(parent, dataset, progress=None):
    """Train one more step on a dataset, from another run's last checkpoint."""
    settings = replace(parent.record.settings, steps=parent.record.steps_done + 1)
    return train(dataset, settings, progress or LogProgress(len), parent)


def list_seen(run):
    lines = (run.evaluation_folder(SCORING).local / "seen.jsonl").read_text().splitlines()
    return {row["row_id"]: row["seen_in"] for row in map(json.loads, lines)}


def forget_lineage(run):
    """Make a run look as if an earlier release had stored it."""
    for folder in (run.path, run.model):
        shutil.rmtree(folder / "lineage", ignore_errors=True)
        (folder / "lineage.json").unlink()
    checksums = json.loads((run.model / "checksums.json").read_text())
    checksums = {name: digest for name, digest in checksums.items() if not name.startswith("lineage")}
    (run.model / "checksums.json").write_text(json.dumps(checksums))
    run.save_record(replace(run.record, lineage=None))


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    """A store with three versions, and a run on each that resumes the one before. Also the last run's messages."""
    corpus, messages = Corpus(tmp_path_factory.mktemp("chain")), []
    first = train(build_corpus(corpus, "a", train=[1, 2, 3], test=[20]), SETTINGS)
    second = resume(first, build_corpus(corpus, "b", train=[4, 5], test=[20]))
    last_version = build_corpus(corpus, "c", train=[6, 7], validation=[2, 30], test=[1, 20, 4, 21])
    third = resume(second, last_version, LogProgress(messages.append))
    return corpus, [first, second, third], messages


@pytest.fixture
def runs(chain, tmp_path):
    """The chain's runs, in a copy of their dataset that a test may change."""
    corpus, originals, _ = chain
    folder = shutil.copytree(corpus.dataset, tmp_path / "store" / "corpus")
    return [Run.open(folder / "runs" / run.name) for run in originals]


def name_versions(runs):
    return [f"corpus@{run.record.dataset_version}" for run in runs]


def test_scores_and_validation_equal_those_on_a_version_without_the_seen_rows(chain, runs, tmp_path):
    corpus, originals, messages = chain
    reference = resume(originals[1], build_corpus(corpus, "c", train=[6, 7], validation=[30], test=[20, 21]))
    expected, versions = evaluate(reference, SCORING), name_versions(runs)
    result = evaluate(runs[2], SCORING)
    assert (result.records, result.seen, result.lineage, result.lineage_gaps) == (4, 2, versions, [])
    assert (result.tokens, result.after) == (expected.tokens, expected.after)
    assert list_seen(runs[2]) == {"c1": versions[0], "c4": versions[1]}
    record = runs[2].record
    assert (record.lineage, record.validation_seen) == (versions, 1)
    assert record.validation_loss == reference.record.validation_loss
    assert "Warning: The model has seen 1 of the 2 validation rows in training" in "\n".join(messages)

    note = "Rows left out, because the model has seen them in training: 2."
    invoke_cli("report", runs[2].dataset().address, "--out", tmp_path / "report.html")
    assert note in (tmp_path / "report.html").read_text()
    assert "Scores on 2 of 4 test documents" in (output := invoke_cli("evaluate", runs[2], "--max-new-tokens", 1))
    assert note in output
    assert scores_table(result)[-1]["model"] == note


def test_the_lineage_outlives_gc_and_a_copy_to_another_store(runs, store):
    versions, address = name_versions(runs), runs[2].dataset().address
    invoke_cli("promote", address)
    shutil.rmtree(runs[2].path.parent.parent / "held", ignore_errors=True)
    invoke_cli("gc", runs[2].path.parent.parent, "--keep", 1, "--runs")
    assert not runs[0].started
    invoke_cli("copy", address, store, "--runs")
    result = evaluate(Run.open(f"{store}/corpus"), SCORING)
    assert (result.seen, result.lineage, result.lineage_gaps) == (2, versions, [])


def test_a_model_folder_carries_its_lineage_out_of_its_store(runs, tmp_path):
    model = shutil.copytree(runs[1].model, tmp_path / "elsewhere")
    versions, dataset = name_versions(runs), runs[2].dataset()
    for run in runs[:2]:
        dataset.home.version_file("versions", run.record.dataset_version).local.unlink()
    result = evaluate(train(dataset, replace(SETTINGS, model=str(model))), SCORING)
    assert (result.seen, result.lineage, result.lineage_gaps) == (2, versions, [])

    (model / "lineage.json").unlink()
    result = evaluate(train(dataset, replace(SETTINGS, model=str(model), seed=1)), SCORING)
    assert result.seen == 0
    assert "what it was trained on is not known" in result.describe_seen()[0]


def test_a_run_without_a_stored_lineage_is_traced_from_its_record(runs):
    for run in runs:
        forget_lineage(run)
    assert read_lineage(runs[2]).names == name_versions(runs)
    assert evaluate(runs[2], SCORING).seen == 2

    shutil.rmtree(runs[1].path)
    result = evaluate(runs[2], replace(SCORING, limit=9))
    assert result.seen == 1
    assert "that was resumed is not in this store" in result.lineage_gaps[0]


def test_an_unreadable_version_is_reported_and_the_score_is_redone_when_it_is_back(runs, tmp_path):
    for run in runs:
        forget_lineage(run)
    manifest = runs[0].dataset().home.version_file("versions", runs[0].record.dataset_version).local
    manifest.rename(tmp_path / "manifest")
    result = evaluate(runs[2], SCORING)
    assert result.seen == 1
    assert f"trained on {name_versions(runs)[0]}, whose rows can't be read" in result.lineage_gaps[0]
    (tmp_path / "manifest").rename(manifest)
    result = evaluate(runs[2], SCORING)
    assert (result.seen, result.lineage_gaps) == (2, [])


def test_damaged_fingerprints_are_made_again_from_the_version(runs):
    for file in runs[2].path.glob("lineage/*"):
        file.write_bytes(file.read_bytes()[::-1])
    shutil.rmtree(runs[2].model)
    assert evaluate(train(runs[2].dataset(), runs[2].record.settings, resume_from=runs[1]), SCORING).seen == 2


def test_a_split_that_was_all_seen_is_not_scored(chain):
    corpus, runs, _ = chain
    run = resume(runs[0], build_corpus(corpus, "d", train=[8], test=[1, 2]))
    with pytest.raises(goldline.InputError, match="nothing to score, because the model has seen all 2 test rows"):
        evaluate(run, SCORING)


@pytest.mark.parametrize(("leaks", "seen"), [({}, ["copy", "gold", "dropped"]), ({"leaks": "exact"}, ["copy"])])
def test_sql_is_seen_by_its_wording_or_its_gold_unless_the_rule_is_exact(shop, leaks, seen):
    parent = train(shop.build(valid_questions([1, 2, 3]), tokenizer=BYTES), SETTINGS)
    test = [
        question("WHAT is the order count plus 1?", id="copy"),
        question("Add two to the number of orders.", "select COUNT(*) + 2 from orders;", id="gold"),
        question("What is the order count plus 3", "SELECT id FROM orders WHERE 0", id="dropped"),
        *valid_questions([-1]),
    ]
    run = resume(
        parent, shop.build(valid_questions([4]), test, tokenizer=BYTES, split={"validation": 0, "test": 0} | leaks)
    )
    result = evaluate(run, SCORING)
    assert list(list_seen(run)) == seen
    assert (result.records, result.seen, result.after.whole_file.questions) == (4, len(seen), 4 - len(seen))


def test_a_chat_is_seen_if_a_train_chat_began_with_its_user_turns(tmp_path):
    def chat(name, *texts):
        return {"id": name, "messages": [(reply if n % 2 else user)(text) for n, text in enumerate(texts)]}

    old = [chat("a", "What is the capital of France?", "Paris", "Thanks!", "Bye"), chat("b", "Is 4 > 5?", "No")]
    parent = train(build_traces(tmp_path, old, tokenizer=BYTES), SETTINGS)
    test = [chat("prefix", "what is the capital of France", "It is Paris."), chat("sign", "Is 4 < 5?", "No")]
    run = resume(parent, build_traces(tmp_path, [chat("c", "Name a colour.", "Red")], test, tokenizer=BYTES))
    result = evaluate(run, SCORING)
    assert (list(list_seen(run)), result.records) == (["prefix"], 2)
    examples = run.dataset().examples("test")
    assert result.tokens == sum(stop - start for start, stop in examples[1].targets)


def test_a_state_is_seen_if_it_is_the_same_json_value(tmp_path):
    parent = train(build_decisions(tmp_path, [decision(0, state={"n": 1}), decision(1)], tokenizer=BYTES), SETTINGS)
    test = [decision(5, state={"n": 1.0, "z": None}), decision(6, state={"n": -1})]
    validation = [decision(1, id="again"), decision(3)]
    run = resume(parent, build_decisions(tmp_path, [decision(2)], validation, test, tokenizer=BYTES))
    result = evaluate(run, SCORING)
    assert (list(list_seen(run)), result.scores[0].questions, run.record.validation_seen) == (["d5"], 3, 1)


def test_an_earlier_release_s_score_is_reused_only_if_it_has_no_seen_row(runs):
    for run, seen in ((runs[0], 0), (runs[2], 2)):
        result = evaluate(run, SCORING)
        old_fields = {key: value for key, value in asdict(result).items() if not key.startswith(("seen", "lineage"))}
        with atomic_folder(run.evaluation_folder(SCORING)) as folder:
            (folder / "evaluation.json").write_text(json.dumps(old_fields | {"tokens": 123456}))
        forget_lineage(run)
        assert "An earlier release stored these scores" in run.evaluations()[0].describe_seen()[0]
        again = evaluate(run, SCORING)
        assert (again.seen, again.tokens) == (seen, result.tokens if seen else 123456)
