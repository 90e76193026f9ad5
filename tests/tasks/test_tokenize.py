"""Training a dataset's tokenizer, and keeping it from one version to the next."""

import shutil

import goldline
from goldline.tasks.tokenize import vocabulary
from goldline.tokenizing.vocabulary import Vocabulary
from tests.corpus import documents
from tests.shop import build_with_log


def test_the_tokenizer_is_kept_until_retraining_is_requested_and_never_sees_held_out_rows(corpus):
    first = corpus.build(documents(range(20)), [{"text": "QZQZ" * 500}])
    assert not any("QZ" in token for token in first.tokenizer().get_vocab())
    recipe = corpus.recipe([{"text": "WXWX" * 500}, *documents(range(20))], [{"text": "QZQZ" * 500}])
    shutil.rmtree(corpus.folder / ".goldline/.goldline-cache")
    kept, messages = build_with_log(recipe)
    assert "Keeping the dataset's tokenizer" in messages
    assert "Rows tokenized: 22 by gigatoken." in messages
    assert kept.tokenizer_files() == first.tokenizer_files()
    assert "WX" in goldline.build(recipe, retrain_tokenizer=True).tokenizer().get_vocab()


def test_the_tokenizers_sample_is_bounded_and_does_not_depend_on_order(corpus, monkeypatch, tmp_path):
    samples = []
    train = Vocabulary.train

    def recording_train(texts, *args):
        samples.append(list(texts))
        return train(samples[-1], *args)

    monkeypatch.setattr(vocabulary, "SAMPLE_BYTES", 20_000)
    monkeypatch.setattr(vocabulary, "MIN_SAMPLE_ROWS", 10)
    monkeypatch.setattr(Vocabulary, "train", recording_train)
    records = [*documents(range(200)), *documents(range(200, 220), words=5000)]
    datasets = [goldline.build(corpus.recipe(records[::step]), store=tmp_path / str(step)) for step in (1, -1)]
    assert 15_000 < sum(map(len, samples[0])) <= 20_000
    assert datasets[0].tokenizer_files() == datasets[1].tokenizer_files()
