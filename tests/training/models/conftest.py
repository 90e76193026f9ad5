"""A dataset of short chats for the tests of models."""

import shutil

import pytest

import goldline
from tests.corpus import Corpus

REPLIES = [
    "Yes.",
    "No, 12 of them.",
    "Ask again at 10.",
    "Those whose age  >  20, which is 1234 of the people that we have on file.",
]


@pytest.fixture(scope="session")
def built_chats(tmp_path_factory):
    corpus = Corpus(tmp_path_factory.mktemp("chats"))
    questions = ("Tea?", "All?", "Now?", "Who may come to the evening class on Tuesday, and how many are they?")
    corpus.write(
        "chats.jsonl", [{"prompt": ask, "completion": reply} for ask, reply in zip(questions, REPLIES, strict=True)]
    )
    return corpus.build(
        kind="chat", sources=[{"path": "chats.jsonl", "split": "train"}], tokenizer={"train": 400, "context": 128}
    )


@pytest.fixture
def chats(built_chats, tmp_path):
    """Four train rows. The short ones fit into one sequence of the longest one's length, so they are packed."""
    return goldline.open(shutil.copytree(built_chats.folder, tmp_path / "chats"))
