"""The names in SQL: of variables, of tables, and the refs that rewrite those."""

import re
from collections.abc import Sequence

from starlake_dagster.model.application import Ref
from starlake_dagster.model.patterns import compile_java

# The parts of a name as SQL gives them: `(table,)`, `(domain, table)` or with the database too.
TableName = tuple[str, ...]

# Where a script has set a search path of several schemas, a bare name's domain lists them all.
SCHEMA_SEPARATOR = "\0"

# What is left of a variable that has no value until the run: `${name}`.
RUN_VARIABLE = re.compile(r"\$\{\s*([\w.-]+)\s*\}")
# The variables that hold a run's interval.
INTERVAL_VARIABLE = re.compile(
    r"\bsl_(data_interval_(start|end)|(start|end)_(date|day)|partition_key)\b"
)
_THIS = re.compile(r"(?:\$\{|\{\{)?\s*SL_THIS_(DATABASE|DOMAIN|TABLE)\s*(?:\}\}|\})?")


def apply_refs(refs: Sequence[Ref], name: TableName) -> TableName | None:
    """Return what the first ref with as many parts makes of a name, or None if none matches."""
    for ref in refs:
        patterns = [
            part for part in (ref.input.database, ref.input.domain, ref.input.table) if part
        ]
        pairs = zip(patterns, name, strict=False)
        if len(patterns) == len(name) and all(compile_java(p).fullmatch(n) for p, n in pairs):
            return _output(ref, name)
    return None


def _output(ref: Ref, name: TableName) -> TableName:
    this = dict(zip(("TABLE", "DOMAIN", "DATABASE"), reversed(name), strict=False))
    written = (ref.output.database, ref.output.domain, ref.output.table)
    parts = (_THIS.sub(lambda match: this.get(match[1], ""), part or "") for part in written)
    return tuple(part for part in parts if part)
