"""Users' text can't take over a terminal."""

from goldline.escaping import escape_control_characters


def test_bidirectional_overrides_are_escaped_and_right_to_left_text_is_not():
    assert escape_control_characters("a\u202eb\u202c \u2067c\u2069") == r"a\u202eb\u202c \u2067c\u2069"
    assert escape_control_characters("שלום\u200f می\u200cروم") == "שלום\u200f می\u200cروم"
