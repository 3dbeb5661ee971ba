"""The SQL that applies a table's column rules, in the order that Starlake's Spark loader has."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import duckdb

from starlake_dagster.engine.columns.clock import with_load_time
from starlake_dagster.engine.columns.fields import FieldRules, FieldSql, unmarked
from starlake_dagster.engine.columns.sha512 import hash_column
from starlake_dagster.engine.columns.suspect_rows import suspect_rows
from starlake_dagster.engine.readers.source import FileField, FileRows, LocalDatabase
from starlake_dagster.model.command import Log
from starlake_dagster.model.loads import Metadata, Table
from starlake_dagster.model.writing import Attribute, Type
from starlake_dagster.sql.column_rules import UnsupportedRule
from starlake_dagster.sql.column_rules.privacy import privacy_method
from starlake_dagster.sql.column_rules.stored_rows import StoredRows
from starlake_dagster.sql.quoting import identifier, literal

# A row for each of the file's, in order: its typed fields, why it is rejected if it is, and
# in a table with a DECIMAL column, the index of a field that lost decimals if one did.
CHECKED = "temp.main.sl_checked"
ARRIVAL = "sl_arrival"
_ROWS_IN_A_FILE = 2**40


class TableRules:
    """Checks the rows of a table's files on a local DuckDB, and gives the query of the good ones.

    `fields` are the attributes that a file holds, and `columns` what the table stores. `native`
    says that the project uses Starlake's native loader, whose scripts are in `dialect`.
    """

    def __init__(
        self,
        table: Table,
        metadata: Metadata,
        *,
        types: Mapping[str, Type],
        timezone: str,
        native: bool,
        dialect: str,
        log: Log,
    ) -> None:
        self._types = types
        self._timezone = timezone
        self._dialect = dialect
        self._log = log
        self._table = table
        self._metadata = metadata
        _check_attributes(table.attributes)
        self.native = native
        self.private = any(attribute.is_private for attribute in table.attributes)
        self._stored = StoredRows(table, types, "duckdb", self._expression)
        self.fields, self.columns = self._stored.fields, self._stored.columns
        self.computes = self._stored.computes
        self._same_fields = [FileField("c")] * len(self.fields)

    def try_out(self, database: LocalDatabase) -> None:
        """Find faults in patterns, scripts and the filter before any file is moved."""
        try:
            # With no row at all, DuckDB would not compile the patterns.
            self.check(database, FileRows("(SELECT unnest(['0']) AS c)", self._same_fields))
            database.columns(self.finished(Path(), 0))
        except (duckdb.ProgrammingError, duckdb.NotSupportedError, duckdb.DataError) as error:
            # DuckDB's excerpt of the SQL is left out, as it may cut a secret in two.
            cause = " ".join(re.split(r"\n+LINE \d+:", str(error))[0].split())
            raise UnsupportedRule(
                f"DuckDB cannot run one of its types, scripts or filters: {cause.rstrip('.')}"
            ) from None

    def check(self, database: LocalDatabase, source: FileRows | None) -> None:
        """Fill the checked table from a source, or leave it empty."""
        source = source or FileRows("(SELECT '' AS c WHERE false)", self._same_fields)
        rules = self._field_rules(source)
        rounded = [
            f"WHEN {rule.rounded} THEN {index}"
            for index, rule in enumerate(rules)
            if rule.rounded and not self.fields[index].ignore
        ]
        query = self._checked(source, rules, rounded)
        database.execute(f"CREATE OR REPLACE TEMP TABLE {CHECKED} AS {query}")
        for index, attribute in enumerate(self.fields):
            if privacy_method(attribute) == "SHA512":
                hash_column(database, CHECKED, f"v{index}")
        if rounded:
            self._warn_of_rounding(database)
        if source.file_name:
            columns = {f"v{index}": attribute for index, attribute in enumerate(self.fields)}
            for doubt in suspect_rows(database, CHECKED, columns, private=self.private):
                self._log.warning(f"{source.file_name}: {doubt}")

    def finished(self, file: Path, position: int) -> str:
        """Return the query of the good rows as the table stores them, with their arrival."""
        values = [f"v{index}" for index in range(len(self.fields))]
        arrival = {ARRIVAL: f"rowid + {position * _ROWS_IN_A_FILE}"}
        good = f"{CHECKED} WHERE sl_reason IS NULL"
        return self._stored.query(values, good, literal(str(file)), **arrival)

    def reject_empty_keys(self, database: LocalDatabase, key: Sequence[str], file: Path) -> None:
        """Reject the checked rows that would be stored with NULL in one of the `key` columns."""
        reasons = " ".join(
            f"WHEN {identifier(name)} IS NULL THEN {literal(f'{name} is a key, and is empty')}"
            for name in key
        )
        shown = (
            f"{literal(field.name)}, CAST(v{index} AS VARCHAR)"
            for index, field in enumerate(self.fields)
            if not field.ignore
        )
        record = "NULL" if self.private else f"json_object({', '.join(shown)})"
        judged = f"SELECT {ARRIVAL}, CASE {reasons} END AS sl_cause FROM ({self.finished(file, 0)})"
        database.execute(
            f"UPDATE {CHECKED} SET sl_reason = sl_cause, sl_record = {record} "
            f"FROM ({judged}) WHERE sl_cause IS NOT NULL AND rowid = {ARRIVAL}"
        )

    def columns_made_from(self, fields: Sequence[str]) -> tuple[str, ...]:
        """Return the stored columns of these fields, and of the scripts that read no other."""
        known: set[str] = set()
        given: set[str] = set()
        columns = []
        scripts = [attribute for attribute in self._table.attributes if attribute.script]
        for attribute in (*self.fields, *scripts):
            names = {attribute.name.lower(), attribute.final_name.lower()}
            script = (attribute.script or "").lower()
            read = {name for name in known if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", script)}
            known |= names
            if attribute.name in fields or (read and read <= given):
                given |= names
                columns += [] if attribute.ignore else [attribute.final_name]
        return tuple(columns)

    def _warn_of_rounding(self, database: LocalDatabase) -> None:
        for index, row, count in database.run(
            f"SELECT sl_rounded, min(rowid) + 1, count(*) FROM {CHECKED} "
            "WHERE sl_rounded IS NOT NULL AND sl_reason IS NULL GROUP BY 1 ORDER BY 1"
        ):
            self._log.warning(
                f"{self._table.file}: {self.fields[index].name} has more decimals than its type "
                f"keeps, and is rounded in {count} row(s), from row {row}. To keep them, give it a "
                'type whose primitiveType is decimal and whose zone is a size, such as "38,18".'
            )

    def _field_rules(self, source: FileRows) -> list[FieldSql]:
        """Return the SQL of each field, whose text is the column t0, t1… and its value v0, v1…"""
        lenient = self.native or source.lenient
        rules = FieldRules(self._types, self._metadata, self._timezone, lenient, self.private)
        return [
            rules.rule(attribute, field, f"t{index}", f"v{index}")
            for index, (attribute, field) in enumerate(zip(self.fields, source.fields, strict=True))
        ]

    def _checked(self, source: FileRows, rules: list[FieldSql], rounded: list[str]) -> str:
        """Return the query of the checked table. `rounded` are the WHEN clauses of `sl_rounded`."""
        raw, values, stored, shown = {"sl_fault": source.fault}, {}, {}, []
        faults = ["WHEN sl_fault IS NOT NULL THEN sl_fault"]
        for index, (attribute, field) in enumerate(zip(self.fields, source.fields, strict=True)):
            text, value, rule = f"t{index}", f"v{index}", rules[index]
            raw[text], values[value], stored[value] = rule.raw, rule.value, rule.stored
            faults += rule.faults
            if not attribute.ignore:
                shown += [
                    literal(attribute.name),
                    unmarked(text) if field.form == "exact json" else text,
                ]
        # In a ragged row a private value can stand in any column.
        record = "NULL" if self.private else f"json_object({', '.join(shown)})"
        query = f"SELECT *, {_aliased(values)} FROM (SELECT {_aliased(raw)} FROM {source.relation})"
        verdicts = {"sl_reason": faults} | ({"sl_rounded": rounded} if rounded else {})
        cases = {name: f"CASE {' '.join(clauses)} END" for name, clauses in verdicts.items()}
        query = f"SELECT *, {_aliased(cases)} FROM ({query})"
        return (
            f"SELECT {_aliased(stored)}, {', '.join(verdicts)}, "
            f"CAST(CASE WHEN sl_reason IS NOT NULL THEN {record} END AS VARCHAR) AS sl_record "
            f"FROM ({query})"
        )

    def _expression(self, sql: str) -> str:
        dialect = self._dialect if self.native else "spark"
        if dialect != "duckdb":
            from starlake_dagster.engine.dialects.translation import to_duckdb

            sql = "; ".join(to_duckdb(sql, dialect, file=self._table.file, log=self._log))
        return f"({with_load_time(sql)}\n)"


def _aliased(expressions: Mapping[str, str]) -> str:
    return ", ".join(f"{sql} AS {identifier(name)}" for name, sql in expressions.items())


def _check_attributes(attributes: Sequence[Attribute]) -> None:
    names = [attribute.final_name.lower() for attribute in attributes]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise UnsupportedRule(f"two attributes are named {repeated[0]}", "Rename one.")
    if all(a.ignore for a in attributes) or all(a.script for a in attributes):
        raise UnsupportedRule("it must read one attribute from the file, and store one")
    for attribute in attributes:
        if attribute.script and privacy_method(attribute) == "SHA512":
            raise UnsupportedRule(f"DuckDB has no SHA512 for the script {attribute.name}")
