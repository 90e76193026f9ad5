"""What the teacher is told about an error."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from jinja2 import StrictUndefined, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from goldline.config.user_code import load_function
from goldline.errors import InputError
from goldline.progress import Progress
from goldline.schemas.objectives import SdpoSettings
from goldline.schemas.traces import ToolError

HintGenerator: TypeAlias = Callable[[str, Mapping[str, Any]], str | None]
"""From an error's kind and meta. A recovery with no hint is not distilled."""

ANY_KIND = "default"


def usual_hint(kind: str, meta: Mapping[str, Any]) -> str:
    """For an error of SQLite's, what the schema does have."""
    tables, columns = meta.get("tables"), meta.get("columns")
    if isinstance(tables, list) and isinstance(columns, Mapping):
        listed = "; ".join(f"{table} has {', '.join(map(str, names))}" for table, names in columns.items() if names)
        if kind == "ambiguous_column":
            return f"Hint: put a table's name before {meta.get('name')}. {listed}."
        if kind in ("no_such_column", "sql_error") and listed:
            return f"Hint: {listed}."
        if kind in ("no_such_column", "no_such_table"):
            return f"Hint: the tables are {', '.join(map(str, tables))}."
        return "Hint: write one short SELECT query in SQLite's syntax."
    call = f"call to {meta['tool']}" if meta.get("tool") else "step"
    return f"Hint: the last {call} failed. Don't repeat it. Mend what the error names, or tell the user about it."


def hint_generator(settings: SdpoSettings) -> HintGenerator:
    if settings.hint_function:
        return _guarded(load_function(settings.hint_function), settings.hint_function)
    environment, templates = ImmutableSandboxedEnvironment(undefined=StrictUndefined), {}
    for kind, source in settings.hints.items():
        try:
            templates[kind] = environment.from_string(source)
        except TemplateError as error:
            raise InputError(f"`train.sdpo.hints.{kind}` is not valid Jinja: {error}. Mend it.") from None

    def hint(kind: str, meta: Mapping[str, Any]) -> str:
        template = templates.get(kind, templates.get(ANY_KIND))
        return template.render({"kind": kind, **meta}) if template else usual_hint(kind, meta)

    return _guarded(hint, "`train.sdpo.hints`")


def try_hints(settings: SdpoSettings, errors: Iterable[ToolError], progress: Progress) -> None:
    """Before the first step, and not at the one that meets the error. A function may be slow, so it gets few."""
    hint, kinds, hinted = hint_generator(settings), set(), set()
    for error in errors:
        kinds.add(error.kind)
        if (settings.hints or error.kind not in hinted) and hint(error.kind, error.meta):
            hinted.add(error.kind)
    listed = ", ".join(sorted(kinds))
    if not hinted:
        raise InputError(f"No error gets a hint, so sdpo has nothing to learn. Give one for any of: {listed}.")
    for kind in sorted(settings.hints.keys() - kinds - {ANY_KIND}):
        progress.log(f'The hint for "{kind}" is not used. The errors\' kinds are: {listed}.')


def _guarded(generator: HintGenerator, where: str) -> HintGenerator:
    def hint(kind: str, meta: Mapping[str, Any]) -> str | None:
        about = f'an error of the kind "{kind}", whose meta has {", ".join(meta) or "nothing"}'
        try:
            text = generator(kind, meta)
        except Exception as error:  # The user's code can raise anything.
            raise InputError(f"{where} fails with {error!r} on {about}. Mend it.") from error
        if text is not None and not isinstance(text, str):
            raise InputError(f"{where} gives {text!r} for {about}. Have it return text, or None.")
        return text

    return hint
