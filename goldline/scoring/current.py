"""Run a gold query when a prediction is judged: because no build has seen it, or because its data may have changed."""

import warnings

from goldline.errors import InputError
from goldline.gold.answers import Answer, have_same_rows
from goldline.gold.constants import mark_constant
from goldline.gold.sandbox import QueryError, Sandbox
from goldline.gold.ties import mark_ties, mark_ties_at_limit, number_columns

_MAX_CACHED_ANSWERS = 256


def run_gold(sql: str, sandbox: Sandbox) -> Answer:
    """Run a gold query that no audit has seen, and find its tied rows. Raises `QueryError` if it fails."""
    texts = (sql, *(entry.sql for entry in sandbox.schema.values()))
    has_collations = sandbox.dialect == "sqlite" and any("collate" in text.lower() for text in texts)
    answer = sandbox.run(sql)
    keys = number_columns(len(answer.columns), has_collations)
    answer = mark_ties(answer, sql, sandbox.try_run, keys, sandbox.dialect)
    return mark_constant(mark_ties_at_limit(answer, sql, sandbox.try_run, keys, sandbox.dialect), sql, sandbox)


class CurrentAnswers:
    """The answers of gold queries on a server's data as it is now. Each is kept until the server is written to."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._data_version: str | None = None
        self._answers: dict[str, Answer] = {}

    def get(self, stored: Answer, data_version: str | None) -> Answer:
        """Return the stored answer if it still holds, or else the new one. `data_version` is from `on_same_data`."""
        if data_version is None or stored.sql is None:
            return stored
        if data_version != self._data_version or len(self._answers) >= _MAX_CACHED_ANSWERS:
            self._data_version, self._answers = data_version, {}
        if stored.sql not in self._answers:
            self._answers[stored.sql] = self._run_again(stored.sql, stored)
        return self._answers[stored.sql]

    def _run_again(self, sql: str, stored: Answer) -> Answer:
        try:
            if have_same_rows(stored, self._sandbox.run(sql)):
                return stored
            answer = run_gold(sql, self._sandbox)
        except QueryError as error:
            failure = OSError if error.check == "timeout" else InputError
            raise failure(
                f"The gold query {sql!r} ran when the dataset was built, but fails now: {error}\n"
                "Check the server and the role, or build the dataset again."
            ) from None
        # Python shows a warning only once for each text, so this one names no query.
        warnings.warn(
            "The server's data has changed since the dataset was built. Predictions are compared with what the gold "
            "queries return now, which no audit has checked. Build the dataset again to audit it.",
            stacklevel=1,
        )
        return answer
