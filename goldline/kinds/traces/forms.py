"""Assemble one list of messages from a record in any form: a conversation, Alpaca, prompt and completion, or a pair.

The form is decided for each record, by which of its fields have a value, so one file can mix them.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from goldline.kinds.traces import cells
from goldline.kinds.traces.cells import InvalidRecordError
from goldline.kinds.traces.responses import convert_items
from goldline.schemas.messages import find_text, get_role
from goldline.schemas.traces import ASSISTANT, SYSTEM, USER, read_user_messages

PROMPT_FIELDS = ("instruction", "input", "prompt")
ANSWER_FIELDS = ("output", "completion", "chosen")
FORM_FIELDS = ("system", "history", *PROMPT_FIELDS, *ANSWER_FIELDS, "rejected", "label")
"""The fields that are read besides `turns`, or in place of it."""

_LAST_WORD = re.compile(r"\s\S*\Z")


@dataclass
class AssembledRecord:
    """A record's conversation, as the messages that the dataset stores."""

    messages: list[Any] = field(default_factory=list)
    """For a pair, these are the prompt and the chosen continuation. After a `problem`, they are what could be read."""
    prompt_length: int | None = None
    """How many of the messages are the prompt, for a completion, a pair or a labelled conversation."""
    rejected: list[Any] | None = None
    label: bool | None = None
    unused_fields: list[str] = field(default_factory=list)
    """The fields that have a value, but no place in the record's form."""
    has_guessed_prompt: bool = False
    """Whether the prompt is the words with which two plain answers begin. A blank prompt cell looks the same."""
    problem: str | None = None
    tools: object = None
    """The definitions of tools that came inside `input`, as in OpenAI's preference format."""


def assemble(turns: list[Any] | None, fields: Mapping[str, str], needs_answer: bool = True) -> AssembledRecord:
    """Assemble a record from its parsed `turns`, if it has any, and those of `FORM_FIELDS` that have a value."""
    assembler = _Assembler(turns and convert_items(turns), fields)
    try:
        assembler.run(needs_answer)
    except InvalidRecordError as error:
        assembler.result.problem = str(error)
    return assembler.result


class _Assembler:
    """Takes a record's fields one by one, so that those which are left over are known to be unused."""

    def __init__(self, turns: list[Any] | None, fields: Mapping[str, str]) -> None:
        self._has_turns = turns is not None
        self._fields = dict(fields)
        self._prompt_fields = [name for name in ("history", *PROMPT_FIELDS) if name in fields]
        self.result = AssembledRecord(turns or [])

    def run(self, needs_answer: bool) -> None:
        fields, result = self._fields, self.result
        if not self._has_turns:
            self._take_prompt()
        if "chosen" in fields and "rejected" in fields:
            self._take_pair()
        elif not self._has_turns:
            self._take_answer(needs_answer)
        elif result.messages and get_role(result.messages[-1]) == USER:
            self._take_answer(needs_answer=False)
        if result.rejected is None and cells.read_label(fields.get("label")) is not None:
            self._take_label()
        if "system" in fields and not (result.messages and get_role(result.messages[0]) == SYSTEM):
            result.messages = [_message(SYSTEM, fields.pop("system")), *result.messages]
            result.prompt_length = None if result.prompt_length is None else result.prompt_length + 1
        result.unused_fields += fields

    def _take_prompt(self) -> None:
        fields, result = self._fields, self.result
        # A file with both often has the instruction again in `prompt`, inside some template.
        if "prompt" in fields and ("instruction" not in fields or "completion" in fields):
            text = fields.pop("prompt")
            result.messages = cells.read_messages(text, "prompt") or _read_open_transcript(text) or []
            request = [] if result.messages else [text, fields.pop("input", None)]
        elif "instruction" not in fields and (body := cells.read_request(fields.get("input", ""))):
            del fields["input"]
            result.messages, result.tools, request = body["messages"], body.get("tools"), []
            if body.get("system"):
                result.messages.insert(0, {"role": SYSTEM, "content": body["system"]})
        else:
            request = [fields.pop("instruction", None), fields.pop("input", None)]
        if any(request):
            result.messages = [_message(USER, "\n".join(filter(None, request)))]
        if "history" in fields:
            start = int(bool(result.messages) and get_role(result.messages[0]) == SYSTEM)
            result.messages[start:start] = cells.read_history(fields.pop("history"))

    def _take_answer(self, needs_answer: bool) -> None:
        fields, result = self._fields, self.result
        name = next((name for name in ("completion", "output") if name in fields), None)
        if name is None and ("chosen" in fields or "rejected" in fields):
            present, missing = ("chosen", "rejected") if "chosen" in fields else ("rejected", "chosen")
            raise InvalidRecordError(f"it has {present}, but {missing} is missing or blank")
        if not result.messages:
            raise InvalidRecordError("it has no conversation: turns, instruction and prompt are missing or blank")
        if name == "completion":
            self._continue_prompt(result.messages, _read_answer(fields.pop(name), name))
        elif name == "output":
            result.messages = [*result.messages, *_read_output(fields.pop(name))]
        elif needs_answer:
            raise InvalidRecordError("it has a prompt, but output and completion are missing or blank")

    def _take_pair(self) -> None:
        fields, result = self._fields, self.result
        prompt = result.messages
        if prompt:
            chosen, rejected = (
                cells.read_transcript(fields[name]) or _read_answer(fields[name], name)
                for name in ("chosen", "rejected")
            )
        else:
            conversations = _read_whole_conversations(fields["chosen"], fields["rejected"])
            chosen, rejected = conversations or _split_at_shared_words(fields["chosen"], fields["rejected"])
            result.has_guessed_prompt = conversations is None
        if not prompt or (_has_user_first(chosen) and _has_user_first(rejected)):
            shared = _count_shared_messages(chosen, rejected)
            prompt = self._find_lead_in(prompt, chosen) + chosen[:shared]
            chosen, rejected = chosen[shared:], rejected[shared:]
        elif self._has_turns and get_role(prompt[-1]) == ASSISTANT:
            if not _are_equal(prompt[-len(chosen) :], chosen):
                return  # The conversation is complete, so these columns must mean something else.
            prompt = prompt[: -len(chosen)]
        del fields["chosen"], fields["rejected"]
        self._continue_prompt(prompt, chosen)
        if not prompt:
            raise InvalidRecordError("chosen and rejected share no prompt, and the record has no other")
        for name, messages in (("chosen", chosen), ("rejected", rejected)):
            if not messages or get_role(messages[0]) != ASSISTANT:
                raise InvalidRecordError(f"{name} doesn't continue the prompt with an assistant's turn")
        result.rejected = rejected

    def _find_lead_in(self, prompt: list[Any], conversation: list[Any]) -> list[Any]:
        """Return the part of the record's own prompt that comes before a side which is a whole conversation."""
        requests = [{text.strip() for text in read_user_messages(side)} for side in (prompt, conversation)]
        if requests[0].isdisjoint(requests[1]):
            if self._has_turns or not prompt or get_role(prompt[-1]) != USER:
                return prompt
            self.result.unused_fields += self._prompt_fields
        # The side repeats the prompt, except that it may leave out the system turn.
        return [message for message in prompt[:1] if get_role(message) == SYSTEM != get_role(conversation[0])]

    def _take_label(self) -> None:
        result = self.result
        result.label = cells.read_label(self._fields.pop("label"))
        if result.prompt_length is None:
            replies = [number for number, message in enumerate(result.messages) if get_role(message) == ASSISTANT]
            result.prompt_length = replies[-1] if replies else None
        if not result.label:
            result.messages = _mask(result.messages)

    def _continue_prompt(self, prompt: Sequence[Any], continuation: Sequence[Any]) -> None:
        self.result.messages = [*_mask(prompt), *continuation]
        self.result.prompt_length = len(prompt)


