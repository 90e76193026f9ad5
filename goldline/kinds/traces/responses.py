"""Convert the items of OpenAI's Responses API to chat messages.

There, an assistant's reasoning, its text and each of its calls are separate items. Together they make one turn.
"""

from typing import Any

from goldline.schemas.messages import get_role, get_role_name
from goldline.schemas.traces import ASSISTANT, TOOL

_ITEM_TYPES = ("message", "reasoning", "function_call", "function_call_output")
_BOOKKEEPING_KEYS = ("type", "id", "status")


def convert_items(items: list[Any]) -> list[Any]:
    """Return a list in which the items are messages. A list that has no items is returned itself."""
    if not any(map(_get_item_type, items)):
        return items
    messages: list[Any] = []
    for item in items:
        message = _convert_item(item) if _get_item_type(item) else item
        if messages and _continues_turn(messages[-1], message):
            messages[-1] = _join(messages[-1], message)
        else:
            messages.append(message)
    return messages


def _get_item_type(item: object) -> str | None:
    """Return the type of an item, or None for anything else, such as a message or an answer that has a `type`."""
    if not isinstance(item, dict) or (item_type := item.get("type")) not in _ITEM_TYPES:
        return None
    has_role = get_role_name(item) is not None
    is_item = has_role if item_type == "message" else not has_role and (item_type == "reasoning" or "call_id" in item)
    return str(item_type) if is_item else None


def _convert_item(item: dict[str, Any]) -> dict[str, Any]:
    """Convert one item. Its other keys are passed on, so that a mask holds and an unused key gets its warning."""
    keys = {key: value for key, value in item.items() if key not in _BOOKKEEPING_KEYS and value is not None}
    match item["type"]:
        case "reasoning":
            content, summary = keys.pop("content", None), keys.pop("summary", None)
            return keys | {"role": ASSISTANT, "reasoning_content": _join_texts(content or summary or "")}
        case "function_call":
            call_id = keys.pop("call_id", None)
            function = {key: keys.pop(key, None) for key in ("name", "arguments")}
            return keys | {"role": ASSISTANT, "tool_calls": [{"id": call_id, "type": "function", "function": function}]}
        case "function_call_output":
            result = {"role": TOOL, "tool_call_id": keys.pop("call_id", None), "content": keys.pop("output", "")}
            return keys | result
    return keys


def _join_texts(parts: object) -> object:
    """Return the paragraphs of a reasoning item as one text. Anything else is left to be reported as unused."""
    if isinstance(parts, list) and all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in parts):
        return "\n\n".join(part["text"] for part in parts)
    return parts


def _continues_turn(turn: Any, message: Any) -> bool:
    """Return whether a message belongs to the assistant's turn before it. After a turn's text, only calls do."""
    if not get_role(turn) == get_role(message) == ASSISTANT:
        return False
    return not _has_content(turn) or (bool(message.get("tool_calls")) and not _has_content(message))


def _has_content(message: dict[str, Any]) -> bool:
    return any(message.get(key) not in (None, "", []) for key in ("content", "value"))


def _join(turn: dict[str, Any], message: dict[str, Any]) -> dict[str, Any]:
    joined = turn | {key: value for key, value in message.items() if value not in (None, "", [])}
    if turn.get("reasoning_content") and message.get("reasoning_content"):
        joined["reasoning_content"] = f"{turn['reasoning_content']}\n\n{message['reasoning_content']}"
    if isinstance(turn.get("tool_calls"), list) and isinstance(message.get("tool_calls"), list):
        joined["tool_calls"] = turn["tool_calls"] + message["tool_calls"]
    return joined
