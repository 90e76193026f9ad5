"""The `decisions` kind: questions about a state, whose gold answers are probability distributions over labels.

`kind` has the class that the stages call. `records` parses a record, and `tables` converts a plain table of labelled
texts to the same form. `encoding` tokenizes, `guess` recognizes a file, and `settings` is the recipe's section.
For speed, `distinct`, `questions`, `states` and `folding` work on whole columns, or once for each distinct value.
`goldline.schemas.rows.decisions` says what a valid decision is.
"""
