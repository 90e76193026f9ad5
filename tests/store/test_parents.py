"""`train.continue_from: previous`: which run is continued, and what `gc` and `copy` do about it."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file

import goldline
from goldline.commands.run_diff.command import open_run_pair
from goldline.errors import InputError
from goldline.lineage.history import read_lineage
from goldline.progress import LogProgress
from goldline.schemas.objectives import SftFirstSettings
from goldline.schemas.train import EvaluateSettings, LoraSettings, TrainSettings
from goldline.store.parents import find_parent
from goldline.store.runs import Run
from goldline.training.evaluation.evaluate import evaluate, load_run_model
from goldline.training.loop import train
from tests.corpus import Corpus, documents
from tests.decisions import build_decisions, decision
from tests.lineage.test_seen import BYTES, build_corpus
from tests.shop import TINY_MODEL, invoke_cli
from tests.traces import build_traces
from tests.training.objectives.test_dpo import TRAIN_PAIRS
from tests.training.runs import save_random_model, weights

SETTINGS = TrainSettings(
    TINY_MODEL, steps=2, batch_size=2, checkpoint_every=1, device="cpu", continue_from="previous", report_to=[]
)
SCORING = EvaluateSettings()


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Three versions of a corpus, and a finished run on the first. The second holds out a train row of the first."""
    corpus = Corpus(tmp_path_factory.mktemp("parents"))
    splits = [([1, 2], [20, 21]), ([3, 4], [1, 20, 21]), ([5, 6], [20, 21])]
    versions = [build_corpus(corpus, "d", train=train_rows, test=test_rows) for train_rows, test_rows in splits]
    train(versions[0], SETTINGS)
    return versions


@pytest.fixture
def versions(built, tmp_path):
    folder = shutil.copytree(built[0].folder, tmp_path / "store" / "corpus")
    return [goldline.open(f"{folder}@{dataset.version}") for dataset in built]


@pytest.fixture
def first(versions):
    return Run.of(versions[0], SETTINGS)


def stop_in_second_step(dataset, settings=SETTINGS):
    """Start a run, and leave it with a checkpoint of its first step."""

    def stop(metrics):
        if metrics.step == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(dataset, settings, on_step=stop)
    return Run.of(dataset, settings)


def choose(dataset, settings=SETTINGS):
    """Return the parent that a new run would have, and what the user would be told."""
    messages = []
    parent = find_parent(Run.of(dataset, settings), dataset, settings, None, LogProgress(messages.append))
    return parent, "".join(messages)


def test_a_refresh_equals_training_from_the_last_model_and_leaves_out_what_that_has_seen(versions, first):
    assert first.parent is None
    second = train(versions[1], SETTINGS)
    assert second.parent == first
    assert train(versions[1], SETTINGS, on_step=pytest.fail) == second
    assert train(versions[0], SETTINGS, on_step=pytest.fail) == first

    reference = train(versions[1], replace(SETTINGS, model=str(first.model), continue_from=None, learning_rate=1e-3))
    assert weights(second) == weights(reference)
    scores = evaluate(second, SCORING)
    assert (scores.seen, scores.lineage) == (1, [f"corpus@{dataset.version}" for dataset in versions[:2]])
    assert scores.before == evaluate(reference, SCORING).before
    assert scores.before.loss == pytest.approx(evaluate(first, SCORING).after.loss)
    assert json.loads(invoke_cli("diff", second, "--json"))["before"] == first.address


def test_a_stopped_run_keeps_its_parent_and_does_not_overtake_a_newer_one(versions, first, tmp_path):
    elsewhere = shutil.copytree(versions[1].folder, tmp_path / "elsewhere" / "corpus")
    uninterrupted = train(goldline.open(f"{elsewhere}@{versions[1].version}"), SETTINGS)
    second = stop_in_second_step(versions[1])
    third = train(versions[2], SETTINGS)
    assert third.parent == first

    moved = shutil.move(first.path, tmp_path / "moved")
    with pytest.raises(InputError, match=f"final model of {first}, which is not there"):
        train(versions[1], SETTINGS)
    shutil.move(moved, first.path)
    assert train(versions[1], SETTINGS).parent == first
    assert weights(second) == weights(uninterrupted)
    assert choose(versions[2], replace(SETTINGS, seed=1))[0] == third


