"""Read the cells of a chat record, which all arrive as text: lists of messages, labels and tool definitions."""

import re
from typing import Any

from goldline.kinds.traces.python_syntax import parse_python
from goldline.kinds.traces.responses import convert_items
from goldline.schemas.messages import get_role
from goldline.schemas.nested import parse_if_json

_LABELS = {
    **dict.fromkeys(("true", "1", "1.0", "yes", "good", "correct", "desirable", "chosen", "accepted"), True),
    **dict.fromkeys(("false", "0", "0.0", "-1", "-1.0", "no", "bad", "incorrect", "undesirable", "rejected"), False),
}
_LIST_START = re.compile(r"\s*[\[{]")
_MESSAGES_START = re.compile(r"""\s*\[?\s*\{\s*["'](role|from|content|value)["']\s*:""")
_KNOWN_ROLE = re.compile(r"""["'](role|from)["']\s*:\s*["'](system|user|human|assistant|gpt)["']""")
_SPEAKER = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant): ?")


class InvalidRecordError(ValueError):
    """A record's fields don't make a conversation. The message becomes the ledger's detail."""


def parse_nested(text: str) -> object:
    """Parse a list or an object that is written in JSON, or in Python's syntax, as pandas writes it to a CSV file.

    Any other text is returned unchanged.
    """
    value = parse_if_json(text)
    return parse_python(text) if isinstance(value, str) and _LIST_START.match(text) else value


def read_messages(text: str, name: str) -> list[Any] | None:
    """Return the messages that the field `name` holds, or None if it holds plain text."""
    if not _LIST_START.match(text):
        return None
    value = parse_nested(text)
    if isinstance(value, str) and _MESSAGES_START.match(text) and _KNOWN_ROLE.search(text):
        raise InvalidRecordError(f"{name} starts like a list of messages, but is not valid JSON")
    messages = convert_items(value if isinstance(value, list) else [value])
    # Arrow files leave out a null content, and so a message can have only its role.
    has_bare_role = isinstance(value, list) and any(get_role(item) and len(item) == 1 for item in messages)
    return messages if has_bare_role or any(map(_is_message, messages)) else None


def read_request(text: str) -> dict[str, Any] | None:
    """Return the body of an API request, with its `messages`, if `input` holds one or a list of messages."""
    body = parse_nested(text) if _LIST_START.match(text) else None
    if isinstance(body, dict) and isinstance(body.get("messages"), list):
        return body | {"messages": convert_items(body["messages"])}
    messages = read_messages(text, "input")
    return {"messages": messages} if messages else None


def read_text_or_parts(text: str) -> object:
    """Return a message's content: a list of parts if the cell holds one, as Anthropic's `system` can."""
    parts = parse_nested(text) if _LIST_START.match(text) else None
    if not isinstance(parts, list) or not all(isinstance(part, dict) and "type" in part for part in parts):
        return text
    return parts if any(part["type"] in ("text", "input_text") and "text" in part for part in parts) else text


def read_transcript(text: str) -> list[Any] | None:
    """Return the messages of a text in the form `Human: ... Assistant: ...`, or None for any other text."""
    if not text.lstrip().startswith("Human:") or "\n\nAssistant:" not in text:
        return None
    _, *pieces = _SPEAKER.split(text)
    return [
        {"role": "user" if speaker == "Human" else "assistant", "content": content}
        for speaker, content in zip(pieces[::2], pieces[1::2], strict=True)
    ]


def read_history(text: str) -> list[Any]:
    """Return the messages of Alpaca's `history`, which is a list of pairs of a request and its reply."""
    if (messages := read_messages(text, "history")) is not None:
        return messages
    pairs = parse_nested(text)
    if not isinstance(pairs, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise InvalidRecordError("history is not a list of [request, reply] pairs, or of messages")
    roles = ("user", "assistant")
    return [{"role": role, "content": content} for pair in pairs for role, content in zip(roles, pair, strict=True)]


def read_label(text: str | None) -> bool | None:
    """Return whether a label calls the reply desirable, or None if it is something else, such as a category."""
    return _LABELS.get(text.strip().lower()) if text else None


def normalize_tool(tool: object) -> object:
    """Return a tool's definition in OpenAI's form, which chat templates expect, if it is bare or in Anthropic's."""
    if not isinstance(tool, dict) or "function" in tool or "name" not in tool:
        return tool
    if tool.get("type") not in (None, "function", "custom"):
        return tool
    function = {"parameters" if key == "input_schema" else key: value for key, value in tool.items() if key != "type"}
    return {"type": "function", "function": function}


def _is_message(item: object) -> bool:
    """Tell a message, even one with an unknown role, from an answer that is itself JSON with a key such as `role`."""
    if not isinstance(item, dict):
        return False
    if get_role(item):
        return not item.keys().isdisjoint(("content", "value", "tool_calls"))
    return set(item) in ({"role", "content"}, {"from", "value"}) and all(isinstance(v, str) for v in item.values())
