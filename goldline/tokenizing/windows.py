"""Splitting a long conversation into windows that each fit the model's context.

A *target* is a reply that counts towards the loss. Each target is in the loss of exactly one window, and no reply is
ever truncated. A window that can't hold the whole conversation so far consists of:

1. The first exchange, which states the task. Its reply is included if there is room.
2. Some of the exchanges just before the window's first target, as context.
3. As many targets as fit.

Where an exchange has to be shortened, tokens are removed from the middle of its lead.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self, TypeAlias

from goldline.arrays import count_shared_prefix

Span: TypeAlias = tuple[int, int]
"""The start and stop of a range of tokens."""

_MIN_LEAD_TOKENS = 32
"""A shortened lead keeps at least this many tokens, because its two ends hold the template's role markers."""


@dataclass(frozen=True)
class Exchange:
    """The token ids of one assistant turn, and of everything since the previous assistant turn."""

    lead: list[int]
    """The system, user and tool turns before the reply, and the template's header for the reply."""
    reply: list[int]
    """The assistant's turn, including its stop token."""
    is_target: bool = True
    """Whether the reply is a target."""
    hint: Span | None = None
    """The span of `lead` that holds a hint for the teacher model, if there is one."""

    def __len__(self) -> int:
        return len(self.lead) + len(self.reply)


@dataclass(frozen=True)
class Window:
    """One training sequence, with the spans of its targets and of its hints."""

    ids: list[int]
    targets: list[Span]
    hints: list[Span]

    @classmethod
    def of(cls, exchanges: Sequence[Exchange]) -> Self:
        """Join exchanges into one window."""
        window = cls(ids=[], targets=[], hints=[])
        for exchange in exchanges:
            start = len(window.ids)
            window.ids.extend(exchange.lead)
            window.ids.extend(exchange.reply)
            if exchange.hint:
                window.hints.append((start + exchange.hint[0], start + exchange.hint[1]))
            if exchange.is_target:
                window.targets.append((start + len(exchange.lead), len(window.ids)))
        return window


@dataclass
class WindowedConversation:
    """The windows of one conversation, and what was lost in making them."""

    windows: list[Window] = field(default_factory=list)
    has_full_history: bool = True
    """Whether every target has the whole conversation before it in its window."""
    left_out: list[int] = field(default_factory=list)
    """The indices of the exchanges whose reply is too long for any window."""


@dataclass(frozen=True)
class _WindowPlan:
    """The exchanges that make up one window."""

    history: Sequence[Exchange]
    """The exchanges before the first target. They are only context here, even if they are targets elsewhere."""
    body: Sequence[Exchange]
    """The consecutive exchanges from the window's first target to its last."""


def split_into_windows(exchanges: Sequence[Exchange], context: int) -> WindowedConversation:
    """Split a conversation into windows of at most `context` tokens."""
    result = WindowedConversation()
    next_index = 0
    for index, exchange in enumerate(exchanges):
        if index < next_index or not exchange.is_target:
            continue
        if _count_tokens(exchanges[: index + 1]) <= context:
            history = exchanges[:index]
            body = _take_targets(exchange, exchanges[index + 1 :], context - _count_tokens(history))
            plan: _WindowPlan | None = _WindowPlan(history, body)
        else:
            result.has_full_history = False
            plan = _plan_shortened_window(exchanges, index, context)
        if plan is None:
            result.left_out.append(index)
            continue
        masked_history = [replace(earlier, is_target=False) for earlier in plan.history]
        result.windows.append(Window.of([*masked_history, *plan.body]))
        next_index = index + len(plan.body)
    return result


def shorten_prompt(prompt: list[int], context: int) -> list[int]:
    """Remove tokens from the middle of a prompt until it fits. Return an empty list if it can't."""
    fitted = _shorten(Exchange(prompt, []), context)
    return fitted.lead if fitted else []


