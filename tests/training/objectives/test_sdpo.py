"""Self-distillation: its collator, its loss, and training and evaluating on traces."""

import copy
import shutil
from dataclasses import replace

import pytest
import torch

from goldline import InputError, SdpoCollator, generalized_jsd, response_indices, sdpo_loss
from goldline.commands.predict import predict
from goldline.progress import SILENT, LogProgress
from goldline.schemas.objectives import SdpoSettings
from goldline.schemas.train import EvaluateSettings, LoraSettings, TrainSettings
from goldline.store.runs import Run
from goldline.training.evaluation.evaluate import evaluate, load_run_model
from goldline.training.loop import train
from goldline.training.models.loading import load_starting_model
from tests.shop import TINY_MODEL
from tests.traces import ALTERNATING, CALLING, PLAIN_TEMPLATE, build_traces, reply, trace_with_errors, user
from tests.training.runs import save_random_model, weights

MODEL_CONFIG = TINY_MODEL | {"initializer_range": 0.2}
SETTINGS = TrainSettings(MODEL_CONFIG, "sdpo", steps=4, batch_size=2, checkpoint_every=2, device="cpu")
CHAT = {"id": "chat", "messages": [user("Hello."), reply("Hello to you.")]}
UNEVEN_TRACES = [trace_with_errors(1, 3), CHAT, trace_with_errors(700)]


@pytest.fixture
def dataset(tmp_path):
    return build_traces(
        tmp_path, [*map(trace_with_errors, range(7)), CHAT], [trace_with_errors(8, 2), trace_with_errors(20)]
    )


@pytest.fixture
def model(dataset):
    return load_starting_model(SETTINGS, dataset).model


def test_response_indices_lists_the_positions_in_the_mask():
    indices, valid = response_indices(torch.tensor([[0, 1, 1, 0, 1], [0, 0, 1, 0, 0]]))
    assert (indices.tolist(), indices.dtype) == ([[1, 2, 4], [2, -1, -1]], torch.int64)
    assert valid.tolist() == [[True, True, True], [True, False, False]]


def check_alignment(collator, decode, hints, end_token):
    """Check that student and teacher have each recovery at the same positions, and only the teacher has hints."""
    batch = collator([trace_with_errors(1, 3)])
    student, teacher = batch["input_ids"], batch["ctx_teacher_input_ids"]
    assert torch.equal(batch["student_response_idx"], batch["teacher_response_idx"])
    recoveries = []
    for row in range(len(student)):
        positions = batch["student_response_idx"][row, batch["student_response_valid"][row]]
        assert torch.equal(student[row, positions], teacher[row, positions])
        recoveries += decode(student[row, positions].tolist()).split(end_token)[:-1]
    assert '"file": 2' in recoveries[0]
    assert '"file": 3' in recoveries[1]
    assert recoveries[2].strip() == "File 1 is gone."

    teacher_text, student_text = (" ".join(map(decode, ids.tolist())) for ids in (teacher, student))
    for number, hint in enumerate(hints, 1):
        error_start, hint_start = teacher_text.index(f"Error: no file {number}"), teacher_text.index(hint)
        assert error_start < hint_start < teacher_text.index(recoveries[number - 1], hint_start)
        assert hint not in student_text


def make_hints(length):
    """Return a hint for each of three errors, and a hint generator that gives them."""
    hints = [f"Hint {number}{' <eos> again' * length}" for number in (1, 2, 3)]
    return hints, lambda kind, meta: hints[meta["arguments"]["file"] - 1]


@pytest.mark.parametrize("template", [None, PLAIN_TEMPLATE, CALLING, ALTERNATING])
@pytest.mark.parametrize(("length", "max_length"), [(0, 2000), (40, 5000), (10, 450)])
def test_recoveries_are_aligned_after_hints_of_any_length(tmp_path, template, length, max_length):
    dataset, (hints, generator) = (
        build_traces(tmp_path, [trace_with_errors(1, 3)], template=template),
        make_hints(length),
    )
    tokenizer = dataset.tokenizer()
    collator = SdpoCollator(dataset, generator, max_length=max_length)
    check_alignment(collator, lambda ids: tokenizer.decode(ids, False), hints, "<eos>")
    assert collator([trace_with_errors(1, 3)])["input_ids"].shape[1] <= max_length


