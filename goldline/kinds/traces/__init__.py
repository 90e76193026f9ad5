"""The `traces` kind: chats and agent traces, in which the assistant's turns are trained on.

`kind` has the class that the stages call. `records` parses a record, `encoding` tokenizes it, and `settings` is the
recipe's section. `goldline.schemas.rows.traces` says what a valid trace is.
"""
