"""`goldline train --dry-run`, and the memory estimate behind it."""

import json
import re
import shlex

import pytest
import torch
from typer.testing import CliRunner

from benchmarks.memory import MODELS, TOLERANCE, Case, compare, describe_model
from goldline import InputError
from goldline.cli import app
from goldline.schemas.train import LoraSettings, TrainSettings
from goldline.training.memory.estimate import MemoryEstimator, Placement
from goldline.training.memory.gpus import GIB, Gpu, parse_gpu
from goldline.training.memory.sizes import read_sizes
from goldline.training.models import lora
from goldline.training.models.empty import build_empty_model
from tests.shop import TINY_MODEL, question, valid_questions
from tests.traces import build_traces
from tests.training.runs import save_random_model

LLAMA_8B_PARAMETERS = 8_030_261_248
SMALL_MODEL = describe_model("llama", 2, 1024, 3584, 8, 4096, num_key_value_heads=2)


@pytest.fixture
def recipe(shop):
    """A recipe that was never built, for an 8B model of which there is only the config.json."""
    (shop.folder / "llama").mkdir()
    (shop.folder / "llama" / "config.json").write_text(json.dumps(MODELS["Llama 3 8B"]))
    return shop.recipe(valid_questions(range(3)), valid_questions([9]), training={"model": "./llama"}, tokenizer={})


def dry_run(recipe, *options):
    return CliRunner().invoke(app, ["train", str(recipe), "--dry-run", *options], catch_exceptions=False)


def dry_run_json(recipe, *options):
    return json.loads(dry_run(recipe, "--json", *options).stdout)


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        Case("FSDP", "small", "text", 4, {"distributed": "fsdp", "batch_size": 16}, evaluates=True, context=512),
        Case("LoRA", "small", "pairs", 1, {"objective": "dpo", "batch_size": 2, "lora": {}}, context=512),
    ],
    ids=lambda case: case.name,
)
def test_the_estimate_is_near_a_measurement_on_fake_tensors(case, tmp_path):
    results = list(compare(case, SMALL_MODEL, parse_gpu("H100"), tmp_path))
    assert len(results) == 1 + case.evaluates
    for phase, measured, estimated, _ in results:
        assert estimated == pytest.approx(measured, rel=TOLERANCE), phase


