"""Cached work is redone when the code that did it changes, and only then."""

import shutil

import pytest

from goldline import versions
from goldline.engine.cache import BUILD_CODE


def test_hashing_code_that_does_not_exist_is_an_error():
    with pytest.raises(FileNotFoundError, match="no-such-folder"):
        versions.code_digest("no-such-folder")


@pytest.mark.parametrize(
    ("edited", "invalidates"),
    [
        ("commands/diff.py", False),
        ("cli/pipeline.py", False),
        ("flows/pipeline.py", False),
        ("tasks/split.py", True),
        ("engine/shuffle.py", True),
        ("kinds/text/kind.py", True),
    ],
)
def test_only_an_edit_to_a_builds_code_invalidates_shards(tmp_path, monkeypatch, edited, invalidates):
    unwanted = shutil.ignore_patterns("__pycache__", "examples")
    package = shutil.copytree(versions.PACKAGE_ROOT, tmp_path / "goldline", ignore=unwanted)
    monkeypatch.setattr(versions, "PACKAGE_ROOT", package)
    hash_code = versions.code_digest.__wrapped__
    before = hash_code(*BUILD_CODE)
    (package / edited).write_text((package / edited).read_text() + "# An edit.\n")
    assert (hash_code(*BUILD_CODE) != before) == invalidates
