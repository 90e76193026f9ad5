"""The keys of one chat message, as OpenAI, Anthropic, ShareGPT and the common trainers spell them.

A message is a record's own JSON object. `goldline.schemas.traces` makes turns of a list of them.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from goldline.errors import InputError
from goldline.schemas.nested import parse_if_json

Message: TypeAlias = Mapping[str, Any]

ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "model", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "ipython"), "tool"),
}
"""The role that each accepted spelling means. ShareGPT gives tool calls the role `function_call`."""

_MASK_KEYS = ("weight", "loss", "loss_weight", "loss_mask", "step_loss_mask", "train", "training", "trainable")
_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
_BASIC_KEYS = frozenset(("role", "from", "content", "value"))
_COMMON_KEYS = _BASIC_KEYS | {"tool_calls", "function_call", "tool_error", "error_meta"}
_KEYS_BY_ROLE = {
    "assistant": _COMMON_KEYS | {*_REASONING_KEYS, "refusal"},
    "tool": _COMMON_KEYS | {"tool_call_id", "name", "is_error"},
}
_FLAGS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False}

_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
_REASONING_PARTS = ("thinking", "reasoning")
_CALL_PARTS = ("tool_use", "tool_call")


class MalformedTraceError(InputError):
    """The turns don't form a valid conversation."""


@dataclass
class Content:
    """What a message holds, whether in its own keys or in a list of content parts."""

    text: str = ""
    reasoning: str = ""
    calls: list[object] = field(default_factory=list)
    results: list[Message] = field(default_factory=list)
    """Anthropic's `tool_result` parts, each as a message with the role `tool`."""


def get_role_name(message: Message) -> object:
    """Return a message's role as the record spells it."""
    return message.get("role") or message.get("from")


def get_role(message: object) -> str | None:
    """Return system, user, assistant or tool, or None for anything but a message with a known role."""
    return ROLES.get(str(get_role_name(message)).strip().lower()) if isinstance(message, dict | Mapping) else None


def is_masked(message: Message) -> bool:
    """Return whether a key such as `weight` or `loss` says that the message is not to be trained on."""
    return not message.keys() <= _BASIC_KEYS and any(_read_flag(message.get(key)) is False for key in _MASK_KEYS)


def read_content(message: Message, role: str) -> Content:
    """Read a message's text, reasoning and calls. An error's message continues the sentence "Turn N ..."."""
    value = _get_value(message)
    if str(get_role_name(message)).strip().lower() == "function_call":
        calls = parse_if_json(value)
        content = Content(calls=calls if isinstance(calls, list) else [calls])
    elif value is None or isinstance(value, str):
        content = Content(value or "")
    elif role == "tool" and not _is_list_of_parts(value):
        content = Content(json.dumps(value, ensure_ascii=False))
    elif isinstance(value, int | float):
        content = Content(json.dumps(value))
    else:
        content = _read_parts(value, role)
    if message.keys() <= _BASIC_KEYS:
        return content

    calls = parse_if_json(message.get("tool_calls"))
    if not calls:
        calls = [message["function_call"]] if message.get("function_call") else []
    if not isinstance(calls, list) or (calls and role != "assistant"):
        raise MalformedTraceError("has `tool_calls`, which must be a list on an assistant turn")
    content.calls += calls
    if role == "assistant":
        content.reasoning = content.reasoning or _find_string(message, *_REASONING_KEYS) or ""
        content.text = content.text or _find_string(message, "refusal") or ""
    return content


def find_text(message: Message) -> str:
    """Return the text that `read_content` gives for a valid user message, and whatever text there is in any other."""
    value = _get_value(message)
    if isinstance(value, int | float):
        return json.dumps(value)
    texts = []
    for part in value if isinstance(value, list) else [value]:
        if isinstance(part, str):
            texts.append(part)
        elif isinstance(part, Mapping):
            texts.append(_find_string(part, "text", *(["value"] if part.get("type") in _TEXT_PARTS else [])) or "")
    return "".join(texts)


def find_unused_keys(message: Message) -> Iterator[str]:
    """Yield the keys of a valid message that have a value and no effect. A mask counts unless it is 0 or 1."""
    if not message.keys() <= _BASIC_KEYS:
        known_keys = _KEYS_BY_ROLE.get(get_role(message) or "", _COMMON_KEYS)
        for key, value in message.items():
            if key in _MASK_KEYS:
                is_used = _read_flag(value) is not None
            else:
                is_used = key in known_keys and (key not in _REASONING_KEYS or isinstance(value, str))
            if not is_used and value not in (None, "", [], {}):
                yield key
    parts = _get_value(message)
    if isinstance(parts, list) and any(_get_type(part) == "redacted_thinking" for part in parts):
        yield "redacted_thinking"


def _get_value(message: Message) -> object:
    return message.get("value") if message.get("content") is None else message["content"]


def _get_type(part: object) -> object:
    return part.get("type") if isinstance(part, Mapping) else None


def _find_string(members: Mapping[str, Any], *keys: str) -> str | None:
    """Return the first of these keys' values that is text, preferring one that isn't empty."""
    strings = [value for key in keys if isinstance(value := members.get(key), str)]
    return next(filter(None, strings), "") if strings else None


def _read_flag(value: object) -> bool | None:
    return _FLAGS.get(str(value).strip().lower()) if isinstance(value, str | int | float) else None


def _is_list_of_parts(value: object) -> bool:
    """Return whether a tool's result is a list of text parts, and not data that happens to be a list."""
    if not isinstance(value, list) or not value:
        return False
    return all(_get_type(part) in _TEXT_PARTS and _find_string(part, "text", "value") is not None for part in value)


def _read_parts(parts: object, role: str) -> Content:
    content = Content()
    for item in parts if isinstance(parts, list) else [parts]:
        part = item if isinstance(item, Mapping) else {}
        part_type = part.get("type")
        text = _find_string(part, "text", "value", str(part_type))
        if part_type in _TEXT_PARTS and text is not None:
            content.text += text
        elif part_type in _REASONING_PARTS and text is not None and role == "assistant":
            content.reasoning += text
        elif part_type in _CALL_PARTS and role == "assistant":
            content.calls.append(parse_if_json(part.get("value") or part))
        elif part_type == "tool_result" and role in ("user", "tool"):
            content.results.append(_read_result_part(part))
        elif part_type != "redacted_thinking":
            what = f"a part of the type {json.dumps(part_type, ensure_ascii=False)}" if part_type else "a part"
            raise MalformedTraceError(f"has content that is not all text: {what} can't be read in a {role}'s turn")
    return content


def _read_result_part(part: Mapping[str, Any]) -> Message:
    value = part.get("content")
    if isinstance(value, list) and all(map(_get_type, value)):
        value = _read_parts(value, "tool").text
    return {"role": "tool", "content": value, "tool_call_id": part.get("tool_use_id"), "is_error": part.get("is_error")}
