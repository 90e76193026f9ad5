"""The `sql` kind: text-to-SQL questions, each with a database and a gold (reference) query.

- `kind` has the class that the stages call, `settings` is the recipe's section, and `questions` defines the fields.
- The filter stage finds the `databases`, applies `corrections`, audits each question's `golds`, adds `advice` and test
  `suites`, and drops rows in `selection`.
- The tokenize stage builds a `prompt` from the `template` and the files that `describing/` reads, and uses `encoding`.
- `guess` recognizes a file for `goldline init`, `new_questions` builds prompts for `predict`, and `predictions` reads
  the files for `goldline score`.
- `standalone` has helpers for people who use their own trainer.
"""
