"""Prints options.md from the option models."""

import json

from starlake_dagster.model.options import ALIASES, DagOptions, targets_of

INTRODUCTION = """\
# Options

<!-- Written by `make docs` from starlake_dagster/model. -->

These are the `options` of a dag file. An empty value takes the default, which is in brackets. \
A list has commas, or is JSON in quotes. \
The last column names who uses it: Dagster, the Airflow export or the Snowflake export.
"""
HARMLESS_KEYS = """\
## Keys with no effect

The built-in engine accepts these keys of tables, tasks and types, and ignores them. None changes \
a table's rows or who may read them.

- They only describe: `sample`, `patternSample`, `metricType`, `indexMapping`.
- Starlake ignores them too: `extensions`, `partition` outside `sink`, a task's \
`dataset_triggering_strategy`, a load's `materializedView`.
- They are for BigQuery: `taskTimeoutMs`, `queryFilter`, and a sink's `clustering`, `days`, \
`requirePartitionFilter`, `enableRefresh`, `refreshIntervalMs` and `sharding`.
- They are for file and search sinks: `id`, `format`, `extension`, `coalesce`, Spark's `options`.

It also ignores settings for Spark and metrics.
"""
TARGETS = {"dagster": "D", "airflow": "A", "snowflake": "S"}


def _default(value: object) -> str:
    if value is None or value in ((), {}):
        return ""
    value = ",".join(value) if isinstance(value, tuple) else value
    return f"(`{value if isinstance(value, str) else json.dumps(value)}`)"


def reference() -> str:
    lines = [INTRODUCTION]
    for group in DagOptions.__bases__:
        lines += [f"## {group.__doc__}", ""]
        lines += ["| Option | Meaning | For |", "|---" * 3 + "|"]
        for name, field in group.model_fields.items():
            others = "".join(f" Also `{old}`." for old, new in ALIASES.items() if new == name)
            meaning = f"{field.description}{others}".replace("|", "\\|")
            marks = "".join(mark for target, mark in TARGETS.items() if target in targets_of(name))
            option = f"`{field.alias or name}` {_default(field.default)}".strip()
            lines.append(f"| {option} | {meaning} | {marks or 'none'} |")
        lines.append("")
    return "\n".join([*lines, HARMLESS_KEYS])


if __name__ == "__main__":
    print(reference(), end="")
