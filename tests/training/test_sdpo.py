import copy
import shutil
from dataclasses import replace

import pytest
import torch

from goldline import InputError, SdpoCollator, generalized_jsd, response_indices, sdpo_loss
from goldline.progress import SILENT, LogProgress
from goldline.schemas.objectives import SdpoSettings
from goldline.schemas.train import EvaluateSettings, LoraSettings, TrainSettings
from goldline.store.runs import Run
from goldline.tasks.train import predict
from goldline.training.evaluation.evaluate import evaluate, final_model
from goldline.training.loop import train
from goldline.training.models.loading import starting_model
from tests.shop import TINY
from tests.traces import ALTERNATING, CALLING, PARTED, build_traces, reply, stumbling, user
from tests.training.runs import saved_model, weights

LIVELY = TINY | {"initializer_range": 0.2}
SETTINGS = TrainSettings(LIVELY, "sdpo", steps=4, batch_size=2, checkpoint_every=2, device="cpu")
CHAT = {"id": "chat", "messages": [user("Hello."), reply("Hello to you.")]}
RAGGED = [stumbling(1, 3), CHAT, stumbling(700)]


@pytest.fixture
def dataset(tmp_path):
    return build_traces(tmp_path, [*map(stumbling, range(7)), CHAT], [stumbling(8, 2), stumbling(20)])


@pytest.fixture
def model(dataset):
    return starting_model(SETTINGS, dataset).model


def test_indices_follow_the_mask():
    places, valid = response_indices(torch.tensor([[0, 1, 1, 0, 1], [0, 0, 1, 0, 0]]))
    assert (places.tolist(), places.dtype) == ([[1, 2, 4], [2, -1, -1]], torch.int64)
    assert valid.tolist() == [[True, True, True], [True, False, False]]


def check_alignment(collator, decode, hints, end):
    batch = collator([stumbling(1, 3)])
    student, teacher = batch["input_ids"], batch["ctx_teacher_input_ids"]
    assert torch.equal(batch["student_response_idx"], batch["teacher_response_idx"])
    recovered = []
    for row, (places, valid) in enumerate(
        zip(batch["student_response_idx"], batch["student_response_valid"], strict=True)
    ):
        assert torch.equal(student[row, places[valid]], teacher[row, places[valid]])
        recovered += decode(student[row, places[valid]].tolist()).split(end)[:-1]
    assert ['"file": 2' in recovered[0], '"file": 3' in recovered[1], recovered[2].strip()] == [
        True,
        True,
        "File 1 is gone.",
    ]
    seen, hidden = (" ".join(map(decode, ids.tolist())) for ids in (teacher, student))
    for number, hint in enumerate(hints, 1):
        assert (
            seen.index(f"Error: no file {number}")
            < seen.index(hint)
            < seen.index(recovered[number - 1], seen.index(hint))
        )
        assert hint not in hidden


def hints_of(length):
    hints = [f"Hint {n}{' <eos> again' * length}" for n in (1, 2, 3)]
    return hints, lambda kind, meta: hints[meta["arguments"]["file"] - 1]


@pytest.mark.parametrize("template", [None, PARTED, CALLING, ALTERNATING])
@pytest.mark.parametrize(("length", "most"), [(0, 2000), (40, 5000), (10, 450)])
def test_recoveries_stand_at_the_same_places_after_hints_of_any_length(tmp_path, template, length, most):
    dataset, (hints, generator) = build_traces(tmp_path, [stumbling(1, 3)], template=template), hints_of(length)
    tokenizer = dataset.tokenizer()
    collator = SdpoCollator(dataset, generator, max_length=most)
    check_alignment(collator, lambda ids: tokenizer.decode(ids, False), hints, "<eos>")
    assert collator([stumbling(1, 3)])["input_ids"].shape[1] <= most


@pytest.mark.slow
def test_they_do_with_a_tokenizer_of_transformers(hub_model):
    from transformers import AutoTokenizer

    tokenizer, (hints, generator) = (
        AutoTokenizer.from_pretrained(hub_model("HuggingFaceTB/SmolLM2-135M-Instruct")),
        hints_of(5),
    )
    check_alignment(SdpoCollator(tokenizer, generator), tokenizer.decode, hints, "<|im_end|>")
    with pytest.raises(InputError, match="Raise `max_length`"):
        SdpoCollator(tokenizer, generator, max_length=40)([stumbling(1)])


