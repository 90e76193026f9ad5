"""A long conversation as windows that fit a context. Each reply is taught in one window, and never cut.

A window has the opening, which states the task, with its reply if there is room; then some of what came just before
its first target; then as many targets as fit.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

Span: TypeAlias = tuple[int, int]

_FRAME = 32
"""What is left of a shortened lead, at the least: its two ends hold the template's marks."""


@dataclass(frozen=True)
class Exchange:
    """One of the assistant's turns, and all since the one before it."""

    lead: list[int]
    reply: list[int]
    taught: bool = True
    hint: Span | None = None
    """Where a hint lies in the lead."""

    def __len__(self) -> int:
        return len(self.lead) + len(self.reply)


@dataclass(frozen=True)
class Window:
    ids: list[int]
    targets: list[Span]
    hints: list[Span]

    @classmethod
    def of(cls, exchanges: Sequence[Exchange]) -> "Window":
        window = cls([], [], [])
        for one in exchanges:
            start = len(window.ids)
            window.ids.extend(one.lead + one.reply)
            if one.hint:
                window.hints.append((start + one.hint[0], start + one.hint[1]))
            if one.taught:
                window.targets.append((start + len(one.lead), len(window.ids)))
        return window


@dataclass
class Windowed:
    windows: list[Window] = field(default_factory=list)
    whole: bool = True
    """Every target has all that came before it."""
    left_out: list[int] = field(default_factory=list)
    """The exchanges whose reply fits no window."""


def split_into_windows(exchanges: Sequence[Exchange], context: int) -> Windowed:
    result, wanted = Windowed(), [number for number, one in enumerate(exchanges) if one.taught]
    while wanted:
        first = wanted[0]
        result.whole &= _size(exchanges[: first + 1]) <= context
        if (parts := _around(exchanges, first, context)) is None:
            result.left_out.append(wanted.pop(0))
            continue
        behind, body = parts
        result.windows.append(Window.of([*(replace(one, taught=False) for one in behind), *body]))
        wanted = [number for number in wanted if number >= first + len(body)]
    return result


def _around(exchanges: Sequence[Exchange], first: int, context: int) -> tuple[list[Exchange], list[Exchange]] | None:
    """What stands before the target for context alone, and the target with what follows it."""
    if (room := context - _size(exchanges[:first])) >= len(exchanges[first]):
        return list(exchanges[:first]), _ahead([exchanges[first]], exchanges[first + 1 :], room)
    target, between = exchanges[first], exchanges[1:first]
    most, unanswered = min(context // 2, context - _least(target)), replace(exchanges[0], reply=exchanges[0].reply[-1:])
    opening = [one for start in (exchanges[0], unanswered) if first and (one := _shortened(start, most))][:1]
    room = context - _size(opening)
    fitted = _shortened(target, max(room - min(_size(between), room // 4), min(_least(target), room)))
    if fitted is None:
        return None
    body = _ahead([fitted], exchanges[first + 1 :], room - min(_size(between), room // 2))
    recent, room = list[Exchange](), room - _size(body)
    for one in reversed(between):
        if (kept := _shortened(one, room)) is None:
            break
        recent.insert(0, kept)
        room -= len(kept)
    return opening + recent, body


def _ahead(body: list[Exchange], later: Sequence[Exchange], room: int) -> list[Exchange]:
    room -= _size(body)
    for one in later:
        if (room := room - len(one)) < 0:
            break
        body.append(one)
    while not body[-1].taught:
        body.pop()
    return body


def _shortened(one: Exchange, size: int) -> Exchange | None:
    """Without the middle of its lead. The hint and the reply stay whole."""
    if len(one) <= size:
        return one
    if _least(one) > size:
        return None
    cut, free = len(one) - size, one.hint[0] if one.hint else len(one.lead)
    start = (free - cut) // 2
    hint = one.hint and (one.hint[0] - cut, one.hint[1] - cut)
    return replace(one, lead=one.lead[:start] + one.lead[start + cut :], hint=hint)


def _least(one: Exchange) -> int:
    return len(one) - max((one.hint[0] if one.hint else len(one.lead)) - _FRAME, 0)


def _size(exchanges: Sequence[Exchange]) -> int:
    return sum(map(len, exchanges))
