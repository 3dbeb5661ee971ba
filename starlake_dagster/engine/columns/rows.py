"""The SQL that applies a table's column rules, in the order that Starlake's Spark loader has."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb

from starlake_dagster.engine.columns.clock import with_load_time
from starlake_dagster.engine.columns.fields import (
    Fault,
    FieldRules,
    FieldSql,
    all_reasons,
    unmarked,
)
from starlake_dagster.engine.columns.sha512 import hash_column
from starlake_dagster.engine.columns.totals import HAS_TOTAL_WORD, may_be_label, reject_totals
from starlake_dagster.engine.columns.type_advice import refuse_doubtful_points, type_advice
from starlake_dagster.engine.columns.unusual_text import is_unusual, unusual_text
from starlake_dagster.engine.readers.source import DECIMAL_COMMA, FileField, FileRows, LocalDatabase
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
ROWS_IN_A_FILE = 2**40
_REASONS_EXAMINED = 1000
_COLUMNS_ADVISED = 5
_WIDE_TABLE = 50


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

    def check(
        self, database: LocalDatabase, source: FileRows | None, *, examine: bool = True
    ) -> None:
        """Fill the checked table from a source, or leave it empty.

        To `examine` is to reject totals rows, and to warn of rounding and of unusual text.
        """
        source = source or FileRows("(SELECT '' AS c WHERE false)", self._same_fields)
        rules = self._field_rules(source)
        rounded = [
            f"WHEN {rule.rounded} THEN {index}"
            for index, rule in enumerate(rules)
            if rule.rounded and not self.fields[index].ignore
        ]
        query = self._checked(source, rules, rounded)
        with _planned_in_linear_time(database, len(self.fields)):
            database.execute(f"CREATE OR REPLACE TEMP TABLE {CHECKED} AS {query}")
        for index, attribute in enumerate(self.fields):
            if privacy_method(attribute) == "SHA512":
                hash_column(database, CHECKED, f"v{index}")
        if rounded and examine:
            self._warn_of_rounding(database)
        if source.file_name and examine:
            self._examine(database, source.file_name)

    def doubtful_rows(self, database: LocalDatabase, last_rows: Sequence[int]) -> list[int]:
        """Return the checked rows that are rejected, or that examining them might report.

        `last_rows` are those that end a file, and may so be a total with no label.
        """
        types = database.columns(CHECKED)
        texts = {f"v{n}": each for n, each in enumerate(self.fields) if types[f"v{n}"] == "VARCHAR"}
        doubts = [
            "sl_reason IS NOT NULL",
            f"CASE WHEN v0 IS NULL THEN list_position({list(last_rows)}, rowid) > 0 END",
            *(is_unusual(column, attribute) for column, attribute in texts.items()),
            *([may_be_label(list(texts), HAS_TOTAL_WORD)] if texts else []),
            *(["sl_rounded IS NOT NULL"] if "sl_rounded" in types else []),
        ]
        query = f"SELECT rowid FROM {CHECKED} WHERE {' OR '.join(doubts)}"
        return [row for (row,) in database.run(query)]

    def advice(self, database: LocalDatabase, source: FileRows) -> list[str]:
        """Return, for a checked file with rejected rows, the types that would read its values.

        Raise FileFault if those rows show that the others may have been misread.
        """
        texts = self._texts(source, self._field_rules(source))
        # A reason starts with its attribute's name, and follows the one before after a semicolon.
        starts = ", ".join(literal(f"; {attribute.name} ") for attribute in self.fields)
        reasons = f"(SELECT '; ' || sl_reason AS why FROM {CHECKED} WHERE why IS NOT NULL)"
        if database.run(f"FROM {reasons} WHERE contains(why, '{DECIMAL_COMMA}') LIMIT 1"):
            refuse_doubtful_points(database, texts, self.fields, self._types)
        blamed = database.run(
            f"SELECT DISTINCT place FROM (FROM {reasons} LIMIT {_REASONS_EXAMINED}), "
            f"(SELECT unnest([{starts}]) AS start, unnest(range({len(self.fields)})) AS place) "
            f"WHERE contains(why, start) ORDER BY 1 LIMIT {_COLUMNS_ADVISED}"
        )
        places = [place for (place,) in blamed]
        return list(type_advice(database, texts, self.fields, places, self._types))

    def finished(self, file: Path, position: int, table: str = CHECKED, where: str = "true") -> str:
        """Return the query of the good rows as the table stores them, with their arrival.

        They are the rows of `table`, which is the checked table or a copy, that meet `where`.
        """
        values = [f"v{index}" for index in range(len(self.fields))]
        arrival = {ARRIVAL: f"rowid + {position * ROWS_IN_A_FILE}"}
        good = f"{table} WHERE sl_reason IS NULL AND {where}"
        return self._stored.query(values, good, literal(str(file)), **arrival)

    def all_or_nothing(self, source: FileRows) -> str:
        """Return a query like that of `finished`, which reads the file itself.

        It fails at a row that would be rejected or rounded. It is for rules that `can_stream`.
        """
        rules = self._field_rules(source)
        values = {f"v{index}": rule.value for index, rule in enumerate(rules)}
        doubts = ["sl_fault IS NOT NULL"]
        for attribute, rule in zip(self.fields, rules, strict=True):
            doubts += [fault.condition for fault in rule.faults]
            doubts += [rule.rounded] if rule.rounded and not attribute.ignore else []
        is_bad = " OR ".join(f"({doubt})" for doubt in doubts)
        typed = f"SELECT *, {_aliased(values)} FROM ({self._texts(source, rules)})"
        good = f"({typed}) WHERE CASE WHEN {is_bad} THEN error('A row is bad.') ELSE true END"
        return self._stored.query([rule.stored for rule in rules], good, "''", **{ARRIVAL: "0"})

    @property
    def can_stream(self) -> bool:
        """Whether one query can apply these rules, with no script, filter or hash in Python."""
        return not (self.computes or "SHA512" in map(privacy_method, self.fields))

    def reject_empty_keys(self, database: LocalDatabase, key: Sequence[str], file: Path) -> None:
        """Reject the checked rows that would be stored with NULL in one of the `key` columns."""
        reasons = all_reasons(
            [Fault(f"{identifier(n)} IS NULL", literal(f"{n} is a key, and is empty")) for n in key]
        )
        judged = f"SELECT {ARRIVAL}, {reasons} AS sl_cause FROM ({self.finished(file, 0)})"
        database.execute(
            f"UPDATE {CHECKED} SET sl_reason = sl_cause, sl_record = {self._typed_record()} "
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
            within = (name for name in (known if script else ()) if name in script)
            read = {n for n in within if re.search(rf"(?<!\w){re.escape(n)}(?!\w)", script)}
            known |= names
            if attribute.name in fields or (read and read <= given):
                given |= names
                columns += [] if attribute.ignore else [attribute.final_name]
        return tuple(columns)

    def _typed_record(self) -> str:
        """Return the SQL that shows a row of the checked table, for the list of rejected rows."""
        shown = (
            f"{literal(field.name)}, CAST(v{index} AS VARCHAR)"
            for index, field in enumerate(self.fields)
            if not field.ignore
        )
        return "NULL" if self.private else f"json_object({', '.join(shown)})"

    def _examine(self, database: LocalDatabase, file_name: str) -> None:
        """Reject the totals rows of a file that a person may have written, and warn of odd text."""
        columns = {f"v{index}": attribute for index, attribute in enumerate(self.fields)}
        types = {name: kind for name, kind in database.columns(CHECKED).items() if name in columns}
        reject_totals(database, CHECKED, types, self._typed_record())
        texts = {name: each for name, each in columns.items() if types[name] == "VARCHAR"}
        for doubt in unusual_text(database, CHECKED, texts) if texts else ():
            self._log.warning(f"{file_name}: {doubt}")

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
        rules = FieldRules(
            self._types,
            self._metadata,
            self._timezone,
            lenient,
            self.private,
            for_postgres=self._dialect == "postgres",
            nested_keys=source.nested_keys,
        )
        return [
            rules.rule(attribute, field, f"t{index}", f"v{index}")
            for index, (attribute, field) in enumerate(zip(self.fields, source.fields, strict=True))
        ]

    def _texts(self, source: FileRows, rules: list[FieldSql]) -> str:
        """Return the query of each field's text, and of the fault of the row as a whole."""
        raw = {f"t{index}": rule.raw for index, rule in enumerate(rules)}
        return f"SELECT {_aliased(raw)}, {source.fault} AS sl_fault FROM {source.relation}"

    def _checked(self, source: FileRows, rules: list[FieldSql], rounded: list[str]) -> str:
        """Return the query of the checked table. `rounded` are the WHEN clauses of `sl_rounded`."""
        values, stored, shown, faults = {}, {}, [], []
        for index, (attribute, field) in enumerate(zip(self.fields, source.fields, strict=True)):
            text, value, rule = f"t{index}", f"v{index}", rules[index]
            values[value], stored[value] = rule.value, rule.stored
            faults += rule.faults
            if not attribute.ignore:
                shown += [
                    literal(attribute.name),
                    unmarked(text) if field.form == "exact json" else text,
                ]
        # In a ragged row a private value can stand in any column.
        record = "NULL" if self.private else f"json_object({', '.join(shown)})"
        query = f"SELECT *, {_aliased(values)} FROM ({self._texts(source, rules)})"
        # The fields of a row that is faulty as a whole are out of place, so they are not judged.
        verdicts = {"sl_reason": f"coalesce(sl_fault, {all_reasons(faults)})"}
        verdicts |= {"sl_rounded": f"CASE {' '.join(rounded)} END"} if rounded else {}
        query = f"SELECT *, {_aliased(verdicts)} FROM ({query})"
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


@contextmanager
def _planned_in_linear_time(database: LocalDatabase, columns: int) -> Iterator[None]:
    """DuckDB's search for repeated expressions takes time that grows with their square."""
    if columns < _WIDE_TABLE:
        yield
        return
    database.execute("SET disabled_optimizers = 'common_subexpressions'")
    try:
        yield
    finally:
        database.execute("RESET disabled_optimizers")


def _aliased(expressions: Mapping[str, str]) -> str:
    return ", ".join(f"{sql} AS {identifier(name)}" for name, sql in expressions.items())


def _check_attributes(attributes: Sequence[Attribute]) -> None:
    names = Counter(attribute.final_name.lower() for attribute in attributes)
    if repeated := [name for name, count in names.items() if count > 1]:
        raise UnsupportedRule(f"two attributes are named {repeated[0]}", "Rename one.")
    if all(a.ignore for a in attributes) or all(a.script for a in attributes):
        raise UnsupportedRule("it must read one attribute from the file, and store one")
    for attribute in attributes:
        if attribute.script and privacy_method(attribute) == "SHA512":
            raise UnsupportedRule(f"DuckDB has no SHA512 for the script {attribute.name}")