def test_the_loss_needs_a_hint_that_differs_from_the_placeholder(dataset, model):
    assert sdpo_loss(model, SdpoCollator(dataset)(RAGGED)) > 1e-3
    same = SdpoCollator(dataset, lambda kind, meta: " . . . .")(RAGGED)
    assert sdpo_loss(model, same).item() == pytest.approx(0, abs=1e-7)


def test_the_loss_equals_a_plain_one_by_row_whatever_the_padding_holds(dataset, model):
    collator, each = SdpoCollator(dataset, max_length=2000), []
    for row in (collator([trace]) for trace in RAGGED):
        student, teacher = (model(row[name]).logits[0] for name in ("input_ids", "ctx_teacher_input_ids"))
        for place in row["student_response_idx"][0]:
            p, q = (student[place - 1] / 2).softmax(0), (teacher[place - 1].detach() / 2).softmax(0)
            mixed = 0.7 * p + 0.3 * q
            each.append((0.7 * (p * (p / mixed).log()).sum() + 0.3 * (q * (q / mixed).log()).sum()).clamp(max=0.02))
    assert min(each) < 0.02 == pytest.approx(max(each).item())
    expected, batch = 3 * torch.stack(each).mean(), collator(RAGGED)
    for name in ("input_ids", "ctx_teacher_input_ids"):
        batch[name] = batch[name].masked_fill(batch["attention_mask"] == 0, 77)
    batch["teacher_response_idx"][~batch["teacher_response_valid"]] = 5
    found = sdpo_loss(model, batch, alpha=3, beta=0.3, temperature=2, clip=0.02)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, list(model.parameters())) for loss in (found, expected)))


def test_the_teacher_gets_no_gradient_and_no_recovery_gives_a_zero_that_has_one(dataset, model):
    teacher = copy.deepcopy(model)
    sdpo_loss(model, SdpoCollator(dataset)(RAGGED), teacher=teacher).backward()
    assert all(one.grad is None for one in teacher.parameters())
    model.zero_grad()
    batch = SdpoCollator(dataset)([CHAT, CHAT])
    (loss := sdpo_loss(model, batch)).backward()
    assert (batch["student_response_idx"].shape, loss.item()) == ((2, 0), 0)
    assert all(one.grad is not None and not one.grad.any() for one in model.parameters())


def test_in_mixed_precision_the_teachers_pass_costs_the_student_no_gradient(dataset, model):
    with torch.autocast("cpu", torch.bfloat16):
        loss = sdpo_loss(model, SdpoCollator(dataset)([stumbling(1)]))
    loss.backward()
    assert all(one.grad is not None and one.grad.any() for one in model.parameters())


def test_missing_or_unequal_indices_raise_unless_that_is_turned_off(dataset, model):
    batch = SdpoCollator(dataset)(RAGGED)
    lacking = {name: one for name, one in batch.items() if name != "teacher_response_idx"}
    moved = batch | {"teacher_response_idx": batch["teacher_response_idx"] - 1}
    for faulty, message in ((lacking, "lacks teacher_response_idx"), (moved, "other positions")):
        with pytest.raises(ValueError, match=message):
            sdpo_loss(model, faulty)
        with pytest.warns(UserWarning, match=message):
            assert (sdpo_loss(model, faulty, strict=False) > 0) == (faulty is moved)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:You are importing from")
@pytest.mark.parametrize("beta", [0, 0.2, 0.5, 1])
def test_the_divergence_is_trls(beta):
    from trl.experimental.gkd import GKDTrainer

    student, teacher = 3 * torch.randn(2, 2, 5, 30, generator=torch.Generator().manual_seed(0))
    expected = GKDTrainer.generalized_jsd_loss(student, teacher, beta=beta, temperature=1.5, reduction="none").sum(-1)
    torch.testing.assert_close(generalized_jsd(student, teacher, beta=beta, temperature=1.5), expected)


