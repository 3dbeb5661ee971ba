"""Creates the journal, and brings that of an older stored format up to date, once.

Format 1 has only `dagster_files`, a list of the files in `ingesting`. Format 2 adds
`dagster_writes`, with the deliveries and the covered time as JSON. In format 3 those have tables
of their own.
"""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from starlake_dagster.engine.job import Job
from starlake_dagster.engine.journal import tables
from starlake_dagster.engine.journal.tables import DELIVERIES, WRITES, BuiltInterval, Write
from starlake_dagster.engine.rejected_rows import DEFINITION, REJECTED
from starlake_dagster.model.deliveries import Delivery
from starlake_dagster.model.plan import LoadStep, Step
from starlake_dagster.planning.outcomes.increments import IncrementPlanner
from starlake_dagster.planning.outcomes.step_traits import writer_name
from starlake_dagster.sql.quoting import literal
from starlake_dagster.warehouse.interface import Warehouse

_FILES = "dagster_files"
# The lower-case domain and table, and the name of the step.
_Owner = tuple[str, str, str]


def prepare_journal(job: Job, warehouse: Warehouse, planner: IncrementPlanner) -> None:
    """Make sure that the journal exists in the present format. Call it outside any step's lock."""
    schema = job.schema_for(tables.AUDIT_SCHEMA)
    with warehouse.writing(schema, WRITES, job), warehouse.transaction():
        names = [(schema, table) for table in (DELIVERIES, WRITES, _FILES)]
        is_current, has_writes, has_files = warehouse.which_exist(names)
        if is_current:
            return
        warehouse.create_missing(schema, {REJECTED: DEFINITION})
        # These must not be seen before they are filled, so they are created in the transaction.
        for table, columns in tables.definitions(warehouse.dialect).items():
            if table != WRITES or not has_writes:
                warehouse.execute(f"CREATE TABLE {warehouse.name(schema, table)} ({columns})")
        if warehouse.dialect != "duckdb":  # A publication may cover it, and it has no key.
            warehouse.execute(
                f"ALTER TABLE {warehouse.name(schema, REJECTED)} REPLICA IDENTITY FULL"
            )
        migration = _Migration(job, warehouse, schema, planner)
        if has_writes:
            migration.convert_writes()
        if has_files:
            migration.convert_files()
        migration.store_deliveries()


