"""The `grpo` objective: its loss, its sampling and its rollouts."""

import json
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

import goldline
from benchmarks.synthetic import write_synthetic_dataset
from goldline import InputError
from goldline.commands.predict import predict
from goldline.progress import SILENT, LogProgress
from goldline.schemas.objectives import GrpoSettings, SdpoSettings, SftFirstSettings
from goldline.schemas.train import EvaluateSettings, LoraSettings, TrainSettings
from goldline.store.runs import Run
from goldline.tokenizing.windows import Window
from goldline.training.evaluation.evaluate import evaluate
from goldline.training.generation import Generator, Request
from goldline.training.loop import train
from goldline.training.models.loading import load_starting_model
from goldline.training.objectives import grpo_loss
from goldline.training.objectives.hints import make_default_hint
from goldline.training.objectives.rollouts import Rollout, RolloutWorker
from tests.shop import TINY_MODEL, Shop, question, valid_questions
from tests.traces import PLAIN_TEMPLATE, build_traces, decode_targets
from tests.training.runs import weights

CPU = torch.device("cpu")
SFT_STAGE = SftFirstSettings(steps=70, learning_rate=0.01)
GRPO = GrpoSettings(max_new_tokens=24)
SETTINGS = TrainSettings(
    TINY_MODEL, "grpo", steps=4, batch_size=2, learning_rate=0.001, sft_first=SFT_STAGE, grpo=GRPO, checkpoint_every=70
)

# Each completion's token ids and loss mask. The second has a tool's output in its middle, and the last two are equal.
COMPLETIONS = [
    ([20], [(0, 1)]),
    ([21, 22, 23, 24, 25], [(0, 2), (4, 5)]),
    ([26, 27, 2], [(0, 3)]),
    ([26, 27, 2], [(0, 3)]),
]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """A dataset of counting questions. The tests share it, so that each `sft` stage is trained only once."""
    shop = Shop(tmp_path_factory.mktemp("shop"))
    sources = [
        {"path": shop.write(f"{split}.jsonl", valid_questions(numbers)).name, "split": split}
        for split, numbers in (("train", range(3)), ("validation", [4]), ("test", [5]))
    ]
    return shop.build(
        sources=sources, sql={"template": "{{ question }}"}, tokenizer={"train": 400, "chat_template": PLAIN_TEMPLATE}
    )


def make_random_model(dataset, seed):
    """Make a model whose weights are large enough that its predictions are far from uniform."""
    return load_starting_model(TrainSettings(TINY_MODEL | {"initializer_range": 0.1}, seed=seed), dataset).model


def make_group(prompt):
    """Make a rollout of this prompt for each of `COMPLETIONS`."""
    return [
        Window(prompt + ids, [(len(prompt) + start, len(prompt) + stop) for start, stop in spans], [])
        for ids, spans in COMPLETIONS
    ]


