"""Direct preference optimization: its loss against TRL's, its batches, resuming, and its scores."""

import json
import math
import shutil
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import goldline
from goldline.errors import InputError
from goldline.progress import SILENT, WarningRecorder
from goldline.schemas.objectives import DpoSettings, SftFirstSettings
from goldline.schemas.train import EvaluateSettings, LoraSettings, TrainSettings
from goldline.training import steps
from goldline.training.distributed import Distributed
from goldline.training.evaluation.evaluate import evaluate
from goldline.training.loop import make_objective, train
from goldline.training.models import lora
from tests.traces import build_traces, decode_targets, reply, user
from tests.training.runs import save_random_model, weights

TEMPLATE = (
    "{% for m in messages %}<bos>{{ m.role }}\n{{ m.content }}<eos>{% endfor %}"
    "{% if add_generation_prompt %}<bos>assistant\n{% endif %}"
)
BETA = 0.3


def pair(number):
    """Return a pair in TRL's form. Lengths differ, and some prompts have an assistant turn of their own."""
    earlier = [user("Hello."), reply("Hello, how can I help?")] if number % 2 else []
    return {
        "id": f"p{number}",
        "prompt": [*earlier, user(f"Is shelf {number} full?")],
        "chosen": [reply(f"Yes{', yes' * (number % 3)}, shelf {number} is full.")],
        "rejected": [reply(f"No{' no' * (number % 5)} idea about {number}")],
    }


def chat(number):
    return {"id": f"c{number}", "messages": [user(f"Count to {number}."), reply(f"I reached {number}.")]}


