"""Work on the text of a PostgreSQL query, with neither a server nor a parser, so that training machines can do it too.

- `lexer` splits it into tokens.
- `syntax` tells where it stops being SQL.
- `spellings` rewrites what only PostgreSQL can say in standard SQL.
"""
