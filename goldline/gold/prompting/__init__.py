"""What a prompt tells a model about a database, besides its CREATE statements.

`descriptions` holds what tables and columns mean, and `comments` finds that in the database itself. `values` finds the
cell values that a question mentions. Nothing here ever sees a gold query.
"""
