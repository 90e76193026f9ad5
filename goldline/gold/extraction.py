"""The SQL in a model's reply."""

import re

from goldline.gold.spelling import one_line, tokens

_THOUGHT = "think|thinking|reasoning|reason|thought|scratchpad"
_UP_TO_LAST_CLOSING = re.compile(rf"\A.*</(?:{_THOUGHT})>", re.DOTALL | re.IGNORECASE)
_FROM_OPENING = re.compile(rf"<(?:{_THOUGHT})>.*", re.DOTALL | re.IGNORECASE)
_TAGGED = re.compile(r"<(answer|sql|solution)>(.*?)(?:</\1>|\Z)", re.DOTALL | re.IGNORECASE)
_FENCED = re.compile(
    r"```(?:(?!select\b|with\b)[\w+-]*[ \t]*\r?\n|sql(?:ite)?\b)?(.*?)(?:```|\Z)", re.DOTALL | re.IGNORECASE
)
_NAME = r'(?:\w+|"[^"]*"|`[^`]*`|\[[^\]]*\])'
_COMMON_TABLE = rf"with\s+(?:recursive\s+)?{_NAME}\s*(?:\([^()]*\)\s*)?as\s*(?:not\s+)?(?:materialized\s*)?\("
_QUERY = rf"select\b|values\s*\(|{_COMMON_TABLE}"
_STARTS = (
    re.compile(rf"^[ \t]*(?={_QUERY})", re.IGNORECASE | re.MULTILINE),
    re.compile(r"\b(?=SELECT\b|WITH\b)"),
    re.compile(rf":\s*`?(?={_QUERY})", re.IGNORECASE),
)


def extract_sql(reply: str) -> str:
    """One query on one line, out of any reasoning tags, code fences and prose. Empty if there is none."""
    text = reply if _is_bare(reply) else _unwrapped(reply)
    if not _is_bare(text) and (start := next(filter(None, (found.search(text) for found in _STARTS)), None)):
        in_backticks = text[: start.end()].endswith("`")
        text = text[start.end() :]
        text = text.partition("`")[0] if in_backticks else re.split(r"\n\s*\n(?=[A-Z][a-z]+ [a-z])", text)[0]
    end = next((token.start for token in tokens(text) if token.text == ";"), len(text))
    return one_line(text[:end])


def _is_bare(text: str) -> bool:
    """Whether the text is a query and nothing else, so that tags or fences in its strings are its own."""
    query = one_line(text)
    outside = re.sub(r"'[^']*'|\"[^\"]*\"", "", text)
    wrapped = re.search(r"```|</\w+>|\n\s*\n[A-Z][a-z]+ [a-z]", outside)
    return bool(re.match(_QUERY, query, re.IGNORECASE)) and not wrapped


def _unwrapped(reply: str) -> str:
    text = _FROM_OPENING.sub("", _UP_TO_LAST_CLOSING.sub("", reply))
    if tagged := _TAGGED.findall(text):
        text = tagged[-1][1]
    # A model that corrects itself means its last query. Other blocks hold sample output, or the schema.
    blocks = [block for block in _FENCED.findall(text) if block.strip()]
    if queries := [block for block in blocks if _STARTS[0].search(block)]:
        return str(queries[-1])
    before = text.partition("```")[0]
    return str(blocks[-1]) if blocks and not _STARTS[0].search(before) else re.split(r"</\w+>", before)[0]
