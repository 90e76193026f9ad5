"""The `text` kind: documents for pretraining, given as text or as token ids.

`kind` has the class that the stages call. `ids` handles token ids, and `settings` is the recipe's section.
`goldline.schemas.rows.text` says what a valid document is.
"""
