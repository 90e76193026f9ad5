"""Chat templates render as they do in transformers."""

import pytest

from goldline.tokenizing.chat import ChatTemplate


@pytest.mark.parametrize("arguments", ["", "true", "indent=2", "separators=(',', ':')", "sort_keys=true"])
def test_tojson_writes_what_transformers_writes(arguments):
    from transformers.utils.chat_template_utils import render_jinja_template

    template = "{{ messages | tojson(" + arguments + ") }}"
    messages = [{"role": "user", "content": "<é> & 'so'"}]
    (expected,), _ = render_jinja_template([messages], chat_template=template)
    assert ChatTemplate(template, {}).render(messages) == expected
