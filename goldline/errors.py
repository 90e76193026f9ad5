"""The errors that a user can act on, and functions that help to word them.

Any other exception that escapes from Goldline is a bug.
"""

import re
from collections.abc import Iterable, Iterator

MAX_LISTED_CHOICES = 40

_URL_CREDENTIALS = re.compile(r"(?<=://)[^\s/]+@")
_POSTGRES_PASSWORD = re.compile(
    r"(?i)(postgres[\w+]*:/+)[^\s/:]*:(?![0-9]+/)[^@\n]*@(?:\S*@)?|\bpassword\s*=\s*(?:'[^']*'|\S+)"
)
"""People paste passwords into database addresses without escaping their slashes and spaces."""
_URL_QUERY = re.compile(r"\?[\w.%-]+=[^\s\"']*")
_HTTP_QUERY = re.compile(r"(https?://[^\s\"'?]+)\?[\w%][^\s\"']*")
"""A query string need not have the form KEY=VALUE. Outside HTTP addresses, a question mark may be a wildcard."""


class InputError(ValueError):
    """A mistake in the input, the recipe or the call. It is never retried, and the command exits with code 2.

    The message says where the mistake is, what it is, and what to do. Secrets in URLs are removed from it.
    """

    def __init__(self, *messages: str) -> None:
        super().__init__(*map(redact_secrets, messages))


class EmptySplitError(InputError):
    """A split that the user asked for has no rows."""


class MissingFileError(InputError, FileNotFoundError):
    """A file or folder that the user named does not exist."""


class ModelError(InputError, RuntimeError):
    """A model or tokenizer that the user named can't be loaded."""


class TransientError(OSError):
    """A temporary failure, such as a dropped connection. If retries fail too, the command exits with code 1."""


class HubOutage(TransientError, RuntimeError):
    """The Hugging Face Hub is temporarily unable to serve a model."""


class GateError(RuntimeError):
    """A new version failed one of the recipe's gates, and the command exits with code 1.

    The version is stored at `address`, but it has not become the latest.
    """

    def __init__(self, message: str, address: str = "") -> None:
        super().__init__(message)
        self.address = address


def redact_secrets(text: str) -> str:
    """Remove the user name, password and query string from every URL in a text."""
    text = _POSTGRES_PASSWORD.sub(lambda match: match[1] or "password=…", text)
    return _URL_QUERY.sub("?…", _HTTP_QUERY.sub(r"\1?…", _URL_CREDENTIALS.sub("", text)))


def causes_of(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an exception, then the exception that caused it, and so on down the chain."""
    while error:
        yield error
        error = error.__cause__ or error.__context__


def http_statuses(error: BaseException) -> list[int]:
    """Return the status codes of the HTTP responses that led to an error.

    The whole chain of causes is searched, because the Hub's libraries wrap HTTP errors in errors of their own.
    """
    statuses = []
    for cause in causes_of(error):
        response = getattr(cause, "response", None)
        if response is not None and hasattr(response, "status_code"):
            statuses.append(response.status_code)
    return statuses


def describe_outage(error: BaseException) -> str | None:
    """Describe the temporary network or server failure behind an error, or return None if it has another cause.

    The Hub's offline mode is not an outage, because the user chose it.
    """
    if statuses := http_statuses(error):
        temporary = [status for status in statuses if status == 429 or status >= 500]
        return f"it answers {temporary[0]}" if temporary else None
    causes = list(causes_of(error))
    if any(type(cause).__name__ == "OfflineModeIsEnabled" for cause in causes):
        return None
    for cause in causes:
        if isinstance(cause, ConnectionError | TimeoutError) or "httpx" in type(cause).__module__:
            return "there is no connection"
    return None


def format_count(count: int, noun: str) -> str:
    """Format a count with its noun, as in "1 row" or "1,200 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that names the known word which `word` is a typo of, or else lists the known words."""
    choices = sorted(set(known))
    if (match := closest_match(word, choices)) is not None:
        return f'Did you mean "{match}"?'
    if not choices:
        return "There is nothing to choose from."
    listed = ", ".join(choices[:MAX_LISTED_CHOICES])
    if len(choices) > MAX_LISTED_CHOICES:
        listed += f", and {len(choices) - MAX_LISTED_CHOICES:,} more"
    return f"Choose from: {listed}."


def closest_match(word: str, known: Iterable[str]) -> str | None:
    """Return the known word that `word` is most likely a typo of, in its own spelling, or None if there is none.

    A wrong hint is worse than no hint, so merely looking alike is not enough: `dpo` does not match `sdpo`, nor
    `filters` `gates`. Case, separators and plurals are ignored, and `_is_typo` decides the rest.
    """
    typed = _comparable(word)
    matches = []
    for choice in known:
        intended = _comparable(choice)
        if typed == intended or _is_plural(typed, intended) or _is_plural(intended, typed) or _is_typo(word, choice):
            matches.append((choice != word, _edit_distance(typed, intended, limit=2), choice))
    return min(matches)[-1] if matches else None


def _words_of(name: str) -> list[str]:
    return re.split(r"[-_\s]+", name.casefold())


def _comparable(name: str) -> str:
    """Return a name in lower case and without separators, so that `Group-Size` equals `group_size`."""
    return "".join(_words_of(name))


def _is_plural(plural: str, singular: str) -> bool:
    return len(singular) >= 3 and plural in (f"{singular}s", f"{singular}es", f"{singular.removesuffix('y')}ies")


def _is_typo(word: str, choice: str) -> bool:
    """Tell whether `word` is a slip of the fingers for `choice`. The longer the name, the more may differ."""
    typed, intended = _comparable(word), _comparable(choice)
    if min(len(typed), len(intended)) < 3:
        return False
    if sorted(filter(str.isdigit, typed)) != sorted(filter(str.isdigit, intended)):
        return False  # Another number names another thing, as in `sha256` and `sha512`.
    distance = _edit_distance(typed, intended, limit=2)
    same_start = typed[0] == intended[0]

    if distance == 1:
        is_swap = sorted(typed) == sorted(intended)
        is_doubled = any(typed == intended[: index + 1] + intended[index:] for index in range(len(intended)))
        if is_swap or is_doubled or len(intended) >= 6:
            return True
        if len(intended) == 5 and len(_words_of(choice)) == 1:
            return same_start
        # Short names with one letter replaced or added are usually different things, as `test` and `text` are.
        return same_start and len(typed) < len(intended)

    if distance == 2 and same_start and min(len(typed), len(intended)) >= 8:
        # Two edits can replace a whole short word, as in `min_reward` and `max_reward`.
        word_pairs = zip(_words_of(word), _words_of(choice), strict=False)
        return all(len(right) >= 8 or _edit_distance(left, right, limit=1) <= 1 for left, right in word_pairs)
    return False


def _edit_distance(left: str, right: str, limit: int) -> int:
    """Count the insertions, deletions, replacements and swaps of neighbours that turn one text into the other.

    Counting stops at `limit + 1`, which keeps the search short however long the texts are.
    """
    if left == right:
        return 0
    if limit == 0 or abs(len(left) - len(right)) > limit:
        return limit + 1
    shared = 0
    while left[shared : shared + 1] == right[shared : shared + 1]:
        shared += 1
    left, right = left[shared:], right[shared:]
    remainders = [(left[1:], right), (left, right[1:]), (left[1:], right[1:])]
    if left[:2] == right[:2][::-1]:
        remainders.append((left[2:], right[2:]))
    return 1 + min(_edit_distance(*remainder, limit - 1) for remainder in remainders)
