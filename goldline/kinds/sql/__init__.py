"""Text-to-SQL: a question, its database and its gold query."""
