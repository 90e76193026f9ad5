"""Comparing Goldline's tokens and targets with transformers', under the chat templates that TRL ships.

The tests run this on one template of each family. `python -m tests.tokenizing.templates` runs it on all of them.
"""

import json
import random
import re
import sys
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from goldline.schemas.traces import Call, Turn
from goldline.tokenizing.chat import TemplateRefusal
from goldline.tokenizing.conversations import ConversationTokenizer
from goldline.tokenizing.encoder import Encoder
from goldline.tokenizing.vocabulary import Vocabulary, serialize_tokenizer
from goldline.tokenizing.windows import Window

FOLDER = Path(find_spec("trl").origin).with_name("chat_templates")
MARKER = r"<\|[\w]+\|?>|<\w+\|>|<｜[^<>｜\s]+｜>|<\w+_of_\w+>|</assistant>|</s>|\[/?[A-Z_]{4,}\]"  # noqa: RUF001
"""What the real tokenizers of these templates have as special tokens."""
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": "Does it.",
            "parameters": {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}},
        },
    }
    for name in ("find_it", "move_it")
]
THINKING_IS_OFF = ("qwen3_5_nothink", "laguna_training", "laguna_v2_training")
"""The templates whose mask covers reasoning only under `enable_thinking`."""
MASK_COVERS_PROMPT = (
    "laguna",
    "laguna_v2",
    "laguna_v3",
    "laguna_v4",
    "lfm2_2_5_v3",
    "muse_spark",
    "qwen3_6_v2",
    "qwen3_8_v2",
)
"""The templates whose mask starts inside their own generation prompt."""
DATE = re.compile(r"20\d\d-\d\d-\d\d|\d\d [A-Z][a-z]{2} 20\d\d")


def read_template(name):
    return (FOLDER / f"{name}.jinja").read_text()


@cache
def load_tokenizers(name):
    """Return a transformers tokenizer with this template, and Goldline's encoder for the same."""
    from transformers import PreTrainedTokenizerFast

    template = read_template(name)
    # The merges join line breaks, and a space with a word, so some tokens cross the start of a reply.
    backend = Vocabulary.train(["\n\n", " said asked"] * 9, 280, None).tokenizer()
    backend.add_special_tokens(sorted(set(re.findall(MARKER, template))))
    reference = PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<bos>", eos_token="<eos>", chat_template=template
    )
    return reference, Encoder(Vocabulary(serialize_tokenizer(backend, reference.special_tokens_map, template)), 10**6)


def generate_conversation(seed):
    """Return turns and tools. Each text has a word of its own, such as `said3x` in the assistant's turn 3."""
    rng = random.Random(seed)
    has_system, has_reasoning, has_calls, has_masks = (bool(seed >> bit & 1) for bit in range(4))
    turns = [Turn("system", "Be brief, é.")] if has_system else []

    def add_reply(calls=()):
        number = len(turns)
        content = f"said{number}x\n\nvoilà." if not calls or rng.random() < 0.3 else ""
        reasoning = f"thought{number}x" if has_reasoning and not (calls and content) else ""
        turns.append(
            Turn("assistant", content, calls, is_target=not has_masks or rng.random() < 0.5, reasoning=reasoning)
        )

    for _ in range(rng.randint(1, 3)):
        turns.append(Turn("user", f"asked{len(turns)}x?"))
        for _ in range(rng.randint(1, 2) if has_calls else 0):
            names = ["find_it", "move_it"][: rng.choice([1, 1, 2])]
            calls = [Call(name, {"key": f"key{len(turns)}x"}, f"id{name[:4]}{len(turns):03}") for name in names]
            add_reply(tuple(calls))
            turns += [Turn("tool", f"got{call.id}x", call_id=call.id, tool_name=call.name) for call in calls]
        add_reply()
    turns[-1] = replace(turns[-1], is_target=True)
    return turns, TOOLS if has_calls else []


