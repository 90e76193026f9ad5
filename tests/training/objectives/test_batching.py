"""Every objective draws its train rows by the sources' weights."""

import json

import pytest

from goldline.progress import SILENT, WarningRecorder
from goldline.schemas.train import TrainSettings
from goldline.training.distributed import Distributed
from goldline.training.loop import make_objective
from goldline.training.models.loading import load_starting_model
from tests.shop import TINY_MODEL
from tests.traces import build_traces, reply, user


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Plain chats, and then two sources of pairs whose chosen reply recovers from an error. The smaller weighs most."""

    def pair(text):
        return {"prompt": [user(text)], "chosen": [reply("Again.", tool_error="e")], "rejected": [reply("No.")]}

    folder = tmp_path_factory.mktemp("weights")
    sources = {
        "plain": ([{"messages": [user(f"plain {n}"), reply("Yes.")]} for n in range(5)], 4),
        "small": ([pair("small")], 3),
        "large": ([pair(f"large {n}") for n in range(11)], 1),
    }
    for name, (records, _) in sources.items():
        (folder / f"{name}.json").write_text(json.dumps(records))
    weighted = [{"path": folder / f"{name}.json", "weight": weight} for name, (_, weight) in sources.items()]
    return build_traces(folder, None, sources=weighted)


@pytest.mark.parametrize(
    ("objective", "expected"), [("sft", [4, 3, 1]), ("sdpo", [0, 6, 2]), ("dpo", [0, 2 * 6, 2 * 2])]
)
def test_a_batch_follows_the_weights_of_the_sources_that_the_objective_can_use(dataset, objective, expected):
    settings = TrainSettings(TINY_MODEL, objective, batch_size=8).resolve_for_dataset("traces", "examples")
    model, recorder = load_starting_model(settings, dataset).model, WarningRecorder(SILENT)
    batch = next(make_objective(model, dataset, settings, Distributed(model.device), recorder).batches(0))
    inputs = [arrays.get("inputs", arrays.get("input_ids")) for arrays in batch.micro_batches]
    text = "".join(dataset.tokenizer().decode(ids.ravel().tolist()) for ids in inputs)
    assert [text.count(name) for name in ("plain", "small", "large")] == expected
    assert any("plain.json has no train row" in warning for warning in recorder.warnings) == (objective != "sft")