def test_training_lowers_the_held_out_divergence_from_the_first_teacher(dataset, model):
    run = train(dataset, replace(SETTINGS, steps=30, learning_rate=0.001, checkpoint_every=30))
    result, batch = evaluate(run, EvaluateSettings()), SdpoCollator(dataset)([stumbling(8, 2), stumbling(20)])
    expected = [sdpo_loss(one, batch, teacher=model).item() for one in (model, final_model(run))]
    assert [result.before.divergence, result.after.divergence] == pytest.approx(expected, rel=1e-4)
    assert (result.recoveries, run.evaluation(EvaluateSettings())) == (3, result)
    assert result.after.divergence < result.before.divergence


@pytest.mark.parametrize("teacher", ["start", "current"])
def test_a_resumed_run_has_the_same_teacher_and_ends_the_same(dataset, tmp_path, teacher):
    saved_model(dataset, tmp_path / "base")
    settings = replace(SETTINGS, model=str(tmp_path / "base"), lora=LoraSettings(4), sdpo=SdpoSettings(teacher=teacher))
    unbroken = weights(run := train(dataset, settings))
    for last in (run.model, run.checkpoints / "step-00000004"):
        shutil.rmtree(last)
    assert weights(train(dataset, settings)) == unbroken


def test_splits_with_no_recovery_are_reported(tmp_path):
    said, other = [], {"messages": [user("Bye."), reply("Bye.")]}
    run = train(
        build_traces(tmp_path / "a", [stumbling(1)], [CHAT]), replace(SETTINGS, steps=1), LogProgress(said.append)
    )
    result = evaluate(run, EvaluateSettings())
    assert "The test split has no recovery" in said[0]
    assert (result.recoveries, result.after.divergence) == (0, None)
    assert result.caption().startswith("There is no recovery in 1 test")
    with pytest.raises(InputError, match="nothing to learn"):
        train(build_traces(tmp_path / "b", [other]), SETTINGS)


def test_hints_come_from_templates_or_a_function_whose_code_names_the_run(dataset, tmp_path):
    def hinted(**source):
        return replace(SETTINGS, steps=1, sdpo=SdpoSettings(**source))

    (path := tmp_path / "hints.py").write_text("def hint(kind, meta):\n    return f\"Not {meta['tool']}.\"\n")
    by_function = train(dataset, hinted(hint_function=f"{path}:hint"))
    assert weights(by_function) == weights(train(dataset, hinted(hints={"tool_error": "Not {{ tool }}."})))
    assert weights(by_function) != weights(train(dataset, hinted()))
    path.write_text("def hint(kind, meta):\n    return 7\n")
    assert Run.of(dataset, hinted(hint_function=f"{path}:hint")) != by_function
    for source, message in (
        ({"hint_function": f"{path}:hint"}, "gives 7"),
        ({"hint_function": f"{path}:hnt"}, 'no function "hnt"'),
        ({"hints": {"default": ""}}, "No error gets a hint"),
        ({"hints": {"default": "{{ tol }}"}}, "'tol' is undefined.* meta has message, tool, arguments"),
    ):
        with pytest.raises(InputError, match=message):
            train(dataset, hinted(**source))


def test_sft_on_traces_is_scored_on_every_reply_and_answers_a_conversation(dataset, tmp_path):
    run = train(dataset, TrainSettings(TINY, steps=80, learning_rate=0.01))
    batch = {name: torch.from_numpy(one) for name, one in next(iter(dataset.loader("test"))).items()}
    assert evaluate(run, EvaluateSettings()).after.loss == pytest.approx(
        final_model(run)(**batch).loss.item(), rel=1e-4
    )
    (path := tmp_path / "ask.jsonl").write_text(
        '{"messages": [{"role": "user", "content": "Hello."}]}\n{"messages": [3]}\n'
    )
    answered, refused = predict(run, path, None, EvaluateSettings(), SILENT, "cpu")
    assert (answered["reply"], refused["reply"], refused["problem"][:13]) == ("Hello to you.", None, "Turn 0 is not")