def test_lora_adapts_the_parents_merged_model_and_a_moved_model_is_still_the_same(versions, tmp_path):
    save_random_model(versions[0], tmp_path / "start")
    settings = replace(SETTINGS, model=str(tmp_path / "start"), lora=LoraSettings(2), learning_rate=0.05)
    first = train(versions[0], settings)
    settings = replace(settings, model=str((tmp_path / "start").rename(tmp_path / "moved")))
    second = train(versions[1], settings)
    assert (second.parent, read_lineage(second).gaps) == (first, ())
    ids = torch.arange(8)[None]
    adapted = PeftModel.from_pretrained(load_run_model(first), second.path / "adapter")
    torch.testing.assert_close(load_run_model(second)(ids).logits, adapted(ids).logits)

    # A checkpoint has only the adapters, so resuming it on other data needs the same frozen weights.
    assert train(versions[2], replace(settings, steps=3), resume_from=second).parent == first
    save_random_model(versions[0], tmp_path / "moved", initializer_range=0.1)
    assert choose(versions[2], settings)[0] is None
    with pytest.raises(InputError, match=r"began from another `train\.model`"):
        train(versions[2], replace(settings, steps=3), resume_from=second)


def test_another_model_another_tokenizer_or_a_rollback_passes_a_run_over_with_a_warning(versions, first, corpus):
    parent, message = choose(versions[1], replace(SETTINGS, model=TINY_MODEL | {"num_hidden_layers": 2}))
    assert parent is None
    assert message.startswith(f"Warning: The last finished run, {first.name}, can't be continued: it began from")

    second = train(versions[1], SETTINGS)
    invoke_cli("promote", versions[0].address)
    parent, message = choose(versions[2])
    assert parent == first
    assert (
        f"{second.name}, can't be continued: it was trained on corpus@{versions[1].version}, which is held" in message
    )

    shutil.copytree(versions[0].folder, corpus.dataset)
    parent, message = choose(corpus.build(documents(range(9)), tokenizer=BYTES | {"train": 280, "context": 16}))
    assert parent is None
    assert message.endswith("it was trained with another tokenizer. Starting from `train.model`.")


def test_gc_spares_only_the_parents_that_are_needed(versions, first):
    def collect():
        return json.loads(invoke_cli("gc", versions[0].folder, "--keep", 1, "--runs", "--json"))

    second = train(versions[1], SETTINGS)
    result = collect()
    assert (result["runs"], result["spared"][second.address]) == ([first.address], "the next run continues from it")
    third = train(versions[2], SETTINGS)
    assert collect()["spared"][second.address] == f"the run {third.name} continues from it"
    scores = evaluate(third, SCORING)
    assert (len(scores.lineage), scores.lineage_gaps) == (3, [])


def test_a_copy_brings_the_parent_so_that_the_run_resumes_there(versions, first, store):
    second = stop_in_second_step(versions[1])
    result = json.loads(invoke_cli("copy", versions[1].address, store, "--runs", "--json"))
    assert [Run.open(address).name for address in result["runs"]] == [first.name, second.name]
    assert (Run.open(result["runs"][0]).model / "README.md").is_file()
    resumed = train(goldline.open(f"{store}/corpus"), SETTINGS)
    assert weights(resumed) == weights(train(versions[1], SETTINGS))

    # Under the same name, a run with another parent has checkpoints that must not be mixed with these.
    resumed.save_record(replace(resumed.record, continued_from=None))
    invoke_cli("copy", versions[1].address, store, "--runs")
    assert resumed.parent is None


def test_with_sft_first_the_first_stage_continues_the_previous_second_stage(tmp_path):
    settings = replace(SETTINGS, objective="dpo", steps=1, sft_first=SftFirstSettings(steps=1))
    first = train(build_traces(tmp_path, TRAIN_PAIRS[:2], tokenizer=BYTES), settings)
    second = train(build_traces(tmp_path, TRAIN_PAIRS[2:], tokenizer=BYTES), settings)
    assert (second.parent.record.settings.objective, second.parent.parent) == ("sft", first)
    assert len(second.record.lineage) == 2
    assert open_run_pair(second.address, None) == (first, second), "`diff` passes over the sft stage"
    assert open_run_pair(first.address, None) == (first.parent, first)


def test_a_context_that_is_too_long_for_the_parent_names_the_parent(versions, first):
    context = 2 * versions[0].manifest.tokenizer.context
    with pytest.raises(InputError, match=f"continues from {first.name}.*remove `train.continue_from`"):
        train(versions[1], replace(SETTINGS, context=context))


def test_an_encoder_keeps_its_head_and_markers(tmp_path):
    first = train(build_decisions(tmp_path, [decision(1), decision(2)]), SETTINGS)
    second = train(build_decisions(tmp_path, [decision(3), decision(4)]), replace(SETTINGS, learning_rate=1e-12))
    torch.testing.assert_close(*(load_file(run.model / "model.safetensors") for run in (first, second)))
