"""Conversations have the tokens that transformers gives them, and the assistant's output as their targets."""

import re

import pytest
from tokenizers import Tokenizer, normalizers

from goldline import InputError
from goldline.kinds.traces.encoding import encode_prompt
from goldline.schemas.traces import Call, Trace, Turn
from goldline.tokenizing import spans
from goldline.tokenizing.conversations import ConversationTokenizer
from goldline.tokenizing.encoder import Encoder
from goldline.tokenizing.vocabulary import Vocabulary, serialize_tokenizer
from tests.shop import ledger
from tests.tokenizing.templates import check_conversation, load_tokenizers, read_template
from tests.traces import PLAIN_TEMPLATE, build_traces, decode_targets, reply, user

QUESTION, ANSWER = Turn("user", "Q"), Turn("assistant", "A")
THOUGHT = Turn("assistant", "A", reasoning="R")
CALL = Turn("assistant", "", (Call("find", {"k": 1}),))
RESULT = Turn("tool", "Found.", tool_name="find")


def show(name, turns, hints=None):
    """Return the text of each sequence under one of TRL's templates, with its targets in brackets."""
    reference, encoder = load_tokenizers(name)
    tokenizer = ConversationTokenizer(encoder)
    sequences = (
        tokenizer.encode_with_hints(turns, [], hints) if hints else tokenizer.tokenize([tokenizer.render(turns)])[0]
    )
    texts = []
    for sequence in sequences:
        ids, position, text = sequence.ids.tolist(), 0, ""
        for start, stop in sorted([*sequence.targets, *sequence.hints.values()]):
            text += f"{reference.decode(ids[position:start])}⟦{reference.decode(ids[start:stop])}⟧"
            position = stop
        texts.append(text + reference.decode(ids[position:]))
    return texts


@pytest.mark.parametrize(
    ("name", "notes"),
    [
        ("qwen3", {"several-sequences"}),
        ("qwen3_training", set()),
        ("qwen3_6_training", set()),
        ("glm4moe", {"several-sequences"}),
        ("glm4_7_training", {"several-sequences"}),
        ("gemma4_v5_training", {"several-sequences", "prompt-differs"}),
        ("gemma3_training", {"calls-as-text", "turns-joined", "reasoning-dropped"}),
        ("gptoss_training", {"several-sequences", "prompt-differs", "template"}),
        ("llama3_1_training", {"reasoning-dropped", "text-dropped", "template"}),
        ("llama3_1_v2", {"calls-as-text", "reasoning-dropped"}),
        ("deepseekv3_v6_training", {"reasoning-dropped", "tools-dropped"}),
        ("mistral_medium_3_5_training", set()),
        ("phi4_mini_training", {"calls-as-text", "reasoning-dropped"}),
        ("cohere2_training", {"calls-as-text", "turns-joined", "reasoning-dropped"}),
        ("smolvlm_training", {"calls-as-text", "reasoning-dropped"}),
    ],
)
def test_generated_conversations_have_transformers_tokens_and_mask(name, notes):
    assert {note for seed in range(32) for note in check_conversation(name, seed)} == notes


def test_a_reply_whose_reasoning_is_removed_later_gets_a_sequence_of_its_own():
    question, header = "<|im_start|>user\nQ<|im_end|>\n", "<|im_start|>assistant\n"
    target = "⟦<think>\nR\n</think>\n\nA<|im_end|>⟧\n"
    assert show("qwen3", [QUESTION, THOUGHT] * 2) == [
        f"{question}{header}{target}",
        f"{question}{header}A<|im_end|>\n{question}{header}{target}",
    ]


def test_glm_learns_the_next_roles_marker_as_its_turn_ending():
    (text,) = show("glm4moe", [QUESTION, CALL, RESULT, ANSWER, QUESTION, ANSWER])
    assert re.findall(r"(<\|\w+\|>)⟧", text) == ["<|observation|>", "<|user|>", "<|user|>"]
    assert (text.count("<|user|>"), text.count("<eos>")) == (3, 0)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("gemma4_v5_training", "⟦<|tool_call>call:find{k:1}<tool_call|><|tool_response>⟧"),
        ("llama3_1_training", '⟦{"name": "find", "parameters": {"k": 1}}<|eot_id|>⟧'),
    ],
)
def test_a_call_has_the_models_own_syntax(name, call):
    assert call in show(name, [QUESTION, CALL, RESULT, ANSWER])[0]


@pytest.mark.parametrize(
    "name", ["deepseek_r1_distill", "qwen3_6_training", "gptoss_training", "glm4moe", "smolvlm_training"]
)
def test_every_prompt_is_the_templates_generation_prompt(name):
    reference, encoder = load_tokenizers(name)
    tokenizer, question = ConversationTokenizer(encoder), [encoder.traits.make_message("user", "Q")]

    def render(**options):
        text = reference.apply_chat_template(question, add_generation_prompt=True, tokenize=False, **options)
        return re.sub(r"Current date: \S+", "Current date: 2025-01-01", text)

    assert show(name, [QUESTION, THOUGHT])[0].startswith(render() + "⟦")
    assert reference.decode(encode_prompt(Trace([QUESTION], []), tokenizer, 9999)) == render()
    assert encoder.prompt(None, "Q").text == render(enable_thinking=False)