TRAIN_PAIRS = [pair(number) for number in range(5)]
TEST_PAIRS = [pair(number) for number in range(10, 14)]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A dataset in which each split has pairs and one plain chat, and a random model for it."""
    folder = tmp_path_factory.mktemp("pairs")
    dataset = build_traces(folder, [chat(1), *TRAIN_PAIRS], [chat(2), *TEST_PAIRS], template=TEMPLATE)
    save_random_model(dataset, folder / "model")
    return dataset, folder / "model"


@pytest.fixture
def dataset(built, tmp_path):
    return goldline.open(shutil.copytree(built[0].folder, tmp_path / "copy"))


@pytest.fixture
def settings(built):
    return TrainSettings(str(built[1]), "dpo", steps=6, batch_size=3, device="cpu", dpo=DpoSettings(BETA))


def gradient_of(model):
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters() if parameter.requires_grad])


def move_weights(model):
    """Change the trainable weights, always in the same way, so that the model differs from its reference."""
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.02 * torch.randn(parameter.shape, generator=generator)


def make_trl_trainer(model, reference, records, settings, folder):
    import datasets
    from trl import DPOConfig, DPOTrainer

    config = DPOConfig(str(folder), beta=BETA, use_cpu=True, bf16=False, gradient_checkpointing=False, report_to=[])
    tokenizer = AutoTokenizer.from_pretrained(settings.model)
    records = datasets.Dataset.from_list(records)
    return DPOTrainer(model, reference, config, train_dataset=records, processing_class=tokenizer)


@pytest.mark.parametrize(("use_lora", "micro_batch_tokens"), [(False, None), (False, 1), (True, None)])
def test_the_loss_and_gradient_equal_trls(dataset, settings, tmp_path, use_lora, micro_batch_tokens):
    """TRL tokenizes the records by itself, and with LoRA its reference is the model with the adapters off."""
    ours, theirs, reference = (AutoModelForCausalLM.from_pretrained(settings.model) for _ in range(3))
    if use_lora:
        lora.add_adapters(ours, LoraSettings(4), seed=0)
        theirs, reference = lora.add_adapters(theirs, LoraSettings(4), seed=0), None
    distributed = Distributed(ours.device)
    settings = replace(settings, batch_size=len(TRAIN_PAIRS), micro_batch_tokens=micro_batch_tokens)
    objective = make_objective(ours, dataset, settings, distributed, SILENT)
    trainer = make_trl_trainer(theirs, reference, TRAIN_PAIRS, settings, tmp_path)
    move_weights(ours)
    move_weights(theirs)

    batch = steps.to_tensors(next(objective.batches(0)), ours.device)
    metrics = steps.accumulate_metrics(objective.loss_module.train(), batch, distributed)
    expected_loss = trainer.compute_loss(theirs.train(), trainer.data_collator(list(trainer.train_dataset)))
    expected_loss.backward()
    assert abs(expected_loss.item() - math.log(2)) > 0.01
    assert metrics["loss"].item() == pytest.approx(expected_loss.item(), rel=1e-4)
    assert (gradient_of(ours) - gradient_of(theirs)).norm() < 1e-4 * gradient_of(theirs).norm()


def test_sft_and_the_token_stream_have_only_the_chosen_replies(dataset):
    chosen = [f"{record['chosen'][0]['content']}<eos>" for record in TRAIN_PAIRS]
    assert decode_targets(dataset) == ["I reached 1.<eos>", *chosen]


def test_the_loader_gives_the_chosen_sequences_and_then_the_rejected_ones(dataset):
    _, batch = dataset.loader("train", batch_size=3, shuffle=False, pairs=True)
    replies = [dataset.tokenizer().decode(labels[labels >= 0].tolist()) for labels in batch["labels"]]
    assert replies == [record[side][0]["content"] for side in ("chosen", "rejected") for record in TRAIN_PAIRS[3:]]
    assert (batch["pair"].tolist(), batch["is_chosen"].tolist()) == ([0, 1, 0, 1], [1, 1, 0, 0])


@pytest.mark.parametrize("adapters", [None, LoraSettings(4, dropout=0.1)])
def test_a_resumed_run_has_the_same_reference_and_ends_with_the_same_weights(dataset, settings, adapters):
    settings = replace(settings, lora=adapters, checkpoint_every=3, learning_rate=0.01)
    run = train(dataset, settings)
    expected = weights(run)
    assert run.metrics()[0].loss == pytest.approx(math.log(2))
    assert run.metrics()[-1].objective["margin"] > 1
    for folder in (run.model, max(run.checkpoints.iterdir())):
        shutil.rmtree(folder)
    assert weights(train(dataset, settings)) == expected


def test_held_out_scores_equal_those_worked_out_with_transformers(dataset, settings):
    recorder = WarningRecorder(SILENT)
    run = train(dataset, replace(settings, learning_rate=0.003), recorder)
    assert "dpo leaves out 1 of the 6 train rows" in recorder.warnings[0]
    tokenizer = AutoTokenizer.from_pretrained(settings.model)
    before, after = (AutoModelForCausalLM.from_pretrained(folder) for folder in (settings.model, run.model))

    def reward(record, side):
        prompt = tokenizer.apply_chat_template(record["prompt"], add_generation_prompt=True)["input_ids"]
        ids = torch.tensor([tokenizer.apply_chat_template(record["prompt"] + record[side])["input_ids"]])
        labels = ids.masked_fill(torch.arange(ids.shape[1]) < len(prompt), -100)
        loss_drop = before(ids, labels=labels).loss - after(ids, labels=labels).loss
        return BETA * loss_drop.item() * (ids.shape[1] - len(prompt))

    margins = {record["id"]: reward(record, "chosen") - reward(record, "rejected") for record in TEST_PAIRS}
    evaluation = evaluate(run, EvaluateSettings())
    assert evaluation.after.margin == pytest.approx(sum(margins.values()) / 4, rel=1e-3)
    assert evaluation.after.accuracy.correct == sum(margin > 0 for margin in margins.values())
    lines = map(json.loads, (run.evaluation_folder(EvaluateSettings()).local / "pairs.jsonl").read_text().splitlines())
    assert {line["row_id"]: line["margin"] for line in lines} == pytest.approx(margins, rel=1e-3)
    assert evaluation.caption() == "Scores on 4 preference pairs in 5 test rows, after skipping 1 that are not pairs"
    assert run.evaluations() == [evaluation]


def test_a_pair_that_an_earlier_run_trained_on_is_not_scored(built, settings, tmp_path):
    keys = {"tokenizer": {"name": settings.model, "context": 512}}
    earlier = train(build_traces(tmp_path / "earlier", TEST_PAIRS[:3], **keys), replace(settings, steps=1))
    later = build_traces(tmp_path / "later", TRAIN_PAIRS, TEST_PAIRS, **keys)
    evaluation = evaluate(train(later, replace(settings, model=str(earlier.model), steps=1)), EvaluateSettings())
    assert (evaluation.records, evaluation.seen, evaluation.pairs) == (4, 3, 1)


def test_quantization_does_not_count_as_a_margin(dataset, settings):
    run = train(dataset, replace(settings, steps=1, learning_rate=1e-12, lora=LoraSettings(4, nf4=True)))
    assert evaluate(run, EvaluateSettings()).after.margin == pytest.approx(0, abs=1e-4)


def test_a_dataset_without_pairs_is_refused_before_anything_is_trained(settings, tmp_path):
    dataset = build_traces(tmp_path, [chat(1), chat(2)])
    with pytest.raises(InputError, match="none of the 2 train rows is a preference pair"):
        train(dataset, replace(settings, sft_first=SftFirstSettings(steps=1)))
    assert not (dataset.folder / "runs").exists()
