"""Hints about tool errors, which SDPO shows to the teacher but not to the student."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeAlias

from jinja2 import StrictUndefined, Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from goldline.config.user_code import load_function
from goldline.errors import InputError
from goldline.progress import Progress
from goldline.schemas.objectives import SdpoSettings
from goldline.schemas.traces import ToolError

HintGenerator: TypeAlias = Callable[[str, Mapping[str, Any]], str | None]
"""A function from an error's kind and metadata to a hint. A recovery that gets no hint is not distilled."""

FALLBACK_KEY = "default"
"""The key in `train.sdpo.hints` whose template is used for the kinds of error that have none of their own."""


def make_default_hint(kind: str, meta: Mapping[str, Any]) -> str:
    """Return the built-in hint. For a SQLite error it lists the tables or columns that do exist.

    Models are trained on this text, so rewording it changes the results of runs.
    """
    tables, columns = meta.get("tables"), meta.get("columns")
    if isinstance(tables, list) and isinstance(columns, Mapping):
        column_list = "; ".join(
            f"{table} has {', '.join(map(str, names))}" for table, names in columns.items() if names
        )
        if kind == "ambiguous_column":
            return f"Hint: put a table's name before {meta.get('name')}. {column_list}."
        if kind in ("no_such_column", "sql_error") and column_list:
            return f"Hint: {column_list}."
        if kind in ("no_such_column", "no_such_table"):
            return f"Hint: the tables are {', '.join(map(str, tables))}."
        return "Hint: write one short SELECT query in SQLite's syntax."
    call = f"call to {meta['tool']}" if meta.get("tool") else "step"
    return f"Hint: the last {call} failed. Don't repeat it. Mend what the error names, or tell the user about it."


def make_hint_generator(settings: SdpoSettings) -> HintGenerator:
    """Make the hint generator that the settings ask for: the user's function, or templates and the built-in hint."""
    if settings.hint_function:
        return partial(_call_user_generator, load_function(settings.hint_function), settings.hint_function)
    environment = ImmutableSandboxedEnvironment(undefined=StrictUndefined)
    templates = {}
    for kind, source in settings.hints.items():
        try:
            templates[kind] = environment.from_string(source)
        except TemplateError as error:
            raise InputError(f"`train.sdpo.hints.{kind}` is not valid Jinja: {error}. Fix the template.") from None
    return partial(_call_user_generator, partial(_render_hint, templates), "`train.sdpo.hints`")


def check_hints(settings: SdpoSettings, errors: Iterable[ToolError], progress: Progress) -> None:
    """Try the hints on `errors`, so that a broken one fails before training and not at the step that first needs it.

    Templates are tried on every error. A function may be slow, so it is tried on each kind only until it gives a hint.
    """
    generate_hint = make_hint_generator(settings)
    kinds, hinted_kinds = set(), set()
    for error in errors:
        kinds.add(error.kind)
        should_try = settings.hints or error.kind not in hinted_kinds
        if should_try and generate_hint(error.kind, error.meta):
            hinted_kinds.add(error.kind)
    kind_list = ", ".join(sorted(kinds))
    if not hinted_kinds:
        raise InputError(
            f"No error gets a hint, so sdpo has nothing to learn. Give a hint for at least one of: {kind_list}."
        )
    for kind in sorted(settings.hints.keys() - kinds - {FALLBACK_KEY}):
        progress.warn(f'The hint for "{kind}" is not used, because no error has that kind. The kinds are: {kind_list}.')


def _render_hint(templates: Mapping[str, Template], kind: str, meta: Mapping[str, Any]) -> str:
    template = templates.get(kind, templates.get(FALLBACK_KEY))
    return template.render({"kind": kind, **meta}) if template else make_default_hint(kind, meta)


def _call_user_generator(generator: HintGenerator, source: str, kind: str, meta: Mapping[str, Any]) -> str | None:
    """Call the user's function or template, and report a failure as an `InputError` that names `source`."""
    error_description = f'an error of the kind "{kind}", whose meta has {", ".join(meta) or "nothing"}'
    try:
        hint = generator(kind, meta)
    except Exception as error:  # The user's code can raise anything.
        raise InputError(f"{source} raised {error!r} for {error_description}. Fix it.") from error
    if hint is not None and not isinstance(hint, str):
        raise InputError(f"{source} returned {hint!r} for {error_description}. It must return a string or None.")
    return hint
