"""Replace e-mail addresses, IP addresses and phone numbers with placeholders."""

import ipaddress
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

# Chinese and Japanese put no space around an address, so their letters must not count as a part of one.
_WORD = r"0-9A-Za-z_\u00c0-\u024f"

_EMAIL = rf"""
    (?<![{_WORD}%+-]) [{_WORD}%+-]{{1,64}} (?:[.'][{_WORD}%+-]{{1,64}}){{0,8}}
    @ (?:[{_WORD}-]{{1,63}}\.){{1,8}}
    (?!(?i:png|jpe?g|gif|svg|webp)\b)  # logo@2x.png is an image.
    [A-Za-z]{{2,24}} (?![{_WORD}])
"""
_IP_ADDRESS = rf"""
    (?<![{_WORD}]) (?<![{_WORD}]\.)
    (?:
        (?<![Vv]ersion\ ) (?<![Ss]ection\ ) \d{{1,3}} (?:\.\d{{1,3}}){{3}}
        | (?<!:) (?:[0-9A-Fa-f]{{4}}) (?::[0-9A-Fa-f]{{0,4}}){{2,7}} (?:(?:\.\d{{1,3}}){{3}})? (?<![^:]:)
    )
    (?![{_WORD}]|\.\d)
"""
_PHONE_NUMBER = rf"""
    (?<![{_WORD}+/=$€£]) (?<!\d[.,-])
    (?:
        \+[1-9]\d{{0,2}} (?:[ .-]?\(\d{{1,4}}\))? (?:[ .-]?\d){{6,12}}                    # +44 (0)20 7946 0958
        | (?:1[ .-]?)? \([2-9]\d\d\) [ .-]? \d{{3}} [ .-] \d{{4}}                          # (202) 555-0143
        | (?<!\d\ ) (?:1[ .-])? [2-9]\d\d (?P<gap>[ .-]) \d{{3}} (?:(?P=gap)|-) \d{{4}}    # 202-555-0143
        | \(0[1-9]\d{{0,3}}\) \ ? \d{{3,4}} [ -]? \d{{3,4}}                                # (020) 7946 0958
        | (?<!\d\ ) 0[1-9]\d{{0,3}} (?P<gap2>[ .-]) (?:\d{{6,8}} | \d{{3,4}} (?P=gap2) \d{{3,4}})   # 020 7946 0958
        | (?<!\d\ ) 0[1-9] (?P<gap3>[ .-]) \d\d (?:(?P=gap3)\d\d){{3}} (?!\ \d)            # 01 23 45 67 89
    )
    (?![{_WORD}]|[.,-]\d)
"""
_PHONE_DIGITS = range(9, 16)


def _is_ip_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


def _is_phone_number(text: str) -> bool:
    is_decimal_number = re.fullmatch(r"\+?\d+\.\d+", text) is not None
    return sum(map(str.isdigit, text)) in _PHONE_DIGITS and not is_decimal_number


@dataclass(frozen=True)
class Mask:
    """One sort of personal detail."""

    noun: str
    placeholder: str
    pattern: re.Pattern[str]
    hint: str
    """A pattern that every text with such a detail matches. Arrow's RE2 finds those texts far quicker than `re`."""
    is_real: Callable[[str], bool] = bool
    """Says whether a match of `pattern` really is such a detail."""


MASKS = {
    "email": Mask("e-mail address", "<EMAIL>", re.compile(_EMAIL, re.VERBOSE), r"\S@\S+\."),
    "ip": Mask(
        "IP address",
        "<IP_ADDRESS>",
        re.compile(_IP_ADDRESS, re.VERBOSE | re.ASCII),
        r"\d\.\d+\.\d+\.\d|[0-9A-Fa-f]{4}:[0-9A-Fa-f]{0,4}:",
        _is_ip_address,
    ),
    "phone": Mask(
        "phone number",
        "<PHONE>",
        re.compile(_PHONE_NUMBER.replace("[ ", "[\u00a0\u202f "), re.VERBOSE | re.ASCII),
        r"\d([ \x{A0}\x{202F}.()-]{0,2}\d){8}",
        _is_phone_number,
    ),
}


def mask_text(text: str, names: Sequence[str], counts: Counter[str]) -> str:
    """Apply the masks with these names, and add the number of replacements that each one made to `counts`."""
    for name in MASKS:
        if name in names:
            text = MASKS[name].pattern.sub(partial(_replace, name, counts), text)
    return text


def _replace(name: str, counts: Counter[str], match: re.Match[str]) -> str:
    if not MASKS[name].is_real(match[0]):
        return match[0]
    counts[name] += 1
    return MASKS[name].placeholder
