"""How a step writes its table, as far as that decides whether it is safe to run it again."""

import re

from starlake_dagster.model.names import INTERVAL_VARIABLE
from starlake_dagster.model.plan import LoadStep, Step, TransformStep

_DAY_VARIABLE = re.compile(r"\bsl_((start|end)_day|partition_key)\b")
_LOCAL_PREVIEW_ROWS = 5
_TEMPLATE_STATEMENT = re.compile(r"\{%.*?%\}", re.DOTALL)


def is_view(step: Step) -> bool:
    """Return whether the step makes a view, which shows its inputs' rows as soon as they change."""
    return isinstance(step, TransformStep) and step.task.sink.materialized_view == "VIEW"


def makes_table(step: Step) -> bool:
    """Return whether a table or view of the step's name must exist once it has written."""
    if isinstance(step, LoadStep):
        return True
    task = step.task
    return task.parse_sql and not (task.python or task.sink.path or task.sink.format)


def appends(step: Step) -> bool:
    """Return whether a transform adds its rows again each time that it runs."""
    if not isinstance(step, TransformStep) or not step.task.parse_sql:
        return False
    is_table = step.task.sink.materialized_view in ("TABLE", "HYBRID")
    return is_table and step.task.write_strategy.type == "APPEND"


def replaces_rows(step: Step) -> bool:
    """Return whether each write leaves nothing of what the table held before."""
    if isinstance(step, LoadStep):
        strategy = step.table.metadata.write_strategy
        return strategy.type == "OVERWRITE" and not strategy.types
    task = step.task
    is_table = task.sink.materialized_view in ("TABLE", "HYBRID")
    return task.parse_sql and (not is_table or task.write_strategy.type == "OVERWRITE")


def may_read_interval(step: Step) -> bool:
    """Return whether a transform's text names the interval at all. This parses nothing."""
    if not isinstance(step, TransformStep):
        return False
    return any(map(INTERVAL_VARIABLE.search, (step.task.source, *scripts_of(step))))


def reads_interval(step: Step) -> bool:
    """Return whether a transform's code reads the run's interval. A comment does not count."""
    if not (isinstance(step, TransformStep) and may_read_interval(step)):
        return False
    from starlake_dagster.sql import time_reads

    branches = _TEMPLATE_STATEMENT.findall(step.task.source)
    if step.task.python or any(map(INTERVAL_VARIABLE.search, branches)):
        return True
    return time_reads.reads_interval(scripts_of(step), step.dialect)


def reads_days(step: TransformStep) -> bool:
    """Return whether a transform names a variable that is in the time zone of its dag file."""
    return any(map(_DAY_VARIABLE.search, (step.task.source, *scripts_of(step))))


def reads_clock(step: TransformStep) -> bool:
    """Return whether a transform reads the present time, in SQL or through a variable."""
    from starlake_dagster.sql import time_reads

    return time_reads.reads_clock(scripts_of(step), step.dialect)


def clock_columns(step: LoadStep) -> set[str]:
    """Return the columns that a load computes from the present time, in lower case."""
    scripted = [each for each in step.attributes if each.script]
    if not scripted:
        return set()
    from starlake_dagster.sql.time_reads import reads_clock

    return {
        each.final_name.lower() for each in scripted if reads_clock([f"SELECT {each.script}"], "")
    }


def scripts_of(step: TransformStep) -> tuple[str, ...]:
    """Return all of a transform's SQL, in the order in which it runs."""
    return (*step.task.presql, step.task.sql, *step.task.postsql)


def writer_name(step: Step) -> str:
    """Return the name under which the built-in engine records the step's writes in the database."""
    if isinstance(step, LoadStep):
        return f"load:{step.domain.folder}.{step.table.cli_name}"
    return f"transform:{step.task.identity}"


def written_table(step: Step) -> tuple[str, str]:
    """Return the schema and the name of the step's table, as the project spells them."""
    if isinstance(step, LoadStep):
        return step.domain.final_name, step.table.final_name
    return step.task.domain, step.task.table


def preview_rows(step: Step) -> int:
    """Return how many of the table's rows a run may show. With 0 it shows no cell's value.

    A warehouse has access rules that Dagster's log lacks, so its default is 0.
    """
    chosen = step.dag.options.preview_rows
    return (_LOCAL_PREVIEW_ROWS if step.database_file else 0) if chosen is None else chosen