def test_deepseek_r1_distill_closes_the_thought_that_its_prompt_opens():
    inline = Turn("assistant", "<think>\nR\n</think>\n\nA")
    targets = [
        show("deepseek_r1_distill", [QUESTION, turn])[0].partition("<think>\n")[2] for turn in (THOUGHT, inline, ANSWER)
    ]
    end = "A<｜end▁of▁sentence｜>⟧"  # noqa: RUF001
    assert targets == [f"⟦R\n</think>\n\n{end}", f"⟦R\n</think>\n\n{end}", f"⟦</think>\n\n{end}"]


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("qwen3", "<think>\nR\n</think>\n\nA<|im_end|>"),
        ("glm4moe", "\n<think>R</think>\nA<|user|>"),
        ("llama3_1_v2", "<think>\nR\n</think>\n\nA<|eot_id|>"),
    ],
)
def test_a_single_answer_has_its_reasoning_as_the_template_writes_it_or_in_think_tags(name, answer):
    reference, encoder = load_tokenizers(name)
    assert reference.decode(encoder.answer(encoder.prompt(None, "Q", thinking=True), "A", reasoning="R")) == answer


@pytest.mark.parametrize("name", ["glm4moe", "gemma3_training", "cohere2_training", "llama3_1_training"])
def test_a_rollout_that_is_tokenized_turn_by_turn_has_the_templates_text(name):
    reference, encoder = load_tokenizers(name)
    first = encoder.prompt(None, "Q")
    ids = first.ids + encoder.answer(first, "A") + encoder.follow_up("And?").ids
    chat = [user("Q"), reply("A"), user("And?")]
    expected = reference.apply_chat_template(chat, add_generation_prompt=True, enable_thinking=False, tokenize=False)
    assert reference.decode(ids) == expected


def test_a_sequence_has_the_hints_of_its_own_replies_only():
    first, second = show("qwen3", [QUESTION, ANSWER] * 2, hints={1: "One.", 3: "Two <|im_end|>."})
    assert "user\nQ\n⟦One.⟧<|im_end|>" in first
    assert second.startswith("<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\nA<|im_end|>\n")
    assert "user\nQ\n⟦Two <|im_end|>.⟧<|im_end|>" in second


def test_the_fast_tokenizer_gives_the_same_ids_and_targets(monkeypatch):
    vocabulary = load_tokenizers("qwen3")[1].vocabulary
    backend = Tokenizer.from_str(vocabulary.files["tokenizer.json"])
    backend.add_tokens(["<think>", "</think>"])
    backend.normalizer = normalizers.NFC()
    vocabulary = Vocabulary(serialize_tokenizer(backend, vocabulary.special_tokens, read_template("qwen3")))
    texts = ["plain", "é 日本語 🙂", "e\u0301", "<|im_end|>", "\n\n said", "<think>"]
    chats = [[Turn("user", first), Turn("assistant", second)] * 2 for first in texts for second in texts]

    def tokenize():
        tokenizer = ConversationTokenizer(Encoder(vocabulary, 9999))
        rows = tokenizer.tokenize([tokenizer.render(chat) for chat in chats])
        return [(sequence.ids.tolist(), sequence.targets) for row in rows for sequence in row]

    expected = tokenize()
    monkeypatch.setattr(spans, "FAST_FROM_CHARACTERS", 0)
    slow_texts, encode_one = [], spans.SpanTokenizer._encode_one
    monkeypatch.setattr(spans.SpanTokenizer, "_encode_one", lambda *call: slow_texts.append(call) or encode_one(*call))
    assert tokenize() == expected
    assert len(slow_texts) < len(expected), "gigatoken was never used"


def test_a_template_file_is_loaded_and_editing_it_gives_a_new_version(tmp_path):
    path = tmp_path / "mine.jinja"
    records = [{"messages": [user("Q"), reply("A", reasoning_content="R")]}]
    path.write_text("\ufeff" + read_template("qwen3"), newline="\r\n")
    first = build_traces(tmp_path, records, template=str(path))
    assert (decode_targets(first), first.manifest.notes) == (["<think>\nR\n</think>\n\nA<|im_end|>"], {})
    assert first.manifest.tokenizer.stop_ids[0] == first.tokenizer().token_to_id("<|im_end|>")
    path.write_text("{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}")
    second = build_traces(tmp_path, records, template=str(path))
    assert (decode_targets(second), set(second.manifest.notes)) == ([" A<eos>"], {"eos-added", "reasoning-dropped"})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "mine.jinja can't be read: No such file"),
        ("ChatML", "mine.jinja is not a Jinja template"),
        ("{{ messages[0].content }}", "mine.jinja is not supported.* leaves out or alters the assistant turn"),
        ("{% if %}", "mine.jinja is not supported.* not valid Jinja"),
    ],
)
def test_a_template_that_cannot_be_used_is_refused_by_name(tmp_path, content, message):
    if content:
        (tmp_path / "mine.jinja").write_text(content)
    with pytest.raises(InputError, match=message):
        build_traces(tmp_path, [{"messages": [user("Q"), reply("A")]}], template=str(tmp_path / "mine.jinja"))


def test_both_sides_of_a_long_pair_keep_the_same_prompt(tmp_path):
    numbers = " ".join(map(str, range(200)))
    prompt = [user("Count."), reply(numbers), user("Well?")]
    records = [
        {"id": "cut", "prompt": prompt, "chosen": [reply("Done.")], "rejected": [reply("I will not say so.")]},
        {"id": "long", "prompt": "Count again.", "chosen": "No.", "rejected": numbers},
    ]
    dataset = build_traces(tmp_path, records, context=100, template=PLAIN_TEMPLATE)
    ((chosen,), (rejected,)) = (pair := dataset.pairs("train")[0]).chosen, pair.rejected
    assert (chosen.prompt.tolist(), len(rejected.ids)) == (rejected.prompt.tolist(), 100)
    answers = [dataset.tokenizer().decode(side.ids[len(side.prompt) :].tolist(), False) for side in (chosen, rejected)]
    assert answers == ["Done.<eos>", "I will not say so.<eos>"]
    assert (ledger(dataset)["cut"]["detail"][:8], ledger(dataset)["long"]["reason"]) == ("windowed", "too-long")