@pytest.mark.slow
def test_recoveries_are_aligned_with_a_transformers_tokenizer(require_hub_model):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(require_hub_model("HuggingFaceTB/SmolLM2-135M-Instruct"))
    hints, generator = make_hints(5)
    check_alignment(SdpoCollator(tokenizer, generator), tokenizer.decode, hints, "<|im_end|>")
    with pytest.raises(InputError, match="Raise `max_length`"):
        SdpoCollator(tokenizer, generator, max_length=40)([trace_with_errors(1)])


def test_the_loss_is_zero_only_if_the_hint_equals_the_placeholder(dataset, model):
    assert sdpo_loss(model, SdpoCollator(dataset)(UNEVEN_TRACES)) > 1e-3
    batch = SdpoCollator(dataset, lambda kind, meta: " . . . .")(UNEVEN_TRACES)
    assert sdpo_loss(model, batch).item() == pytest.approx(0, abs=1e-7)


def test_the_loss_matches_a_token_by_token_reference_and_ignores_padding(dataset, model):
    collator, divergences = SdpoCollator(dataset, max_length=2000), []
    for row in (collator([trace]) for trace in UNEVEN_TRACES):
        student, teacher = (model(row[name]).logits[0] for name in ("input_ids", "ctx_teacher_input_ids"))
        for position in row["student_response_idx"][0]:
            p, q = (student[position - 1] / 2).softmax(0), (teacher[position - 1].detach() / 2).softmax(0)
            mixed = 0.7 * p + 0.3 * q
            divergence = 0.7 * (p * (p / mixed).log()).sum() + 0.3 * (q * (q / mixed).log()).sum()
            divergences.append(divergence.clamp(max=0.02))
    assert min(divergences) < 0.02 == pytest.approx(max(divergences).item())
    expected, batch = 3 * torch.stack(divergences).mean(), collator(UNEVEN_TRACES)
    for name in ("input_ids", "ctx_teacher_input_ids"):
        batch[name] = batch[name].masked_fill(batch["attention_mask"] == 0, 77)
    batch["teacher_response_idx"][~batch["teacher_response_valid"]] = 5
    actual = sdpo_loss(model, batch, alpha=3, beta=0.3, temperature=2, clip=0.02)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, list(model.parameters())) for loss in (actual, expected)))


def test_the_teacher_gets_no_gradient_and_a_batch_without_recoveries_gives_a_zero_gradient(dataset, model):
    teacher = copy.deepcopy(model)
    sdpo_loss(model, SdpoCollator(dataset)(UNEVEN_TRACES), teacher=teacher).backward()
    assert all(parameter.grad is None for parameter in teacher.parameters())
    model.zero_grad()
    batch = SdpoCollator(dataset)([CHAT, CHAT])
    loss = sdpo_loss(model, batch)
    loss.backward()
    assert (batch["student_response_idx"].shape, loss.item()) == ((2, 0), 0)
    assert all(parameter.grad is not None and not parameter.grad.any() for parameter in model.parameters())


def test_the_student_gets_gradients_after_the_teacher_runs_under_the_same_autocast(dataset, model):
    with torch.autocast("cpu", torch.bfloat16):
        loss = sdpo_loss(model, SdpoCollator(dataset)([trace_with_errors(1)]))
    loss.backward()
    assert all(parameter.grad is not None and parameter.grad.any() for parameter in model.parameters())


def test_missing_or_unequal_indices_raise_in_strict_mode_and_otherwise_warn(dataset, model):
    batch = SdpoCollator(dataset)(UNEVEN_TRACES)
    incomplete = {name: tensor for name, tensor in batch.items() if name != "teacher_response_idx"}
    shifted = batch | {"teacher_response_idx": batch["teacher_response_idx"] - 1}
    for invalid, message in ((incomplete, "lacks teacher_response_idx"), (shifted, "different positions")):
        with pytest.raises(ValueError, match=message):
            sdpo_loss(model, invalid)
        with pytest.warns(UserWarning, match=message):
            assert (sdpo_loss(model, invalid, strict=False) > 0) == (invalid is shifted)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:You are importing from")
@pytest.mark.parametrize("beta", [0, 0.2, 0.5, 1])
def test_the_divergence_matches_trl(beta):
    from trl.experimental.gkd import GKDTrainer

    student, teacher = 3 * torch.randn(2, 2, 5, 30, generator=torch.Generator().manual_seed(0))
    expected = GKDTrainer.generalized_jsd_loss(student, teacher, beta=beta, temperature=1.5, reduction="none").sum(-1)
    torch.testing.assert_close(generalized_jsd(student, teacher, beta=beta, temperature=1.5), expected)


