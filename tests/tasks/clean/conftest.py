import textwrap

import pytest


@pytest.fixture
def write_steps(corpus):
    """Return a function that writes a Python file beside the corpus's recipe."""
    return lambda code, name="steps.py": (corpus.folder / name).write_text(textwrap.dedent(code).lstrip("\n"))
