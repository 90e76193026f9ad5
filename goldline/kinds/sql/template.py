"""The Jinja template for the user's turn of a text-to-SQL prompt."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields

from jinja2 import StrictUndefined, TemplateError, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from goldline.errors import InputError, suggest
from goldline.kinds.fields import normalize_name

DEFAULT_TEMPLATE = (
    "{{ schema }}\n\n"
    "{% if values %}Values: {{ values }}\n{% endif %}"
    "{% if evidence %}Evidence: {{ evidence }}\n{% endif %}"
    "Write {{ 'an' if dialect == 'SQLite' else 'a' }} {{ dialect }} query that answers: {{ question }}"
)
ROW_VARIABLE = "row"


@dataclass(frozen=True)
class Variables:
    """The texts that a template can show, besides the row's own columns. One that is missing is empty."""

    schema: str
    evidence: str
    question: str
    database: str
    dialect: str
    values: str
    glossary: str


TEMPLATE_VARIABLES = tuple(field.name for field in fields(Variables))


class _Row:
    """A row's own columns. A dict would answer `row.items` and `row.values` with its methods."""

    def __init__(self, columns: Mapping[str, str]) -> None:
        self.__columns = columns

    def __getitem__(self, name: str) -> str:
        return self.__columns.get(normalize_name(name), "")


class PromptTemplate:
    """The recipe's Jinja template for the user's turn, checked and compiled in a sandbox."""

    def __init__(self, source: str | None, location: str) -> None:
        """Compile `source`, or the default template if it is None. Messages start with `location`."""
        self._location = location
        source = source or DEFAULT_TEMPLATE
        environment = ImmutableSandboxedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True)
        try:
            tree = environment.parse(source)
            self.variables = meta.find_undeclared_variables(tree)
            self._template = environment.from_string(source)
        except TemplateError as error:
            raise InputError(f"{location}: the template is not valid Jinja: {error}. Fix it.") from None
        if unknown := self.variables.difference(TEMPLATE_VARIABLES, [ROW_VARIABLE]):
            name = min(unknown)
            raise InputError(
                f'{location}: the template has no variable "{name}". {suggest(name, TEMPLATE_VARIABLES)} '
                f"For a column of your own, write {ROW_VARIABLE}.{name}."
            )
        if "question" not in self.variables:
            raise InputError(f"{location}: the template leaves out the question. Write {{{{ question }}}} in it.")
        self.columns = self._list_columns(tree) if ROW_VARIABLE in self.variables else []
        """The normalized names of the user's own columns that the template shows."""

    def check_columns(self, available: Collection[str]) -> None:
        """Raise an error if the template shows a column that is not among the user's own."""
        for name in self.columns:
            if name not in map(normalize_name, available):
                advice = suggest(name, available) if available else "The records have no columns of their own."
                raise InputError(
                    f'{self._location}: no record has its own column "{name}". {advice} A column that is read as a '
                    f"field, such as the evidence, is not in `{ROW_VARIABLE}`."
                )

    def render(self, variables: Variables, columns: Mapping[str, str]) -> str:
        """Return the text of the user's turn. `columns` has the row's own columns, by their normalized names."""
        try:
            return self._template.render(vars(variables) | {ROW_VARIABLE: _Row(columns)})
        except Exception as error:  # A template can raise any exception that Python can.
            raise InputError(f"{self._location}: the template fails: {error}. Fix it.") from None

    def _list_columns(self, tree: nodes.Template) -> list[str]:
        """List the names in `row.NAME` and `row["NAME"]`. Any other use of `row` could hide a misspelled column."""
        names = []
        for lookup in tree.find_all((nodes.Getattr, nodes.Getitem)):
            match lookup:
                case nodes.Getattr(node=nodes.Name(name="row"), attr=name):
                    names.append(name)
                case nodes.Getitem(node=nodes.Name(name="row"), arg=nodes.Const(value=str(name))):
                    names.append(name)
        if len(names) < sum(node.name == ROW_VARIABLE for node in tree.find_all(nodes.Name)):
            raise InputError(
                f"{self._location}: the template uses `{ROW_VARIABLE}` without naming a column. Write "
                f'{ROW_VARIABLE}.NAME or {ROW_VARIABLE}["NAME"].'
            )
        return sorted(set(map(normalize_name, names)))
