"""Explanations of the ledger's reasons and notes, as they are shown to users.

The name of a gold audit check can be a reason too. Those are explained in `goldline.schemas.findings`.
"""

DIFFICULTIES = ("easy", "simple", "medium", "moderate", "hard", "challenging", "extra")
"""The difficulty labels of the Spider and BIRD benchmarks, from easiest to hardest."""

LIMIT = "limit"

REASONS = {
    "invalid": "The record can't be read, lacks a required field, has a value of the wrong form, or fails a check.",
    "not-a-page": "The web archive's record is not a page that was fetched as HTML or text, or it has no main text.",
    "language": "The row is not in one of the recipe's languages.",
    "quality": "The document breaks one of the recipe's quality rules.",
    "repeated-lines": "The document has only lines that many other documents have too.",
    "where": "The row doesn't satisfy the `where` condition of the recipe, or of its source.",
    LIMIT: "The row is not in the sample that its source's `limit` asks for.",
    "reviewed": "The corrections file says to drop the row.",
    "difficulty": "The question's difficulty is not one that the recipe asks for.",
    "malformed": "The turns don't form a valid conversation.",
    "reward": "The trace's reward is missing or below the recipe's minimum.",
    "no-preference": "The pair's chosen and rejected answers are the same.",
    "contradicted": "Another row ranks the same answers the other way round, or gives the same reply the other label.",
    "bad-question": "A question has an unknown type, lacks instructions or criteria, or has labels that look the same.",
    "bad-gold": "A gold answer is not one of its question's labels, or is not a valid probability distribution.",
    "leak": "The row would give away a row of a more protected split (test, then validation).",
    "duplicate": "The row repeats another row in the same split.",
    "near-duplicate": "The row is nearly identical to another row in the same split.",
    "contaminated": "The row shares a passage with a benchmark that the recipe names.",
    "too-short": "The document is blank, or shorter than the recipe allows.",
    "too-long": "The row doesn't fit the model's context, or is longer than the recipe allows.",
    "lost-table": "The gold query reads a table that had to be left out of the prompt.",
    "template": "The chat template can't render the conversation.",
    "unspellable-gold": "The tokenizer can't spell the gold, so the model would learn another answer.",
    "no-target": "The row has no token to train on.",
}
"""Why a row was dropped."""

SAME_TEMPLATE = "same-template"

NOTES = {
    "masked": "E-mail addresses, IP addresses or phone numbers were replaced with placeholders.",
    "c4-edited": "The C4 rules removed lines or citation marks from the document.",
    "lines-removed": "Lines that many documents have were removed from the document.",
    "not-english": "The document is in another language, so quality rules made for English were not applied to it.",
    "shortened": "The least relevant tables, or their descriptions, were left out of the prompt to fit the context.",
    "reasoning": "The answer has the record's reasoning before the query.",
    "corrected": "The corrections file replaced the gold query.",
    "kept": "The corrections file says to keep the row, despite an audit finding.",
    "kept-with-suite": "The gold is tied, empty, NULL or zero, but its test suite tells right queries from wrong ones.",
    "no-suite": "No test suite could be generated, so predictions are judged on the real database alone.",
    "several-golds": "The question has several gold queries. One is trained on, and each one that is accepted scores.",
    "retokenized": "The record has both text and token ids. The text was used.",
    "windowed": "The trace is longer than the context, so its replies see only part of the earlier turns.",
    "reply-too-long": "One of the replies is longer than the context, so it is not trained on.",
    "calls-as-text": "Tool calls and their results were written into the text of the turns.",
    "turns-joined": "Consecutive turns were merged, because the chat template can't render them separately.",
    "several-sequences": "The chat template rewrites earlier turns, so some replies have a sequence of their own.",
    "reasoning-dropped": "The chat template leaves out a reply's reasoning, so it is not trained on.",
    "text-dropped": "The chat template leaves out the text that comes with a tool call, so it is not trained on.",
    "tools-dropped": "The chat template has no place for the definitions of tools.",
    "prompt-differs": "The chat template's generation prompt is not the text that it writes before a reply.",
    "thought-restored": "The chat template removes the thought that its generation prompt opens. It was put back.",
    "eos-added": "The chat template doesn't mark the end of a reply, so the tokenizer's end token was added.",
    "no-stop-token": "The chat template's turn ending is not a special token, so generation won't stop at it.",
    "special-tokens": "The text spells a special token, which stays plain text. Is it already in a chat template?",
    "guessed-prompt": "A pair has no prompt, so the words with which both answers begin are taken as its prompt.",
    "empty-request": "A user's turn has no text. The reply to it is still trained on.",
    "broken-call": "A reply calls a tool with arguments that are not valid JSON, so it is not trained on.",
    "unanswered-error": "The trace ends on a tool error that no reply follows.",
    "undesirable": "The reply is labelled false, so the row is kept for export, but not trained on.",
    "unused": "The record has a column, or a key in a turn, that looks meaningful and is not used.",
    "state-shortened": "The end of the state was cut off, to fit the context.",
    "unspellable": "The tokenizer skips a character of the row, or turns it into its unknown token.",
    SAME_TEMPLATE: "The held-out gold query differs from one in train only in its strings and numbers, if at all.",
    "unparsed": "The gold query runs but could not be parsed, so only some of the checks were run on it.",
}
"""What was changed or noticed in a row that was kept."""