def to_messages(turns, traits):
    """Write turns as a user of transformers would, with the forms of content and arguments that the template needs."""
    style = traits.call_style
    takes_parts = isinstance(traits.make_message("user", "")["content"], list)
    messages = []
    for turn in turns:
        message = {
            "role": turn.role,
            "content": [{"type": "text", "text": turn.content}] if takes_parts else turn.content,
        }
        if turn.reasoning and traits.reasoning_goes_in_content:
            message["content"] = f"{traits.frame(None).unwritten}{turn.reasoning}\n</think>\n\n{turn.content}"
        elif turn.reasoning:
            message["reasoning_content"] = turn.reasoning
        if turn.calls:
            write = json.dumps if style.arguments_as_text else dict
            message["tool_calls"] = [
                {"type": "function", "id": call.id, "function": {"name": call.name, "arguments": write(call.arguments)}}
                for call in turn.calls
            ]
            message["content"] = message["content"] or None if style.null_content else message["content"]
        if turn.role == "tool":
            message |= {"tool_call_id": turn.call_id, "name": turn.tool_name}
        messages.append(message)
    return messages


def check_conversation(name, seed):
    """Assert that a generated conversation is tokenized rightly, and return its ledger notes or its refusal."""
    reference, encoder = load_tokenizers(name)
    turns, tools = generate_conversation(seed)
    tokenizer = ConversationTokenizer(encoder)
    try:
        rendered = tokenizer.render(turns, tools)
    except TemplateRefusal as refusal:
        return {"template": str(refusal)}
    notes = rendered.notes
    reply_indices = [index for index, turn in enumerate(turns) if turn.role == "assistant"]
    trained = []
    for sequence in tokenizer.tokenize([rendered])[0]:
        window = Window(sequence.ids.tolist(), sequence.targets, [])
        indices = [reply_indices[reply.number] for reply in sequence.replies]
        targets = dict(zip((index for index in indices if turns[index].is_target), window.targets, strict=True))
        trained += targets
        for index, (start, stop) in targets.items():
            _check_words(reference.decode(window.ids[start:stop]), turns[index], index, notes)
            if turns[index].calls and "deepseek" in name:
                continue  # Several of DeepSeek's templates write no ending after a single call.
            assert set(window.ids[start:stop][-2:]) & set(encoder.stop_ids), reference.decode(window.ids[start:stop])
        # transformers has no text to compare with for a conversation that had to be changed.
        if not notes.keys() & {"calls-as-text", "turns-joined", "thought-restored"}:
            _compare_with_transformers(name, turns[: indices[-1] + 1], tools, window, targets, notes)
    assert trained == [index for index in reply_indices if turns[index].is_target]
    return notes


def _check_words(target, turn, index, notes):
    """Assert that a target has the words of its own turn, apart from what the ledger says was lost, and no others."""
    words = set(re.findall(r"(?:said|thought|asked|key)\d+x|got\w+x", target))
    expected = {f"said{index}x"} if turn.content else set()
    expected |= {f"thought{index}x"} if turn.reasoning else set()
    expected |= {f"key{index}x"} if turn.calls else set()
    excused = {f"thought{index}x"} if "reasoning-dropped" in notes else set()
    excused |= {f"said{index}x"} if "text-dropped" in notes and turn.calls else set()
    assert expected - excused <= words <= expected, target
    assert all(call.name in target for call in turn.calls), target


