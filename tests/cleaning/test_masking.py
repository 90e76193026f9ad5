"""Which texts are masked as personal details, and which look-alikes are left alone."""

from collections import Counter

import pyarrow as pa
import pytest

from goldline.cleaning.lines import match
from goldline.cleaning.masking import MASKS, mask_text

DETAILS = {
    "email": ["ann@example.org", "o'neil.j+news@mail.example.co.uk", "josé@example.es", "A_B@EXAMPLE.COM"],
    "ip": ["192.0.2.17", "10.0.0.1", "2001:db8::ff00:42:8329", "fe80::1", "2001:0db8:85a3:0:0:8a2e:370:7334"],
    "phone": [
        *["+44 (0)20 7946 0958", "+1-202-555-0143", "+4930123456", "+33\u00a01\u00a023\u00a045\u00a067\u00a089"],
        *["(202) 555-0143", "202-555-0143", "202.555.0143", "1-800-555-0199", "020 7946 0958", "01 23 45 67 89"],
    ],
}
LOOK_ALIKES = [
    *["logo@2x.png", "@handle", "meet@noon", "version 1.2.3.4", "1.2.3.4.5", "999.1.1.1", "std::vector", "12:30:45"],
    *["2020-08-04", "2020-08-04 12:30:45", "1999-2004", "ISBN 978-0-306-40615-7", "3.14159265358", "+3.14159265358"],
    *["1,234,567,890", "12 345 678 9012", "$202 555 0143", "order 2025550143", "01.02.2024", "00:1a:2b:3c:4d:5e"],
]


@pytest.mark.parametrize(("name", "detail"), [(name, detail) for name in DETAILS for detail in DETAILS[name]])
def test_a_detail_is_replaced_and_its_surroundings_are_kept(name, detail):
    for form in ["{}", "Use {}.", "({}),", "请联系{}谢谢", "to:\n{}\n"]:
        text, counts = form.format(detail), Counter()
        assert mask_text(text, list(MASKS), counts) == form.format(MASKS[name].placeholder)
        assert counts == {name: 1}
        assert match(pa.array([text]), MASKS[name].hint).all()


@pytest.mark.parametrize("text", LOOK_ALIKES)
def test_a_look_alike_is_left_alone(text):
    assert mask_text(f"It is {text} now.", list(MASKS), Counter()) == f"It is {text} now."
