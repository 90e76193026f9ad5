import json
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

import goldline
from benchmarks.made_up import made_up
from goldline import InputError
from goldline.progress import SILENT, LogProgress
from goldline.schemas.objectives import FirstStage, GrpoSettings, SdpoSettings
from goldline.schemas.train import EvaluateSettings, LoraSettings, TrainSettings
from goldline.store.runs import Run
from goldline.tasks.train import predict
from goldline.tokenizing.windows import Window
from goldline.training.evaluation.evaluate import evaluate
from goldline.training.generation import Generator, Request
from goldline.training.loop import train
from goldline.training.models.loading import starting_model
from goldline.training.objectives import grpo_loss
from goldline.training.objectives.hints import usual_hint
from goldline.training.objectives.rollouts import Rollout, RolloutWorker
from tests.shop import TINY, Shop, question, sound
from tests.traces import PARTED, build_traces, taught
from tests.training.runs import weights

CPU = torch.device("cpu")
FIRST = FirstStage(steps=70, learning_rate=0.01)
GRPO = GrpoSettings(max_new_tokens=24)
SETTINGS = TrainSettings(
    TINY, "grpo", steps=4, batch_size=2, learning_rate=0.001, sft_first=FIRST, grpo=GRPO, checkpoint_every=70
)


@pytest.fixture(scope="module")
def counting(tmp_path_factory):
    """Tests share its `sft` runs."""
    shop = Shop(tmp_path_factory.mktemp("shop"))
    sources = [
        {"path": shop.write(f"{split}.jsonl", sound(numbers)).name, "split": split}
        for split, numbers in (("train", range(3)), ("validation", [4]), ("test", [5]))
    ]
    return shop.build(
        sources=sources, sql={"template": "{{ question }}"}, tokenizer={"train": 400, "chat_template": PARTED}
    )


