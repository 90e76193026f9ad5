"""Read the user's files of table and column descriptions.

`files` lists the files, `reading` turns each into a flat list of entries, and `matching` links the entries
to the databases' tables and columns. `loading` does all three for a build or for `predict`, and `guessing` looks for
such files for `init`.
"""
