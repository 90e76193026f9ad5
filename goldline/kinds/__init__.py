"""The kinds of data that Goldline can build: `sql`, `text`, `traces` and `decisions`.

The stages of a build are the same for all data. A kind supplies what differs: a record's fields, which rows to drop,
what makes two rows the same, and how a row becomes tokens. Start with `protocol`, which defines the `Kind` class.

Each built-in kind has a folder here and an entry in `registry`. They share `settings` (common recipe keys), `fields`
(finding fields among a file's columns), `validation` (running the pandera schemas of `goldline.schemas.rows`),
`checked` (the result of checking rows), `sequences` (collecting token ids) and `guessing` (recognizing a file for
`goldline init`).
"""
