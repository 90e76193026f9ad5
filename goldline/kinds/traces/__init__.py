"""The `traces` kind, also called `chat`: conversations in which the assistant's turns are trained on.

`kind` has the class that the stages call. `records` parses a record, for which `forms` assembles its fields and `cells`
reads each one, with `python_syntax` for pandas' CSV files and `responses` for OpenAI's items. `unused` reports what was
not read, `preferences` checks pairs and labels, and `encoding` tokenizes. `guess` serves `goldline init`, and
`settings` is the recipe's section. `goldline.schemas.rows.traces` says what a valid trace is.
"""