def _compare_with_transformers(name, turns, tools, window, targets, notes):
    reference, encoder = load_tokenizers(name)
    messages = to_messages(turns, encoder.traits)
    if any(message["content"] is None for message in messages) and "training" not in name:
        return  # These templates need a content of None, which transformers removes.
    options = {"tools": tools or None}
    if encoder.traits.reasoning_needs_switch and any(turn.reasoning for turn in turns):
        options["enable_thinking"] = True
    has_mask = "endgeneration" in reference.chat_template
    expected = reference.apply_chat_template(messages, return_assistant_tokens_mask=has_mask, **options)

    def decode(ids):
        return DATE.sub("DATE", reference.decode(ids))

    # A turn of GLM's ends with the next turn's marker, which transformers' text lacks after the last reply.
    ids = window.ids[:-1] if name.startswith("glm") and not has_mask else window.ids
    assert decode(ids) == decode(expected["input_ids"]), (decode(ids), decode(expected["input_ids"]))
    assert ids == expected["input_ids"] or "strftime" in reference.chat_template

    for index, (start, stop) in targets.items():
        if "prompt-differs" not in notes:
            _check_start(name, messages[:index], options, decode(ids[:start]), decode(ids[: start + 1]))
        # Gemma 4 writes the text that comes with a call after the call's result, and its mask follows no turns there.
        if has_mask and not ("gemma" in name and any(turn.calls and turn.content for turn in turns)):
            switch = {"enable_thinking": True} if turns[index].reasoning and name.startswith(THINKING_IS_OFF) else {}
            masked = reference.apply_chat_template(messages, return_assistant_tokens_mask=True, **options | switch)
            if switch and len(masked["input_ids"]) != len(ids):
                continue  # With tools, the switch changes Laguna's system turn, so the masks don't line up.
            _check_mask(name, ids, masked["assistant_masks"], start, stop)


def _check_start(name, messages, options, before, through_first_target):
    """Assert that the first target is the token in which the generation prompt ends, or the one after."""
    reference, _ = load_tokenizers(name)
    for switch in ({}, {"enable_thinking": True}):
        prompt = reference.apply_chat_template(messages, add_generation_prompt=True, tokenize=False, **options | switch)
        prompt = DATE.sub("DATE", prompt)
        # A reply without reasoning can't follow a prompt that opens a thought. It then starts where that thought would.
        if before in (prompt, prompt + "\n", re.sub(r"<think>\s*$", "", prompt)):
            return
        if prompt.startswith(before) and through_first_target.startswith(prompt) and prompt != through_first_target:
            return
    raise AssertionError(f"The first target doesn't follow the generation prompt: {before[-200:]!r}")


def _check_mask(name, ids, mask, start, stop):
    """Assert that a target is a whole run of transformers' assistant mask, but for what a model never writes."""
    reference, _ = load_tokenizers(name)
    # After a tool result, this template's generation prompt lacks the header that its mask leaves out.
    if name == "diffusion_gemma_training" and reference.decode(ids[start:stop]).startswith("<|turn>model\n"):
        start += len(reference.encode("<|turn>model\n"))
    padded = [0, *mask, 0]
    first = max(position for position in range(start + 1) if not padded[position])
    last = padded.index(0, stop + 1) - 1
    before, after = reference.decode(ids[first:start]), reference.decode(ids[stop:last])
    assert all(mask[start:stop]), reference.decode(ids[start:stop])
    assert not before or name in MASK_COVERS_PROMPT, f"The mask also covers {before!r}"
    assert after.strip() in ("", "<eos>"), f"The mask also covers {after!r}"


def main():
    """Check every template on 32 conversations, and list the templates that give each note."""
    names = sys.argv[1:] or sorted(path.stem for path in FOLDER.glob("*.jinja"))
    templates_by_note, counts = defaultdict(set), Counter()
    for name in names:
        for seed in range(32):
            try:
                notes = check_conversation(name, seed)
            except Exception as error:
                counts["failed"] += 1
                print(f"FAILED {name} {seed}: {type(error).__name__} {str(error)[-400:]}")
                break
            counts["refused" if "template" in notes else "kept"] += 1
            for note, detail in notes.items():
                templates_by_note[detail if note == "template" else note].add(name)
        load_tokenizers.cache_clear()
    for note, templates in sorted(templates_by_note.items()):
        print(f"{note} ({len(templates)}): {' '.join(sorted(templates))}\n")
    print(f"{len(names)} templates: {dict(counts)}")
    return bool(counts["failed"])


if __name__ == "__main__":
    sys.exit(main())