def shorten_shared_prompt(windows: Sequence[Window], context: int) -> list[Window] | None:
    """Fit several continuations of one prompt, by removing the same tokens from the middle of the prompt in each.

    Return None if the longest can't fit.
    """
    excess = max(len(window.ids) for window in windows) - context
    if excess <= 0:
        return list(windows)
    shared = count_shared_prefix(*(window.ids[: window.targets[0][0]] for window in windows))
    if shared - excess < _MIN_LEAD_TOKENS:
        return None
    cut = (shared - excess) // 2
    return [
        Window(
            window.ids[:cut] + window.ids[cut + excess :],
            [(start - excess, stop - excess) for start, stop in window.targets],
            [],
        )
        for window in windows
    ]


def _plan_shortened_window(exchanges: Sequence[Exchange], target_index: int, context: int) -> _WindowPlan | None:
    """Plan a window for a target that doesn't fit with all its history. Return None if it doesn't even fit alone."""
    target = exchanges[target_index]
    opening = []
    if target_index > 0:
        opening = _fit_opening(exchanges[0], budget=min(context // 2, context - _min_length(target)))
    budget = context - _count_tokens(opening)

    # The exchanges between the opening and the target get up to a quarter of the budget at the expense of the
    # target's own lead, and up to half of it at the expense of later targets.
    between = exchanges[1:target_index]
    between_tokens = _count_tokens(between)
    target_budget = max(budget - min(between_tokens, budget // 4), min(_min_length(target), budget))
    fitted_target = _shorten(target, target_budget)
    if fitted_target is None:
        return None
    body = _take_targets(fitted_target, exchanges[target_index + 1 :], budget - min(between_tokens, budget // 2))
    recent = _take_most_recent(between, budget - _count_tokens(body))
    return _WindowPlan(opening + recent, body)


def _fit_opening(first_exchange: Exchange, budget: int) -> list[Exchange]:
    """Fit the first exchange into the budget, if need be with only its reply's stop token. If it can't, omit it."""
    without_reply = replace(first_exchange, reply=first_exchange.reply[-1:])
    for candidate in (first_exchange, without_reply):
        if fitted := _shorten(candidate, budget):
            return [fitted]
    return []


def _take_targets(first_target: Exchange, later: Sequence[Exchange], budget: int) -> list[Exchange]:
    """Return the first target, and as many of the later exchanges as fit the budget, ending on a target."""
    body = [first_target]
    budget -= len(first_target)
    for exchange in later:
        budget -= len(exchange)
        if budget < 0:
            break
        body.append(exchange)
    while not body[-1].is_target:
        body.pop()
    return body


def _take_most_recent(exchanges: Sequence[Exchange], budget: int) -> list[Exchange]:
    """Return as many of the last exchanges as fit the budget. The earliest of them may be shortened."""
    recent: list[Exchange] = []
    for exchange in reversed(exchanges):
        fitted = _shorten(exchange, budget)
        if fitted is None:
            break
        recent.insert(0, fitted)
        budget -= len(fitted)
    return recent


def _shorten(exchange: Exchange, budget: int) -> Exchange | None:
    """Remove tokens from the middle of the lead until an exchange fits the budget. Return None if it can't fit.

    The hint and the reply are never shortened.
    """
    if len(exchange) <= budget:
        return exchange
    if _min_length(exchange) > budget:
        return None
    excess = len(exchange) - budget
    cut_start = (_lead_length_before_hint(exchange) - excess) // 2
    lead = exchange.lead[:cut_start] + exchange.lead[cut_start + excess :]
    hint = (exchange.hint[0] - excess, exchange.hint[1] - excess) if exchange.hint else None
    return replace(exchange, lead=lead, hint=hint)


def _min_length(exchange: Exchange) -> int:
    """Return the fewest tokens that an exchange can be shortened to."""
    removable = max(_lead_length_before_hint(exchange) - _MIN_LEAD_TOKENS, 0)
    return len(exchange) - removable


def _lead_length_before_hint(exchange: Exchange) -> int:
    return exchange.hint[0] if exchange.hint else len(exchange.lead)


def _count_tokens(exchanges: Sequence[Exchange]) -> int:
    return sum(map(len, exchanges))