def test_training_lowers_the_held_out_divergence_from_the_starting_teacher(dataset, model):
    run = train(dataset, replace(SETTINGS, steps=30, learning_rate=0.001, checkpoint_every=30))
    result, batch = (
        evaluate(run, EvaluateSettings()),
        SdpoCollator(dataset)([trace_with_errors(8, 2), trace_with_errors(20)]),
    )
    expected = [sdpo_loss(student, batch, teacher=model).item() for student in (model, load_run_model(run))]
    assert [result.before.divergence, result.after.divergence] == pytest.approx(expected, rel=1e-4)
    assert (result.recoveries, run.evaluation(EvaluateSettings())) == (3, result)
    assert result.after.divergence < result.before.divergence


@pytest.mark.parametrize("teacher", ["start", "current"])
def test_a_resumed_run_has_the_same_teacher_and_ends_with_the_same_weights(dataset, tmp_path, teacher):
    save_random_model(dataset, tmp_path / "base")
    settings = replace(SETTINGS, model=str(tmp_path / "base"), lora=LoraSettings(4), sdpo=SdpoSettings(teacher=teacher))
    run = train(dataset, settings)
    expected_weights = weights(run)
    for folder in (run.model, run.checkpoints / "step-00000004"):
        shutil.rmtree(folder)
    assert weights(train(dataset, settings)) == expected_weights


def test_splits_with_no_recovery_are_reported(tmp_path):
    messages, trace_without_errors = [], {"messages": [user("Bye."), reply("Bye.")]}
    run = train(
        build_traces(tmp_path / "a", [trace_with_errors(1)], [CHAT]),
        replace(SETTINGS, steps=1),
        LogProgress(messages.append),
    )
    result = evaluate(run, EvaluateSettings())
    assert "The test split has no recovery" in messages[0]
    assert (result.recoveries, result.after.divergence) == (0, None)
    assert result.caption().startswith("There is no recovery from a tool error to score in 1 test")
    with pytest.raises(InputError, match="nothing to learn"):
        train(build_traces(tmp_path / "b", [trace_without_errors]), SETTINGS)


def test_hints_come_from_templates_or_from_a_function_whose_code_is_part_of_the_runs_identity(dataset, tmp_path):
    def make_settings(**hint_options):
        return replace(SETTINGS, steps=1, sdpo=SdpoSettings(**hint_options))

    path = tmp_path / "hints.py"
    path.write_text("def hint(kind, meta):\n    return f\"Not {meta['tool']}.\"\n")
    function_run = train(dataset, make_settings(hint_function=f"{path}:hint"))
    assert weights(function_run) == weights(train(dataset, make_settings(hints={"tool_error": "Not {{ tool }}."})))
    assert weights(function_run) != weights(train(dataset, make_settings()))
    path.write_text("def hint(kind, meta):\n    return 7\n")
    assert Run.of(dataset, make_settings(hint_function=f"{path}:hint")) != function_run
    for hint_options, message in (
        ({"hint_function": f"{path}:hint"}, "returned 7"),
        ({"hint_function": f"{path}:hnt"}, 'no function "hnt"'),
        ({"hints": {"default": ""}}, "No error gets a hint"),
        ({"hints": {"default": "{{ tol }}"}}, "'tol' is undefined.* meta has message, tool, arguments"),
    ):
        with pytest.raises(InputError, match=message):
            train(dataset, make_settings(**hint_options))


def test_sft_on_traces_is_scored_on_every_reply_and_answers_a_conversation(dataset, tmp_path):
    run = train(dataset, TrainSettings(TINY_MODEL, steps=80, learning_rate=0.01))
    batch = {name: torch.from_numpy(array) for name, array in next(iter(dataset.loader("test"))).items()}
    assert evaluate(run, EvaluateSettings()).after.loss == pytest.approx(
        load_run_model(run)(**batch).loss.item(), rel=1e-4
    )
    path = tmp_path / "ask.jsonl"
    path.write_text('{"messages": [{"role": "user", "content": "Hello."}]}\n{"messages": [3]}\n')
    answered, refused = predict(run, path, None, EvaluateSettings(), SILENT, "cpu")
    assert (answered["reply"], refused["reply"], refused["problem"][:13]) == ("Hello to you.", None, "Turn 0 is not")
