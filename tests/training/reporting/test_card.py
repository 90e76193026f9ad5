"""The model card, as the Hub's library and a Markdown renderer read it."""

from dataclasses import replace

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from goldline.lineage.history import Lineage, read_lineage
from goldline.schemas.train import EvaluateSettings
from goldline.training.evaluation.evaluate import evaluate
from goldline.training.loop import train
from goldline.training.reporting.card import write_card
from tests.training.runs import SETTINGS, save_random_model


def read_card(run):
    return ModelCard.load(run.model / "README.md")


@pytest.mark.parametrize("objective", ["sft", "pretrain"])
def test_the_card_has_the_lineage_and_gains_the_scores(datasets, tmp_path, objective):
    dataset = datasets[objective]
    save_random_model(dataset, tmp_path / "start")
    run = train(dataset, replace(SETTINGS, model=str(tmp_path / "start"), steps=1))
    assert "has not been scored" in read_card(run).text

    scores = evaluate(run, EvaluateSettings(max_new_tokens=1)).after
    card = read_card(run)
    metrics = {result.metric_type: result.metric_value for result in card.data.eval_results}
    name, value = ("audited", scores.audited.accuracy) if objective == "sft" else ("loss", scores.loss)
    assert (metrics[name], card.data.base_model) == (value, None)
    assert f"| {dataset.name} | {dataset.version} |" in card.text
    assert (str(scores.audited) if objective == "sft" else f"{scores.loss:.3f}") in card.text
    assert "the local model start" in card.text
    assert str(tmp_path) not in card.content
    run.verify_model()


def test_users_text_stays_text(dataset):
    text = "<img src=x> [a](b) | *c*\n---\ntags: [d]\n# e"
    run = train(dataset, replace(SETTINGS, steps=1))
    record = replace(
        run.record, dataset=text, settings=replace(run.record.settings, model=text, overrides={text: text})
    )
    write_card(run, record, Lineage.of_version(text, "ab", dataset.home) + Lineage(gaps=(text,)) + read_lineage(run))
    card = read_card(run)
    assert (card.data.base_model, card.data.tags) == (text, ["goldline", "sft"])
    html = MarkdownIt().enable("table").render(card.text)
    assert (html.count("<h1>"), html.count("&lt;img src=x&gt; [a](b) | *c* --- tags: [d] # e")) == (1, 7)
    assert not any(tag in html for tag in ("<img", "<a ", "<em>", "<hr"))