def make_trl_inputs(prompt, rewards, loss_type, old_model, reference_model):
    """Give the same group as `make_group`, in the padded form that TRL's loss takes."""
    prompt_ids = torch.tensor([prompt] * len(COMPLETIONS))
    completion_ids = torch.tensor([ids + [0] * (5 - len(ids)) for ids, _ in COMPLETIONS])
    loss_mask = [
        [any(start <= index < stop for start, stop in spans) for index in range(5)] for _, spans in COMPLETIONS
    ]

    def compute_log_probs(model):
        logits = model(torch.hstack([prompt_ids, completion_ids])).logits[:, len(prompt) - 1 : -1]
        return (logits / 0.7).log_softmax(2).gather(2, completion_ids[..., None])[..., 0].detach()

    return {
        "prompt_ids": prompt_ids,
        "prompt_mask": torch.ones_like(prompt_ids),
        "completion_ids": completion_ids,
        "completion_mask": (completion_ids > 0).long(),
        "tool_mask": torch.tensor(loss_mask).long(),
        "advantages": (rewards - rewards.mean()) / (rewards.std() + 1e-4 if loss_type == "grpo" else 1),
        "old_per_token_logps": compute_log_probs(old_model),
        "ref_per_token_logps": compute_log_probs(reference_model),
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss_type", "kl", "max_length"), [("dr_grpo", 0, 0), ("dr_grpo", 0.3, 99), ("grpo", 0.3, 18), ("grpo", 0, 99)]
)
def test_the_loss_and_gradient_match_trl_however_rollouts_are_packed(dataset, tmp_path, loss_type, kl, max_length):
    from transformers import AutoTokenizer
    from trl import GRPOConfig, GRPOTrainer

    settings = GrpoSettings(4, max_new_tokens=9, temperature=0.7, loss=loss_type, kl=kl)
    model, old_model, reference_model = (make_random_model(dataset, seed) for seed in range(3))
    prompts_and_rewards = [([5, 6, 7], [1, 0, 0, 0]), ([*range(8, 20)], [0, 0, 1, 1]), ([9, 9], [1, 1, 1, 1])]

    sequences = []
    for prompt, rewards in prompts_and_rewards:
        sequences += grpo_loss.pack_group(make_group(prompt), rewards, settings, 12, max_length)
    actual = 0
    for micro_batch in grpo_loss.make_micro_batches(sequences, 40, CPU):
        batch = {name: torch.from_numpy(array) for name, array in micro_batch.items()}
        batch["old_log_probs"] = grpo_loss.compute_log_probs(old_model, batch, 0.7).detach()
        batch["reference_log_probs"] = grpo_loss.compute_log_probs(reference_model, batch, 0.7).detach()
        actual += grpo_loss.compute_policy_loss(grpo_loss.compute_log_probs(model, batch, 0.7), batch, settings)["loss"]

    dataset.save_tokenizer(tmp_path)
    options = {"max_completion_length": 9, "temperature": 0.7, "loss_type": loss_type, "gradient_checkpointing": False}
    config = GRPOConfig(tmp_path, use_cpu=True, bf16=False, **options)
    prompts, tokenizer = goldline.prompt_dataset(dataset), AutoTokenizer.from_pretrained(tmp_path)
    trainer = GRPOTrainer(model, goldline.SqlReward(dataset), config, prompts, processing_class=tokenizer)
    trainer.beta, trainer.current_gradient_accumulation_steps = kl, 1
    expected = 0
    for prompt, rewards in prompts_and_rewards:
        inputs = make_trl_inputs(prompt, torch.tensor(rewards).float(), loss_type, old_model, reference_model)
        expected += trainer._compute_loss(model, inputs) / len(prompts_and_rewards)

    torch.testing.assert_close(actual, expected)
    gradients = (torch.autograd.grad(loss, list(model.parameters())) for loss in (actual, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_samples_follow_the_models_distribution_and_do_not_depend_on_their_batch(dataset):
    model = load_starting_model(TrainSettings(TINY_MODEL | {"initializer_range": 0.5}), dataset).model

    def sample(prompts, max_new_tokens, batch_size):
        requests = [Request(prompt, np.random.default_rng(seed)) for seed, prompt in enumerate(prompts)]
        return Generator(dataset.tokenizer(), range(40), max_new_tokens, 0.8).generate(model, requests, batch_size)

    prompts = [[5, 6, 7]] * 4 + [[8] * 9] * 4
    assert sample(prompts, 12, 8) == sample(prompts, 12, 1)
    assert len(set(map(len, sample(prompts, 12, 8)))) > 2
    counts = Counter(token for (token,) in sample([[5, 6, 7]] * 4000, 1, 4000))
    expected = (model(torch.tensor([[5, 6, 7]])).logits[0, -1] / 0.8).softmax(0).tolist()
    assert [counts[token] / 4000 for token in range(len(expected))] == pytest.approx(expected, abs=0.025)


def test_the_starting_model_is_the_sft_run_and_each_steps_first_group_is_saved(dataset):
    run = train(dataset, SETTINGS)
    sft_run = Run.of(dataset, TrainSettings(TINY_MODEL, steps=SFT_STAGE.steps, learning_rate=SFT_STAGE.learning_rate))
    evaluate_settings = EvaluateSettings(max_new_tokens=24)
    assert evaluate(run, evaluate_settings).before == evaluate(sft_run, evaluate_settings).after
    traces = [json.loads(line) for line in run.rollouts_path.read_text().splitlines()]
    assert Counter(trace["step"] for trace in traces) == dict.fromkeys(range(1, 5), 8)
    assert run.metrics()[-1].validation_loss in (0, 1)


@pytest.mark.parametrize(
    "changes",
    [
        {"grpo": replace(GRPO, loss="grpo", kl=0.1, updates=3, clip=0.01), "lora": LoraSettings(4, dropout=0.1)},
        {"turns": 3, "sdpo": SdpoSettings(alpha=0.5), "activation_checkpointing": True},
    ],
)
def test_a_resumed_run_ends_with_the_same_weights_and_rollouts(dataset, changes):
    train(dataset, replace(SETTINGS, **changes).first_stage())
    settings = replace(SETTINGS, checkpoint_every=2, **changes)
    run = train(dataset, settings)
    expected = (weights(run), run.rollouts_path.read_text())
    step_metrics = [step.objective for step in run.metrics()]
    for folder in (run.model, run.checkpoints / "step-00000004"):
        shutil.rmtree(folder)
    assert (weights(train(dataset, settings)), run.rollouts_path.read_text()) == expected
    for name in ["divergence", "error_rate"] if settings.sdpo else ["kl", "clipped"]:
        assert max(metrics[name] for metrics in step_metrics) > 0


def test_the_reward_rises_after_sft_on_targets_of_which_half_are_wrong(tmp_path):
    dataset = write_synthetic_dataset(tmp_path / "halves", "grpo", 64, 20)
    run = train(dataset, replace(SETTINGS, steps=25, batch_size=4, learning_rate=0.003))
    rewards = [step.objective["reward"] for step in run.metrics()]
    assert np.mean(rewards[:2]) < 0.6 < 0.75 < np.mean(rewards[-4:])


def test_a_gold_answer_of_zero_gets_a_warning(shop):
    messages, zero = [], question("None?", "SELECT count(*) FROM orders WHERE size > 9")
    train(
        shop.build([*valid_questions([1]), zero]),
        replace(SETTINGS, steps=1, sft_first=None),
        LogProgress(messages.append),
    )
    assert messages[0].startswith("The gold answer of 1 train questions is 0")


def script_replies(worker, monkeypatch, *replies):
    """Replace generation with these replies, one for each turn."""
    script = iter(replies)

    def write(self, model, requests, *_):
        return [[*worker.encoder.ids(next(script)), 2] for _ in requests]

    monkeypatch.setattr(Generator, "generate", write)


@pytest.mark.parametrize("turns", [1, 2])
def test_a_lucky_count_earns_nothing_in_training_or_validation_and_needs_no_warning(shop, monkeypatch, turns):
    gold = "SELECT count(*) FROM orders WHERE size > 9"
    sources = [
        {"path": shop.write(f"{split}.jsonl", [question(f"{split}?", gold)]).name, "split": split}
        for split in ("train", "validation")
    ]
    dataset = shop.build(sources=sources, sql={"test_suite": True}, split={"leaks": "exact", "test": 0})
    messages, metrics = [], []
    for seed, reply in enumerate([gold.replace("*", "id"), gold.replace(">", ">=")]):
        ids = [*dataset.tokenizer().encode(reply, add_special_tokens=False).ids, 2]
        monkeypatch.setattr(Generator, "generate", lambda self, model, requests, *_, ids=ids: [ids] * len(requests))
        settings = replace(SETTINGS, steps=1, batch_size=1, sft_first=None, turns=turns, seed=seed)
        metrics += train(dataset, settings, LogProgress(messages.append)).metrics()
    assert [(step.objective["reward"], step.validation_loss) for step in metrics] == [(1, 0), (0, 1)]
    assert not any("gold answer of" in message for message in messages)


def test_a_rollout_uses_each_tool_masks_their_output_and_is_saved_as_a_trace(dataset, monkeypatch, tmp_path):
    replies = [
        "DESCRIBE returns",
        "SAMPLE Orders",
        "SAMPLE order",
        "QUERY SELECT sise FROM orders",
        "DROP TABLE orders",
        "QUERY SELECT a.id FROM orders a, orders b",
        "SELECT count(*) FROM orders",
    ]
    worker = RolloutWorker(dataset, 8)
    script_replies(worker, monkeypatch, *replies)
    rollout = Rollout(worker.make_task(dataset.rows("train").to_pylist()[0]))
    worker.run(None, [rollout], 1)
    trace, window = rollout.to_trace(), rollout.window
    opening, described, sampled, _, failed, refused, joined = (turn["content"] for turn in trace["turns"][::2])
    assert ("Tables: customers, orders, returns, oldest\n" in opening, "CREATE" in opening) == (True, False)
    assert described == "CREATE TABLE returns (order_id integer REFERENCES orders(id), cause text);"
    assert sampled.splitlines()[::5] == ["id | customer_id | total | size", "5 | NULL | 1.0 | 2"]
    assert (failed, refused) == ("Error: no such column: sise", "Error: The statement is DROP, not a query.")
    assert (joined.splitlines()[6:], trace["final_reward"]) == (["(more rows)"], 1)
    recoveries = [turn for turn in trace["turns"][1::2] if "tool_error" in turn]
    hints = [make_default_hint(turn["tool_error"], turn["error_meta"]) for turn in recoveries]
    assert hints[:2] == [
        "Hint: the tables are customers, orders, returns, oldest.",
        "Hint: orders has id, customer_id, total, size.",
    ]
    decode = dataset.tokenizer().decode
    assert [decode(window.ids[start:stop]) for start, stop in window.targets] == replies
    rebuilt = build_traces(tmp_path, [trace], context=2000)
    assert decode_targets(rebuilt) == [f"{reply}<eos>" for reply in replies]
    assert rebuilt.rows("train", ["tool_errors", "recoveries"]).to_pylist() == [{"tool_errors": 3, "recoveries": 3}]
    assert decode(window.ids, False) + "\n" == rebuilt.tokenizer().decode(rebuilt.tokens("train")[:].tolist(), False)


def test_a_rollout_that_spends_its_turns_on_tools_earns_nothing(dataset, monkeypatch):
    worker = RolloutWorker(dataset, 2)
    script_replies(worker, monkeypatch, *["QUERY SELECT count(*) FROM orders"] * 2)
    rollout = Rollout(worker.make_task(dataset.rows("train").to_pylist()[0]))
    worker.run(None, [rollout], 1)
    assert (len(rollout.exchanges), rollout.reward, rollout.answer.text) == (2, 0, "")


def test_multi_turn_sft_trains_a_model_to_inspect_the_tables_and_then_answer(shop):
    questions = [question(f"{number} orders?") for number in range(1, 5)]
    dataset = shop.build(questions[:3], questions[3:], split={"validation": 0, "test": 0, "leaks": "exact"})
    run = train(dataset, TrainSettings(TINY_MODEL, steps=70, learning_rate=0.01, turns=2))
    evaluate_settings = EvaluateSettings(max_new_tokens=24)
    examples = RolloutWorker(dataset, 2).make_demonstrations("train", SILENT)
    targets = [dataset.tokenizer().decode(examples[0].ids[start:stop].tolist()) for start, stop in examples[0].targets]
    assert targets == ["DESCRIBE orders", "SELECT count(*) FROM orders"]
    assert evaluate(run, evaluate_settings).after.audited.correct == 1
    (record,) = predict(run, [{"question": "5 orders?", "database": "shop"}], None, evaluate_settings, SILENT, "cpu")
    assert record["sql"] == targets[1]


@pytest.mark.parametrize(
    ("training", "message"),
    [
        ({"grpo": {}}, "grpo goes with `objective: grpo`"),
        ({"objective": "grpo", "sdpo": {}}, "Set `turns` to 2 or more"),
        ({"objective": "grpo", "grpo": {"group_size": 1}}, "group_size is 1. Give 2 or more"),
        ({"objective": "grpo", "grpo": {"groupsize": 4}}, 'Did you mean "group_size"'),
        ({"objective": "sdpo"}, "sdpo is not for this kind of data. Use sft or grpo"),
        ({"objective": "grpo", "turns": 2, "sdpo": {"hint_function": "absent.py:hint"}}, "no such Python file"),
    ],
)
def test_invalid_settings_are_refused_with_their_line_number(shop, training, message):
    with pytest.raises(InputError, match=rf"recipe.yaml:8: .*{message}"):
        shop.build(valid_questions([1]), training={"model": TINY_MODEL, **training})