def test_an_8b_model_is_sharded_over_eight_cards_without_weights_a_dataset_or_a_store(recipe):
    result = dry_run(recipe, "--gpu", "h100", "--gpu-count", "8", "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["fits"], report["dataset"]) == (0, True, None)
    assert (report["parameters"], report["longest_sequence"]) == (LLAMA_8B_PARAMETERS, 2048)
    training, evaluation = report["phases"]
    assert training["distributed"] == "fsdp"
    assert training["memory"]["weights"] == 4 * LLAMA_8B_PARAMETERS / 8
    assert training["memory"]["optimizer"] == 8 * LLAMA_8B_PARAMETERS / 8
    assert evaluation["memory"]["weights"] == 2 * LLAMA_8B_PARAMETERS
    assert "not built yet" in report["notes"][0]
    assert not (recipe.parent / ".goldline").exists()


def test_a_recipe_that_does_not_fit_exits_with_1_and_each_printed_remedy_fits(recipe):
    result = dry_run(recipe, "--gpu", "24GB")
    assert result.exit_code == 1
    assert "The recipe doesn't fit" in result.stdout
    training_advice = result.stdout.split("Training fits with")[1].split("\n\n")[0]
    remedies = re.findall(r"  (--.*)", training_advice)
    assert any("--gpu-count" in remedy for remedy in remedies)
    assert any("train.lora" in remedy for remedy in remedies)
    for remedy in remedies:
        assert dry_run_json(recipe, "--gpu", "24GB", *shlex.split(remedy))["phases"][0]["fits"], remedy


def test_more_gpus_than_a_step_has_rows_are_not_recommended(recipe):
    one_row = ["--set", "train.batch_size=1"]
    (remedy,) = (remedy for remedy in dry_run_json(recipe, *one_row)["training_remedies"] if remedy["gpu_count"] > 1)
    assert remedy["changes"]["train.batch_size"] == remedy["gpu_count"]
    assert "would get no row" in dry_run_json(recipe, *one_row, "--gpu-count", "8")["notes"][-1]
    with pytest.raises(InputError, match="a step has only 1 row to share"):
        dry_run(recipe, *one_row, "--processes", "8")


def test_evaluation_that_does_not_fit_gets_the_largest_batch_that_does(recipe):
    options = ["--set", "train.lora={}", "--set", "evaluate.batch_size=512"]
    report = dry_run_json(recipe, *options)
    assert [phase["fits"] for phase in report["phases"]] == [True, False]
    (remedy,) = report["evaluation_remedies"]
    size = remedy["changes"]["evaluate.batch_size"]
    fits = [dry_run_json(recipe, *options[:3], f"evaluate.batch_size={rows}")["fits"] for rows in (size, 2 * size)]
    assert fits == [True, False]


def test_grpo_reports_its_first_stage_its_sampling_and_its_reference(recipe):
    settings = ["objective=grpo", "sft_first={}", "grpo.kl=0.1", "optimizer=muon", "processes=8"]
    report = dry_run_json(recipe, *(part for setting in settings for part in ("--set", f"train.{setting}")))
    phases = {phase["name"]: phase["memory"] for phase in report["phases"]}
    assert list(phases) == ["sft_first", "training", "sampling", "evaluation"]
    assert (phases["sft_first"]["reference"], phases["training"]["reference"]) == (0, 2 * LLAMA_8B_PARAMETERS / 8)
    assert phases["sampling"]["copies"] == 2 * LLAMA_8B_PARAMETERS
    outside_blocks = 2 * 128256 * 4096 + 65 * 4096
    assert phases["training"]["optimizer"] == 4 * (LLAMA_8B_PARAMETERS + outside_blocks) / 8


def test_a_built_dataset_gives_the_longest_row_unless_the_context_has_changed(shop):
    rows = [*valid_questions(range(3)), question("How many, " * 30)]
    recipe = shop.recipe(rows, training={"model": TINY_MODEL})
    dataset = shop.build(rows, training={"model": TINY_MODEL})
    report = dry_run_json(recipe)
    assert report["dataset"] == dataset.address
    assert report["longest_sequence"] == max(dataset.rows("train")["token_count"].to_pylist())
    assert [phase["name"] for phase in report["phases"]] == ["training"], "there are no held-out rows"
    block = 4 * 32 * 32 + 3 * 32 * 64 + 2 * 32
    assert report["parameters"] == dataset.manifest.tokenizer.vocab_size * 32 + block + 32

    report = dry_run_json(recipe, "--set", "train.context=4096")
    assert (report["dataset"], report["longest_sequence"]) == (None, 4096)


def test_a_long_rejected_reply_counts_for_dpo_only(tmp_path):
    dataset = build_traces(tmp_path, [{"prompt": "Hi", "chosen": "Yes", "rejected": "qx zj " * 40}])
    (rejected,) = dataset.pairs("train")[0].rejected
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text(json.dumps({"name": "traces", "kind": "chat", "sources": "x", "train": {"model": TINY_MODEL}}))
    options = ["--dataset", dataset.address]
    assert dry_run_json(recipe, *options, "--set", "train.objective=dpo")["longest_sequence"] == len(rejected.ids)
    assert dry_run_json(recipe, *options)["longest_sequence"] < len(rejected.ids)


def test_nf4_weights_take_what_the_estimate_says_and_count_the_same_before_and_after_quantizing(dataset, tmp_path):
    model = save_random_model(dataset, tmp_path / "base", hidden_size=64).bfloat16()
    settings = TrainSettings(str(tmp_path / "base"), "sft", lora=LoraSettings(2, nf4=True))
    lora.quantize_to_nf4(model, torch.device("cpu"), torch.bfloat16)
    lora.add_adapters(model, settings.lora, 0)
    scales = [weight.quant_state.absmax for weight in model.parameters() if hasattr(weight, "quant_state")]

    sizes = read_sizes(build_empty_model(settings, 16, 0))
    assert read_sizes(model) == sizes
    estimate = MemoryEstimator(sizes, settings, Placement()).estimate_state()
    assert estimate.weights == sum(tensor.nbytes for tensor in (*model.parameters(), *scales))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("NVIDIA H100", Gpu("H100", 79 * GIB)),
        ("a100 80gb", Gpu("A100-80GB", 79 * GIB)),
        ("4090", Gpu("RTX-4090", round(23.5 * GIB))),
        ("t4", Gpu("T4", round(14.5 * GIB), bfloat16=False)),
        ("48", Gpu("48 GB GPU", 48 * GIB)),
        ("11.5 GiB", Gpu("11.5 GB GPU", round(11.5 * GIB))),
    ],
)
def test_a_gpu_is_named_as_people_type_it(text, expected):
    assert parse_gpu(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [("A100", "Choose A100-40GB or A100-80GB"), ("RTX", "is not a card"), ("0GB", "is not a card"), ("", "is not a")],
)
def test_an_unknown_or_ambiguous_gpu_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse_gpu(text)


def test_the_gpu_options_are_refused_without_dry_run(recipe):
    with pytest.raises(InputError, match="--dry-run"):
        CliRunner().invoke(app, ["train", str(recipe), "--gpu-count", "8"], catch_exceptions=False)
