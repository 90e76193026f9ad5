"""Split SQL text into tokens by PostgreSQL's lexical rules, and decode its strings and quoted names.

The rules are those for `standard_conforming_strings = on`, in which a backslash is special only in E'...' and U&'...'.
"""

import re
from collections.abc import Iterator

MAX_NAME_BYTES = 63
"""PostgreSQL cuts a longer name to this length, and then looks it up."""

_KEYWORD_LIST = """
    all analyse analyze and any array as asc asymmetric authorization between bigint binary bit boolean both case
    cast char character check coalesce collate collation column concurrently constraint create cross
    current_catalog current_date current_role current_schema current_time current_timestamp current_user dec
    decimal default deferrable desc distinct do else end except exists extract false fetch float for foreign freeze
    from full grant greatest group grouping having ilike in initially inner inout int integer intersect interval
    into is isnull join json json_array json_arrayagg json_exists json_object json_objectagg json_query json_scalar
    json_serialize json_table json_value lateral leading least left like limit localtime localtimestamp
    merge_action national natural nchar none normalize not notnull null nullif numeric offset on only or order out
    outer overlaps overlay placing position precision primary real references returning right row select
    session_user setof similar smallint some substring symmetric system_user table tablesample then time timestamp
    to trailing treat trim true union unique user using values varchar variadic verbose when where window with
    xmlattributes xmlconcat xmlelement xmlexists xmlforest xmlnamespaces xmlparse xmlpi xmlroot xmlserialize
    xmltable
"""
KEYWORDS = frozenset(_KEYWORD_LIST.split())
"""The words that `pg_get_keywords()` lists as more than unreserved. A name that is one of them must be quoted."""

# Two strings with only spaces, line comments and at least one line break between them are one string.
_GAP = r"(?: [ \t\f] | --[^\n\r]*+ )*+ [\n\r] (?: [ \t\n\r\f\v] | --[^\n\r]*+ )*+"
_PLAIN = r"'(?: [^']++ | '' )*+'"
_ESCAPED = r"'(?: [^'\\]++ | \\. | '' )*+'"
_LETTER = r"(?: [A-Za-z_]++ | [^\x00-\x7f] )"
_TOKEN = re.compile(
    rf"""
    (?: [ \t\n\r\f\v]+ | --[^\n\r]* )*+
    (?: (?P<comment> /\* )
      | (?P<string> [eE]{_ESCAPED} (?:{_GAP}{_ESCAPED})*+ | (?:[nN]|[uU]&)?{_PLAIN} (?:{_GAP}{_PLAIN})*+
                  | (?P<tag> \$(?:{_LETTER}(?:{_LETTER}|[0-9])*+)?\$ ) .*? (?:(?P=tag)|\Z) )
      | (?P<quoted> (?:[uU]&)?"(?: [^"]++ | "" )*+" )
      | (?P<number> [bBxX]'[^']*+' | (?:[0-9]+(?:\.(?!\.)[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)? )
      | (?P<word> {_LETTER}(?:{_LETTER}|[0-9$])*+ )
      | (?P<operator> (?: (?!--|/\*)[-+*/<>=~!@\#%^&|`?] ){{1,63}} )
      | (?P<symbol> :: | := | \$[0-9]+ | . )
      | \Z )
    """,
    re.VERBOSE | re.DOTALL,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")
_PLAIN_PART = re.compile(rf"({_PLAIN}) (?:{_GAP})?", re.VERBOSE)
_ESCAPED_PART = re.compile(rf"({_ESCAPED}) (?:{_GAP})?", re.VERBOSE | re.DOTALL)
_BACKSLASH_ESCAPE = re.compile(r"''|\\(?:([0-7]{1,3})|(x[\dA-Fa-f]{1,2}|u[\dA-Fa-f]{4}|U[\dA-Fa-f]{8})|(.))", re.DOTALL)
_UNICODE_ESCAPE = re.compile(r"\\(?:([\dA-Fa-f]{4}|\+[\dA-Fa-f]{6})|\\)")
_CONTROL_CHARACTERS = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}


def scan_postgres(sql: str) -> Iterator[tuple[str, str, int]]:
    """Yield the kind, the text and the position of each token of any text, without whitespace and comments."""
    position = 0
    while (match := _TOKEN.match(sql, position)) and (kind := match.lastgroup):
        text, start = match[kind], match.start(kind)
        if kind == "comment":
            position = _skip_comment(sql, start)
            continue
        if kind == "operator":
            kind = "symbol"
            if len(text) > 1 and not any(character in "~!@#%^&|`?" for character in text):
                text = text.rstrip("+-") or text[0]  # In `a<-1`, the sign belongs to the number.
        yield kind, text, start
        position = start + len(text)


def _skip_comment(sql: str, start: int) -> int:
    """Return the end of the block comment at `start`. Such comments nest."""
    depth = 0
    for mark in _COMMENT_MARK.finditer(sql, start):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    return len(sql)


def decode_quoted(text: str) -> str:
    """Return the value of a string or a quoted name, in any of PostgreSQL's forms. UESCAPE is not applied."""
    if text[0] == "$":
        tag = text[: text.index("$", 1) + 1]
        return text.removeprefix(tag).removesuffix(tag)
    if text[0] in "eE":
        return "".join(_BACKSLASH_ESCAPE.sub(_decode_escape, part[1:-1]) for part in _ESCAPED_PART.findall(text))
    if text[-1] == '"':
        value = text[text.index('"') + 1 : -1].replace('""', '"')
    else:
        value = "".join(part[1:-1].replace("''", "'") for part in _PLAIN_PART.findall(text))
    if text[0] in "uU":
        return _UNICODE_ESCAPE.sub(lambda escape: _to_character(int(escape[1], 16)) if escape[1] else "\\", value)
    return value


def _decode_escape(escape: re.Match[str]) -> str:
    octal, hexadecimal, other = escape.groups()
    if octal or hexadecimal:
        return _to_character(int(octal, 8) if octal else int(hexadecimal[1:], 16))
    return _CONTROL_CHARACTERS.get(other, other) if other else "'"


def _to_character(code: int) -> str:
    return chr(code) if code <= 0x10FFFF else "\ufffd"