class _Migration:
    def __init__(
        self, job: Job, warehouse: Warehouse, schema: str, planner: IncrementPlanner
    ) -> None:
        self._job, self._warehouse, self._schema, self._planner = job, warehouse, schema, planner
        self._steps = {writer_name(step): step for step in planner.plan.steps.values()}
        self._writes = warehouse.name(schema, WRITES)
        self._deliveries: dict[_Owner, list[Delivery]] = defaultdict(list)

    def convert_writes(self) -> None:
        """Move the JSON of `dagster_writes` to the new tables, and give it its new columns."""
        warehouse = self._warehouse
        rows = warehouse.query(
            "SELECT domain, table_name, writer, write_number, created, note, deliveries, accepted, "
            f"rejected FROM {self._writes} ORDER BY written_at, write_number"
        )
        self._change_columns()
        numbers: dict[str, int] = {}
        latest: dict[_Owner, tuple[int, dict[str, Any], dict[str, int]]] = {}
        for domain, table, writer, number, created, note, files, accepted, rejected in rows:
            owner, listed = (domain, table, writer), json.loads(files)
            for other in self._deliveries if created else ():
                # Rows from before the table was last created are no longer in it.
                self._deliveries[other] *= other[:2] != owner[:2]
            counts = {"accepted": accepted, "rejected": rejected} if len(listed) == 1 else {}
            for fields in listed:
                known = {name: value for name, value in fields.items() if value is not None}
                self._deliveries[owner].append(Delivery(number=0, **known, **counts))
            numbers[f"{domain}.{table}"] = number
            record = json.loads(note) if note else latest.get(owner, (0, {}))[1]
            latest[owner] = (number, record, self._inputs_of(writer, numbers))
        for owner, (number, record, inputs) in latest.items():
            if owner[2].startswith("transform:"):
                self._convert_record(owner, number, record, inputs)

    def convert_files(self) -> None:
        """Turn the entries of `dagster_files` into deliveries, and drop it."""
        warehouse, files = self._warehouse, self._warehouse.name(self._schema, _FILES)
        has_digest = "rules_digest" in warehouse.columns_of(files)
        later = "rules_digest, recorded_at" if has_digest else "NULL, NULL"
        loads = [step for step in self._steps.values() if isinstance(step, LoadStep)]
        root = f"{self._job.reader.root}/"
        folders = {s.key: self._job.area("ingesting", s.domain).removeprefix(root) for s in loads}
        for folder, name, size, modified_ns, *outcome in warehouse.query(
            "SELECT folder, file, size, modified_ns, accepted, rejected, failure, "
            f"{later} FROM {files} ORDER BY modified_ns"
        ):
            own = (s for s in loads if folders[s.key] == folder)
            step = next((s for s in own if s.domain.table_for(name) is s.table), None)
            owner = _owner_of(step) if step else (folder, "", "")
            self._convert_file(self._deliveries[owner], name, size, modified_ns / 1e9, outcome)
        warehouse.execute(f"DROP TABLE {files}")

    def store_deliveries(self) -> None:
        for owner, deliveries in self._deliveries.items():
            numbered = [replace(each, number=n) for n, each in enumerate(deliveries, 1)]
            tables.insert(self._warehouse, self._schema, _columns_of(owner), numbered)

    def _convert_file(
        self, deliveries: list[Delivery], name: str, size: int, modified: float, outcome: list[Any]
    ) -> None:
        accepted, rejected, failure, digest, recorded_at = outcome
        file: dict[str, Any] = {"size": size, "modified": modified, "rejected": rejected}
        earlier = [index for index, each in enumerate(deliveries) if each.name == name]
        if not failure and earlier:  # It is committed, and only remains to be archived.
            deliveries[earlier[-1]] = replace(deliveries[earlier[-1]], **file)
            return
        file |= {"fate": "failed" if failure else "loaded", "failure": failure}
        file |= {"accepted": accepted, "rules_digest": digest}
        deliveries.append(Delivery(number=0, path=name, loaded_at=recorded_at or modified, **file))

    def _change_columns(self) -> None:
        warehouse, wanted = self._warehouse, tables.column_types(Write)
        present = warehouse.columns_of(self._writes)
        for name in ("note", "deliveries"):
            warehouse.execute(f"ALTER TABLE {self._writes} DROP {name}")
        for name in (each for each in wanted if each not in present):
            default = " DEFAULT 'written'" * (name == "outcome")
            warehouse.execute(f'ALTER TABLE {self._writes} ADD "{name}" {wanted[name]}{default}')
        if warehouse.dialect != "duckdb":
            warehouse.execute(f"ALTER TABLE {self._writes} ADD {tables.primary_key(WRITES)}")

    def _inputs_of(self, writer: str, numbers: Mapping[str, int]) -> dict[str, int]:
        step = self._steps.get(writer)
        names = map(".".join, self._planner.tables_behind(step.upstream if step else ()))
        return {name: numbers[name] for name in names if name in numbers}

    def _convert_record(
        self, owner: _Owner, number: int, record: Mapping[str, Any], inputs: Mapping[str, int]
    ) -> None:
        """Keep the time that a transform has covered, and what it had seen at its last write."""
        version = record.get("code_version")
        spans = [[_moment(text) for text in span] for span in record.get("covered", ())]
        built = [
            BuiltInterval(interval_start=start, interval_end=end, code_version=version)
            for start, end in spans
            if start < end
        ]
        values = {"inputs": inputs, "code_version": version, "first_code_version": version}
        if spans:
            values |= {"interval_start": spans[-1][0], "interval_end": spans[-1][1]}
            values |= {"first_asked": spans[0][0]}
        tables.insert(self._warehouse, self._schema, _columns_of(owner), built)
        settings = ", ".join(f"{name} = {tables.value_sql(each)}" for name, each in values.items())
        self._warehouse.execute(
            f"UPDATE {self._writes} SET {settings} WHERE domain = {literal(owner[0])} "
            f"AND table_name = {literal(owner[1])} AND write_number = {number}"
        )


def _owner_of(step: Step) -> _Owner:
    return step.key[0], step.key[1], writer_name(step)


def _columns_of(owner: Sequence[str]) -> dict[str, str]:
    return dict(zip(("domain", "table_name", "writer"), owner, strict=True))


def _moment(text: str) -> datetime:
    return datetime.fromisoformat(text.replace("Z", "+00:00"))
