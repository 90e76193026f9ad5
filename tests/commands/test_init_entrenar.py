"""Manifests in the style of real entrenar projects become recipes that run."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from transformers import AutoConfig

import goldline
from goldline import InputError
from goldline.commands.init.command import write_first_recipe
from goldline.progress import SILENT
from goldline.schemas.train import TrainSettings
from goldline.tokenizing.vocabulary import Vocabulary
from goldline.training.loop import train
from tests.corpus import prose

ARCHITECTURE = {
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "intermediate_size": "1K",
    "max_position_embeddings": "2K",
    "vocab_size": "32K",
    "rope_theta": 500.0,
}
DATA = {"train": "data/train/", "val": "data/val/", "tokenizer": "models/bpe/tokenizer.json", "seq_len": "1_6"}


def convert(project, **manifest):
    """Convert a manifest that is two folders below the project's root, and return the recipe and its warnings."""
    path = project / "configs/train/job.yaml"
    path.parent.mkdir(parents=True)
    path.write_text(yaml.safe_dump(manifest))
    draft = write_first_recipe(str(path), project / "recipe.yaml", None, SILENT)
    return yaml.safe_load((project / "recipe.yaml").read_text()), "\n".join(draft.warnings)


def test_pretraining_from_scratch_on_token_ids_runs_with_paths_from_the_projects_root(tmp_path):
    tokenizer = Vocabulary.train(map(prose, range(9)), 300, None).tokenizer()
    (tmp_path / "models/bpe").mkdir(parents=True)
    tokenizer.save(str(tmp_path / DATA["tokenizer"]))
    for split, numbers in (("train", range(60)), ("val", range(60, 63))):
        ids = pa.array([tokenizer.encode(prose(number)).ids for number in numbers], pa.list_(pa.uint32()))
        (tmp_path / DATA[split]).mkdir(parents=True)
        pq.write_table(pa.table({"input_ids": ids}), tmp_path / DATA[split] / "0.parquet")

    recipe, _ = convert(
        tmp_path,
        model={"path": ".", "architecture": ARCHITECTURE},
        data=DATA | {"input_column": "input_ids", "batch_size": 2},
        training={"max_steps": 2, "save_interval": 1},
    )
    dataset = goldline.build(tmp_path / "recipe.yaml", store=tmp_path / "store", workers=1)
    assert dataset.manifest.rows["validation"] == 3
    run = train(dataset, TrainSettings.from_fields(recipe["train"] | {"device": "cpu"}))
    config = AutoConfig.from_pretrained(run.model)
    assert (config.num_key_value_heads, config.intermediate_size, config.max_position_embeddings) == (2, 1024, 2048)
    assert (config.rope_parameters["rope_theta"], run.record.settings.context, run.record.steps_done) == (500, 16, 2)


@pytest.mark.parametrize("has_weights", [True, False])
def test_a_checkpoint_is_the_starting_model_only_if_it_is_there(tmp_path, monkeypatch, has_weights):
    monkeypatch.chdir(tmp_path)
    Path("checkpoints/v1").mkdir(parents=True)
    if has_weights:
        Path("checkpoints/v1/model-best.apr").touch()
    recipe, warnings = convert(tmp_path, model={"path": "./checkpoints/v1/", "architecture": ARCHITECTURE}, data=DATA)
    assert ("v1 has no weights, so the model is trained from scratch" in warnings) != has_weights
    assert (recipe["train"]["model"] == "checkpoints/v1") == has_weights
    assert recipe["train"]["overrides" if has_weights else "model"]["num_key_value_heads"] == 2
    assert recipe["sources"][0]["path"] == "data/train"


def test_distillation_is_refused_with_the_reason(tmp_path):
    with pytest.raises(InputError, match="distils a teacher model"):
        convert(tmp_path, teacher={"model": "org/large"}, student={"checkpoint": "small.apr"})