def lively(dataset, seed):
    return starting_model(TrainSettings(TINY | {"initializer_range": 0.1}, seed=seed), dataset).model


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "kl", "width"), [("dr_grpo", 0, 0), ("dr_grpo", 0.3, 99), ("grpo", 0.3, 18), ("grpo", 0, 99)]
)
def test_the_loss_and_gradient_are_trls_however_episodes_share_lines(counting, tmp_path, loss, kl, width):
    from transformers import AutoTokenizer
    from trl import GRPOConfig, GRPOTrainer

    settings = GrpoSettings(4, max_new_tokens=9, temperature=0.7, loss=loss, kl=kl)
    model, old, reference = (lively(counting, seed) for seed in range(3))
    # The second episode has a tool's output in its middle, and the last two are the same.
    tails = [
        ([20], [(0, 1)]),
        ([21, 22, 23, 24, 25], [(0, 2), (4, 5)]),
        ([26, 27, 2], [(0, 3)]),
        ([26, 27, 2], [(0, 3)]),
    ]
    groups = [
        (
            [Window(prompt + ids, [(len(prompt) + a, len(prompt) + b) for a, b in spans], []) for ids, spans in tails],
            rewards,
        )
        for prompt, rewards in (([5, 6, 7], [1, 0, 0, 0]), ([*range(8, 20)], [0, 0, 1, 1]), ([9, 9], [1, 1, 1, 1]))
    ]
    lines, found = [line for group in groups for line in grpo_loss.lines_of(*group, settings, 12, width)], 0
    for arrays in grpo_loss.passes_of(lines, 40, CPU):
        given = {name: torch.from_numpy(array) for name, array in arrays.items()}
        now, was, first = (grpo_loss.log_probabilities(one, given, 0.7) for one in (model, old, reference))
        sums = grpo_loss.policy_sums(now, given | {"old": was.detach(), "reference": first.detach()}, settings)
        found = found + sums["loss"]

    counting.save_tokenizer(tmp_path)
    options = {"max_completion_length": 9, "temperature": 0.7, "loss_type": loss, "gradient_checkpointing": False}
    config = GRPOConfig(tmp_path, use_cpu=True, bf16=False, **options)
    prompts, tokenizer = goldline.prompt_dataset(counting), AutoTokenizer.from_pretrained(tmp_path)
    trainer = GRPOTrainer(model, goldline.SqlReward(counting), config, prompts, processing_class=tokenizer)
    trainer.beta, trainer.current_gradient_accumulation_steps, expected = kl, 1, 0
    for windows, rewards in groups:
        trunk, rewards = windows[0].targets[0][0], torch.tensor(rewards).float()
        ids = torch.tensor([one.ids + [0] * (trunk + 5 - len(one.ids)) for one in windows])
        learnt = torch.tensor([[any(a <= n < b for a, b in spans) for n in range(5)] for _, spans in tails])
        logs = [(one(ids).logits[:, trunk - 1 : -1] / 0.7).log_softmax(2) for one in (old, reference)]
        was, first = (one.gather(2, ids[:, trunk:, None])[..., 0].detach() for one in logs)
        inputs = {"prompt_ids": ids[:, :trunk], "prompt_mask": torch.ones(4, trunk).long(), "tool_mask": learnt.long()}
        inputs |= {"completion_ids": ids[:, trunk:], "completion_mask": (ids[:, trunk:] > 0).long()}
        inputs |= {"advantages": (rewards - rewards.mean()) / (rewards.std() + 1e-4 if loss == "grpo" else 1)}
        expected += (
            trainer._compute_loss(model, inputs | {"old_per_token_logps": was, "ref_per_token_logps": first}) / 3
        )
    torch.testing.assert_close(found, expected)
    gradients = (torch.autograd.grad(one, list(model.parameters())) for one in (found, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_samples_follow_the_models_distribution_and_do_not_depend_on_their_batch(counting):
    model = starting_model(TrainSettings(TINY | {"initializer_range": 0.5}), counting).model

    def sampled(prompts, tokens, batch_size):
        requests = [Request(prompt, np.random.default_rng(seed)) for seed, prompt in enumerate(prompts)]
        return Generator(counting.tokenizer(), range(40), tokens, 0.8).write(model, requests, batch_size)

    prompts = [[5, 6, 7]] * 4 + [[8] * 9] * 4
    assert sampled(prompts, 12, 8) == sampled(prompts, 12, 1)
    assert len(set(map(len, sampled(prompts, 12, 8)))) > 2
    counts = Counter(token for (token,) in sampled([[5, 6, 7]] * 4000, 1, 4000))
    expected = (model(torch.tensor([[5, 6, 7]])).logits[0, -1] / 0.8).softmax(0).tolist()
    assert [counts[token] / 4000 for token in range(len(expected))] == pytest.approx(expected, abs=0.025)


def test_before_is_the_sft_run_and_each_steps_first_group_is_saved(counting):
    run = train(counting, SETTINGS)
    first = Run.of(counting, TrainSettings(TINY, steps=FIRST.steps, learning_rate=FIRST.learning_rate))
    scoring = EvaluateSettings(max_new_tokens=24)
    assert evaluate(run, scoring).before == evaluate(first, scoring).after
    saved = [json.loads(line) for line in run.episodes_path.read_text().splitlines()]
    assert Counter(one["step"] for one in saved) == dict.fromkeys(range(1, 5), 8)
    assert run.metrics()[-1].validation_loss in (0, 1)


@pytest.mark.parametrize(
    "changes",
    [
        {"grpo": replace(GRPO, loss="grpo", kl=0.1, updates=3, clip=0.01), "lora": LoraSettings(4, dropout=0.1)},
        {"turns": 3, "sdpo": SdpoSettings(alpha=0.5), "activation_checkpointing": True},
    ],
)
def test_a_resumed_run_ends_as_an_unbroken_one_with_the_same_episodes(counting, changes):
    train(counting, replace(SETTINGS, **changes).first_stage())
    settings = replace(SETTINGS, checkpoint_every=2, **changes)
    run = train(counting, settings)
    unbroken, measured = (weights(run), run.episodes_path.read_text()), [line.objective for line in run.metrics()]
    for last in (run.model, run.checkpoints / "step-00000004"):
        shutil.rmtree(last)
    assert (weights(train(counting, settings)), run.episodes_path.read_text()) == unbroken
    for name in ["divergence", "error_rate"] if settings.sdpo else ["kl", "clipped"]:
        assert max(line[name] for line in measured) > 0


def test_the_reward_rises_where_half_of_what_sft_taught_is_wrong(tmp_path):
    dataset = made_up(tmp_path / "halves", "grpo", 64, 20)
    rewards = [
        line.objective["reward"]
        for line in train(dataset, replace(SETTINGS, steps=25, batch_size=4, learning_rate=0.003)).metrics()
    ]
    assert np.mean(rewards[:2]) < 0.6 < 0.75 < np.mean(rewards[-4:])


def test_gold_that_a_count_of_nothing_would_match_is_pointed_out(shop):
    said, zero = [], question("None?", "SELECT count(*) FROM orders WHERE size > 9")
    train(shop.build([*sound([1]), zero]), replace(SETTINGS, steps=1, sft_first=None), LogProgress(said.append))
    assert said[0].startswith("The gold of 1 train questions is 0")


def scripted(player, monkeypatch, *replies):
    script = iter(replies)

    def write(self, model, requests, *_):
        return [[*player.encoder.ids(next(script)), 2] for _ in requests]

    monkeypatch.setattr(Generator, "write", write)


def test_an_episode_uses_each_tool_learns_no_output_and_is_saved_as_a_trace(counting, monkeypatch, tmp_path):
    replies = [
        "DESCRIBE returns",
        "SAMPLE Orders",
        "SAMPLE order",
        "QUERY SELECT sise FROM orders",
        "DROP TABLE orders",
    ]
    replies += ["QUERY SELECT a.id FROM orders a, orders b", "SELECT count(*) FROM orders"]
    player = RolloutWorker(counting, 8)
    scripted(player, monkeypatch, *replies)
    episode = Rollout(player.task(counting.rows("train").to_pylist()[0]))
    player.play(None, [episode], 1)
    trace, window = episode.trace(), episode.window
    opening, described, sampled, _, failed, refused, joined = (one["content"] for one in trace["turns"][::2])
    assert ("Tables: customers, orders, returns, oldest\n" in opening, "CREATE" in opening) == (True, False)
    assert described == "CREATE TABLE returns (order_id integer REFERENCES orders(id), cause text);"
    assert sampled.splitlines()[::5] == ["id | customer_id | total | size", "5 | NULL | 1.0 | 2"]
    assert (failed, refused) == ("Error: no such column: sise", "Error: The statement is DROP, not a query.")
    assert (joined.splitlines()[6:], trace["final_reward"]) == (["(more rows)"], 1)
    hints = [usual_hint(one["tool_error"], one["error_meta"]) for one in trace["turns"][1::2] if "tool_error" in one]
    assert hints[:2] == [
        "Hint: the tables are customers, orders, returns, oldest.",
        "Hint: orders has id, customer_id, total, size.",
    ]
    decode = counting.tokenizer().decode
    assert [decode(window.ids[a:b]) for a, b in window.targets] == replies
    rebuilt = build_traces(tmp_path, [trace], context=2000)
    assert taught(rebuilt) == [f"{one}<eos>" for one in replies]
    assert rebuilt.rows("train", ["tool_errors", "recoveries"]).to_pylist() == [{"tool_errors": 3, "recoveries": 3}]
    assert decode(window.ids, False) == rebuilt.tokenizer().decode(rebuilt.tokens("train")[:].tolist(), False)


def test_an_episode_that_spends_its_turns_on_tools_earns_nothing(counting, monkeypatch):
    player = RolloutWorker(counting, 2)
    scripted(player, monkeypatch, *["QUERY SELECT count(*) FROM orders"] * 2)
    episode = Rollout(player.task(counting.rows("train").to_pylist()[0]))
    player.play(None, [episode], 1)
    assert (len(episode.exchanges), episode.reward, episode.answer.text) == (2, 0, "")


def test_sft_in_several_turns_teaches_a_model_to_look_and_then_answer(shop):
    dataset = shop.build([question(f"{n} orders?") for n in range(1, 4)], [question("4 orders?")])
    run, scoring = (
        train(dataset, TrainSettings(TINY, steps=70, learning_rate=0.01, turns=2)),
        EvaluateSettings(max_new_tokens=24),
    )
    examples = RolloutWorker(dataset, 2).demonstrations("train", SILENT)
    shown = [dataset.tokenizer().decode(examples[0].ids[a:b].tolist()) for a, b in examples[0].targets]
    assert shown == ["DESCRIBE orders", "SELECT count(*) FROM orders"]
    assert evaluate(run, scoring).after.audited.correct == 1
    (record,) = predict(run, [{"question": "5 orders?", "database": "shop"}], None, scoring, SILENT, "cpu")
    assert record["sql"] == shown[1]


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
def test_settings_that_do_not_fit_are_refused_with_their_line(shop, training, message):
    with pytest.raises(InputError, match=rf"recipe.yaml:8: .*{message}"):
        shop.build(sound([1]), training={"model": TINY, **training})
