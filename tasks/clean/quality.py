"""The `quality` steps: the Gopher and FineWeb rules, and the C4 rules.

These rules were made for English. A rule is not applied to a document outside its scope, and the ledger says so
wherever that saves the document.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import Flags, Indices, TextBuffer
from goldline.cleaning.c4 import LINE_RULES, C4Result, apply_c4
from goldline.cleaning.language import identify_language
from goldline.cleaning.lines import match
from goldline.cleaning.quality import RULES, MeasuredText, Scope
from goldline.cleaning.segments import BATCH_BYTES, Measures, SegmentedText
from goldline.errors import format_count
from goldline.schemas.cleaning import C4Rules
from goldline.schemas.cleaning_summary import StepSummary
from goldline.schemas.manifest import Json
from goldline.tasks.clean.editor import Details, RuleLabel, ShardEditor
from goldline.tasks.clean.prose import iter_document_batches
from goldline.tasks.clean.step import Step

NOT_ENGLISH = "not-english"
_MIN_OTHER_LANGUAGE_SCORE = 0.5
"""The language of a table or a menu is uncertain. Such text must not escape the rules as another language."""
_C4_BATCH_BYTES = 16 << 20


@dataclass(frozen=True)
class _QualityStep(Step):
    rule_set: str

    @property
    def name(self) -> str:
        return f"quality: {self.rule_set}"

    def list_warnings(self, summary: StepSummary) -> list[str]:
        if not summary.spared:
            return []
        return [
            f"The {self.rule_set} rules that were made for English were not applied to "
            f"{format_count(summary.spared, 'document')} in other languages, which they would have dropped or cut. "
            f"The ledger notes each as `{NOT_ENGLISH}`. To keep only English, put `- language: [en]` before this step."
        ]

    def _spare(self, editor: ShardEditor, details: Details) -> None:
        """Note the documents that were kept only because they are not in English."""
        editor.summary.spared += len(details)
        editor.note(NOT_ENGLISH, details)


@dataclass(frozen=True)
class ThresholdStep(_QualityStep):
    """Drops each document for which a measure is beyond its threshold. The ledger cites the first such rule."""

    thresholds: Mapping[str, float]
    """The rules that are on, by their keys in `goldline.cleaning.quality.RULES`."""
    is_all_english: bool
    """Whether an earlier step has kept only English."""

    def settings(self) -> Json:
        return {"thresholds": dict(self.thresholds), "all_english": self.is_all_english}

    def apply(self, editor: ShardEditor) -> None:
        indices, is_latin, measures = self._measure(editor)
        breaks_rule = {key: _is_beyond(key, measures[key], limit) for key, limit in self.thresholds.items()}
        scopes = self._find_scopes(editor, indices, is_latin, breaks_rule)

        is_left = np.ones(len(indices), bool)
        spared: dict[int, str] = {}
        for key, threshold in self.thresholds.items():
            rule, applies = RULES[key], scopes >= RULES[key].scope
            label = RuleLabel(key, _capitalize(rule.subject))
            editor.count_measures(label, measures[key][applies], threshold, is_minimum=key.startswith("min_"))
            is_dropped = breaks_rule[key] & applies & is_left
            is_left &= ~is_dropped
            details = {
                index: _explain(self.rule_set, key, rule.subject, value, threshold)
                for index, value in zip(indices[is_dropped].tolist(), measures[key][is_dropped].tolist(), strict=True)
            }
            editor.drop(label, "quality", details)
            for index in indices[breaks_rule[key] & ~applies].tolist():
                spared.setdefault(index, f"{self.rule_set}.{key} was not applied.")
        self._spare(editor, {index: spared[index] for index in indices[is_left].tolist() if index in spared})

    def _measure(self, editor: ShardEditor) -> tuple[Indices, Flags, dict[str, Measures]]:
        """Return the documents' indices, whether each is in the Latin script, and each rule's measure of them."""
        indices, is_latin = [np.empty(0, np.int64)], [np.empty(0, bool)]
        measures: dict[str, list[Measures]] = {key: [np.empty(0)] for key in self.thresholds}
        for batch_indices, texts in iter_document_batches(editor, BATCH_BYTES):
            text = MeasuredText(TextBuffer.of(texts))
            indices.append(batch_indices)
            is_latin.append(np.ones(len(text), bool) if self.is_all_english else text.is_latin)
            for key, batches in measures.items():
                batches.append(RULES[key].measure(text))
        joined = {key: np.concatenate(batches) for key, batches in measures.items()}
        return np.concatenate(indices), np.concatenate(is_latin), joined

    def _find_scopes(
        self, editor: ShardEditor, indices: Indices, is_latin: Flags, breaks_rule: Mapping[str, Flags]
    ) -> Indices:
        """Return the narrowest scope that each document is in. Its language is identified only where that matters."""
        scopes = np.where(is_latin, Scope.ENGLISH, Scope.ANY_SCRIPT)
        english_rules = [flags for key, flags in breaks_rule.items() if RULES[key].scope == Scope.ENGLISH]
        if english_rules and not self.is_all_english:
            for position in np.flatnonzero(is_latin & np.any(english_rules, axis=0)):
                text = editor.rows["text"][indices[position]].as_py()
                language, score = next(iter(identify_language(text).items()))
                if language != "en" and score >= _MIN_OTHER_LANGUAGE_SCORE:
                    scopes[position] = Scope.LATIN_SCRIPT
        return scopes


@dataclass(frozen=True)
class C4Step(_QualityStep):
    """Removes the lines that C4 removes, and drops a document by what is left. Other scripts keep all their lines."""

    rules: C4Rules

    def settings(self) -> Json:
        return self.rules.model_dump()

    def apply(self, editor: ShardEditor) -> None:
        for indices, texts in list(iter_document_batches(editor, _C4_BATCH_BYTES)):
            batches = TextBuffer.of(texts).batches(BATCH_BYTES)
            is_latin = np.concatenate([SegmentedText(batch).is_latin for batch in batches])
            result = apply_c4(texts, self.rules)
            is_changed = pc.not_equal(result.texts, texts).to_numpy(zero_copy_only=False)
            is_too_short = result.sentence_counts < (self.rules.min_sentences or 0)

            is_left = self._drop_by_content(editor, indices, pc.if_else(is_latin, result.texts, texts))
            if self.rules.min_sentences:
                self._drop_short(editor, indices[is_latin], result.sentence_counts[is_latin], is_left[is_latin])
            self._change(editor, indices, result, is_left & is_latin & is_changed & ~is_too_short)
            spared = indices[is_left & ~is_latin & (is_changed | is_too_short)]
            self._spare(editor, dict.fromkeys(spared.tolist(), "c4's rules for lines and sentences were not applied."))

    def _drop_by_content(self, editor: ShardEditor, indices: Indices, texts: pa.Array) -> Flags:
        """Drop the documents with placeholder text or code, and return which are left."""
        is_left = np.ones(len(indices), bool)
        for key, pattern, sample in (("lorem_ipsum", "(?i)lorem ipsum", "lorem ipsum"), ("curly_brackets", r"\{", "{")):
            if getattr(self.rules, key):
                is_dropped = match(texts, pattern) & is_left
                is_left &= ~is_dropped
                details = dict.fromkeys(indices[is_dropped].tolist(), f'c4.{key}: it contains "{sample}".')
                editor.drop(RuleLabel(key, f'The document contains "{sample}"'), "quality", details)
        return is_left

    def _drop_short(self, editor: ShardEditor, indices: Indices, sentence_counts: Measures, is_left: Flags) -> None:
        minimum, subject = self.rules.min_sentences or 0, "the number of sentences that are left"
        label = RuleLabel("min_sentences", _capitalize(subject))
        editor.count_measures(label, sentence_counts, minimum, is_minimum=True)
        is_dropped = is_left & (sentence_counts < minimum)
        details = {
            index: _explain("c4", label.key, subject, count, minimum)
            for index, count in zip(indices[is_dropped].tolist(), sentence_counts[is_dropped].tolist(), strict=True)
        }
        editor.drop(label, "quality", details)

    def _change(self, editor: ShardEditor, indices: Indices, result: C4Result, is_changed: Flags) -> None:
        """Give the changed documents their new text, and say in the ledger which rules removed how many lines."""
        editor.set_cells("text", indices[is_changed], result.texts.filter(is_changed))
        changes: dict[int, list[str]] = {index: [] for index in indices[is_changed].tolist()}
        for key, is_removed in result.removed_by_rule.items():
            counts = result.lines.count_by_document(is_removed) * is_changed
            details = {
                int(indices[n]): f"{format_count(counts[n], 'line')} removed by {key}" for n in counts.nonzero()[0]
            }
            first_lines = result.lines.find_first(is_removed)
            editor.count_changes(
                RuleLabel(key, f"A line is removed if it {LINE_RULES[key]}"),
                details,
                lambda index, lines=first_lines: str(lines[np.searchsorted(indices, index)]),  # type: ignore[misc]
            )
            for index, detail in details.items():
                changes[index].append(detail)
        cited = dict.fromkeys(indices[is_changed & result.has_citations].tolist(), "citation marks removed")
        editor.count_changes(RuleLabel("citations", "Marks such as [12] and [edit] are removed"), cited)
        for index, detail in cited.items():
            changes[index].append(detail)
        editor.note("c4-edited", {index: ", ".join(parts) + "." for index, parts in changes.items()})


def _is_beyond(key: str, values: Measures, threshold: float) -> Flags:
    return values < threshold if key.startswith("min_") else values > threshold


def _explain(rule_set: str, key: str, subject: str, value: float, threshold: float) -> str:
    """Return a ledger detail, with enough digits to tell the value from the threshold."""
    digits = next((digits for digits in range(3, 12) if round(value, digits) != threshold), 12)
    side = "below" if value < threshold else "above"
    return f"{rule_set}.{key}: {subject} is {round(value, digits):.12g}, {side} {threshold:.12g}."


def _capitalize(text: str) -> str:
    return text[0].upper() + text[1:]