def _message(role: str, text: str) -> dict[str, object]:
    return {"role": role, "content": cells.read_text_or_parts(text)}


def _mask(messages: Sequence[Any]) -> list[Any]:
    """Give the assistant's messages a weight of 0, which leaves them out of the loss."""
    return [message | {"weight": 0} if get_role(message) == ASSISTANT else message for message in messages]


def _read_answer(text: str, name: str) -> list[Any]:
    return cells.read_messages(text, name) or [_message(ASSISTANT, text)]


def _read_output(text: str) -> list[Any]:
    """Read `output` as messages only if the assistant's come first. A whole dialogue can be what was asked for."""
    messages = cells.read_messages(text, "output")
    return messages if messages and get_role(messages[0]) == ASSISTANT else [{"role": ASSISTANT, "content": text}]


def _read_open_transcript(text: str) -> list[Any] | None:
    """Return the messages of a transcript that ends in `Assistant:`, to be continued."""
    messages = cells.read_transcript(text)
    return messages[:-1] if messages and not messages[-1]["content"].strip() else None


def _read_whole_conversations(chosen: str, rejected: str) -> tuple[list[Any], list[Any]] | None:
    """Read the sides of a pair that has no prompt of its own. Return None if both are plain text."""
    chosen_messages = cells.read_messages(chosen, "chosen") or cells.read_transcript(chosen)
    rejected_messages = cells.read_messages(rejected, "rejected") or cells.read_transcript(rejected)
    if chosen_messages or rejected_messages:
        return chosen_messages or [_message(ASSISTANT, chosen)], rejected_messages or [_message(ASSISTANT, rejected)]
    return None


def _split_at_shared_words(chosen: str, rejected: str) -> tuple[list[Any], list[Any]]:
    """Turn two plain texts into two conversations, whose prompt is the words with which both begin."""
    shared = os.path.commonprefix([chosen.rstrip(), rejected.rstrip()])  # noqa: RUF071
    # Scripts without spaces are divided where they differ.
    last_word = _LAST_WORD.search(shared)
    prompt_end = last_word.start() if last_word else 0 if shared.isascii() else len(shared)
    prompt = [_message(USER, shared[:prompt_end].rstrip())] if shared[:prompt_end].strip() else []
    chosen_reply, rejected_reply = (_message(ASSISTANT, text[prompt_end:].lstrip()) for text in (chosen, rejected))
    return [*prompt, chosen_reply], [*prompt, rejected_reply]


def _has_user_first(messages: Sequence[Any]) -> bool:
    return next((role for message in messages if (role := get_role(message)) != SYSTEM), None) == USER


def _count_shared_messages(chosen: Sequence[Any], rejected: Sequence[Any]) -> int:
    """Count the messages with which both sides begin. Sides that are equal keep their last reply."""
    for number, (chosen_message, rejected_message) in enumerate(zip(chosen, rejected, strict=False)):
        if chosen_message != rejected_message:
            return number
    shared = chosen[: len(rejected)]
    return max((number for number, message in enumerate(shared) if get_role(message) == ASSISTANT), default=len(shared))


def _are_equal(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Return whether two lists of messages have the same roles and texts."""
    left, right = ([(role := get_role(item), role and find_text(item)) for item in side] for side in (first, second))
    return left == right
