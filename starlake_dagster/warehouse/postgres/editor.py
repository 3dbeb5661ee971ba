"""Changes the definition of a table or a view in PostgreSQL, in place wherever that can be done."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from starlake_dagster.errors import RunError
from starlake_dagster.model.command import Log
from starlake_dagster.model.postgres_names import stored_name
from starlake_dagster.sql.quoting import identifier, literal
from starlake_dagster.warehouse.errors import QueryError
from starlake_dagster.warehouse.interface import column_list
from starlake_dagster.warehouse.postgres.attachments import POLICY_PREFIX, attachments
from starlake_dagster.warehouse.postgres.relations import Relations, View
from starlake_dagster.warehouse.postgres.writer import PostgresWriter
from starlake_dagster.warehouse.table_editor import IsProjectView, OwnersColumns, TableEditor

# A table can never have more columns than this, and those that were dropped count too.
_MOST_COLUMNS = 1600
# Up to this many new rows may each be looked up in an index of the table.
_FEW_ROWS = 1_000
_FACTS_FOR_CHANGING_ROWS = """
    WITH part AS (
        SELECT {table}::regclass AS oid UNION SELECT relid FROM pg_partition_tree({table}))
    SELECT
        ARRAY(SELECT conrelid::bigint FROM pg_constraint WHERE confrelid IN (TABLE part)
            AND conrelid NOT IN (TABLE part) AND contype = 'f'
            AND (confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd'))),
        relkind = 'r' AND relreplident = 'd'
            AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = oid AND indisprimary)
            AND EXISTS (SELECT FROM pg_publication JOIN pg_publication_tables USING (pubname)
                WHERE (pubupdate OR pubdelete) AND tablename = relname
                    AND quote_ident(schemaname) = relnamespace::regnamespace::text),
        reltuples > 0
            AND EXISTS (SELECT FROM pg_index JOIN pg_attribute ON attrelid = indrelid
                WHERE indrelid = oid AND attnum = indkey[0] AND attname IN ({joined}))
            AND (SELECT reltuples <= {few} FROM pg_class WHERE oid = {incoming}::regclass)
    FROM pg_class WHERE oid = {table}::regclass"""
_CHANGED_ROWS = """
    SELECT other::regclass::text, current_setting('track_counts')::boolean,
        pg_stat_get_xact_tuples_deleted(other) + pg_stat_get_xact_tuples_updated(other)
    FROM unnest(ARRAY{tables}::oid[]) AS other"""
_OWNERS_COLUMNS = """
    SELECT attname,
        atthasdef OR attidentity <> ''
            OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = attrelid AND NOT tgisinternal
                AND tgtype & 7 = 7),
        typtype IN ('e', 'd') OR EXISTS (SELECT FROM pg_depend WHERE refobjid = attrelid
            AND refobjsubid = attnum AND classid <> 'pg_rewrite'::regclass)
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    WHERE attrelid = {table}::regclass AND attnum > 0 AND NOT attisdropped"""


class PostgresEditor(TableEditor):
    """Each change waits only briefly for its locks, so that readers do not queue up behind it."""

    def __init__(
        self,
        database: PostgresWriter,
        schema: str,
        table: str,
        log: Log,
        is_project_view: IsProjectView,
    ) -> None:
        super().__init__(database.name(schema, table), f"{schema}.{table}", log)
        self._database = database
        self._place = (stored_name(schema), stored_name(table))
        self._relations = Relations(database, self.label, log, is_project_view)

    def add_columns(self, columns: Mapping[str, str]) -> None:
        self._patiently(lambda: self._alter(added=columns))

    def drop_columns(self, names: Sequence[str]) -> None:
        self._patiently(lambda: self._alter(dropped=names))

    def rename_column(self, old: str, new: str) -> None:
        renaming = f"ALTER TABLE {self.name} RENAME {identifier(old)} TO {identifier(new)}"
        self._patiently(lambda: self._database.execute(renaming))

    def retype_column(self, name: str, kind: str, value: str) -> None:
        self._patiently(lambda: self._alter(retyped={name: f"{kind} USING {value}"}))

    def reshape(self, columns: Mapping[str, str], kept: Collection[str]) -> None:
        self._patiently(lambda: self._reshape(columns, kept))

    def owners_columns(self) -> OwnersColumns:
        # The trigger type 7 is BEFORE INSERT FOR EACH ROW, which may fill any column.
        found = self._database.query(_OWNERS_COLUMNS.format(table=literal(self.name)))
        return OwnersColumns(*({row[0] for row in found if row[fact]} for fact in (1, 2)))

    def replace(self, create: Callable[[], None]) -> None:
        self._patiently(lambda: self._relations.remake(self.name, create))

    def define_view(self, query: str, *, materialized: bool) -> None:
        view = View(*self._place, materialized, query)
        noun = "MATERIALIZED VIEW" if materialized else "VIEW"
        if self._relations.noun(self.name) != noun or not self._has_query(query):
            self._patiently(lambda: self._relations.define(view))
        elif materialized:
            self._patiently(self._refresh)

    @contextmanager
    def changing_rows(
        self, incoming: str | None = None, joined: Sequence[str] = ()
    ) -> Iterator[None]:
        database, table = self._database, literal(self.name)
        ((referring, lacks_identity, may_use_index),) = database.query(
            _FACTS_FOR_CHANGING_ROWS.format(
                table=table,
                incoming=literal(incoming) if incoming else table,
                few=_FEW_ROWS,
                joined=", ".join(map(literal, joined)) or "NULL",
            )
        )
        if lacks_identity:
            # A published table refuses UPDATE and DELETE unless its rows can be told apart.
            identity = f"ALTER TABLE {self.name} REPLICA IDENTITY FULL"
            self._patiently(lambda: database.execute(identity))
        counting = _CHANGED_ROWS.format(tables=referring)
        before = database.query(counting) if referring else []
        # Statistics know nothing of the rows that this transaction has written. A nested loop that
        # is chosen from them compares every new row with every stored one.
        forbids_loops = incoming and not may_use_index
        if forbids_loops:
            database.execute("SET LOCAL enable_nestloop = off; SET LOCAL jit = off")
        yield
        if forbids_loops:
            database.execute("SET LOCAL enable_nestloop = DEFAULT; SET LOCAL jit = DEFAULT")
        for (other, is_counted, count), now in zip(
            before, database.query(counting) if referring else [], strict=True
        ):
            if now[2] != count or not is_counted:
                raise RunError(
                    f"Writing {self.label} would delete or change rows of {other}, whose foreign "
                    "key cascades from it. Nothing was changed. Write the table with UPSERT_BY_KEY "
                    "and without full_refresh, which updates rows in place, or drop that key.",
                    retryable=False,
                )

    def _patiently(self, change: Callable[[], None]) -> None:
        self._database.patiently(change, self.name, self._log)

    def _has_query(self, query: str) -> bool:
        """Tell whether the view is already defined by this query, as the database reads it."""
        probe = "pg_temp.sl_probe"
        with self._database.trial():
            self._database.execute(f"CREATE VIEW {probe} AS {query}")
            same = f"pg_get_viewdef({literal(self.name)}::regclass) = pg_get_viewdef('{probe}')"
            return bool(self._database.query(f"SELECT {same}")[0][0])

    def _refresh(self) -> None:
        # With a unique index, its readers need not wait.
        is_concurrent = self._database.query(
            "SELECT 1 FROM pg_index JOIN pg_class ON pg_class.oid = indrelid "
            f"WHERE indrelid = {literal(self.name)}::regclass AND relispopulated AND indisunique "
            "AND indisvalid AND indpred IS NULL AND indexprs IS NULL"
        )
        how = "CONCURRENTLY " if is_concurrent else ""
        self._database.execute(f"REFRESH MATERIALIZED VIEW {how}{self.name}")

    def _reshape(self, columns: Mapping[str, str], kept: Collection[str]) -> None:
        database = self._database
        new = {name.lower(): name for name in columns if name not in database.columns_of(self.name)}
        for name in database.columns_of(self.name):
            if name not in columns and name.lower() in new:
                self.rename_column(name, new.pop(name.lower()))
        old = database.columns_of(self.name)
        # A column can only be added last. So all that follow the first one out of place move too.
        remaining, staying = iter(old), []
        for name in columns:
            if name not in remaining:
                break
            staying.append(name)
        moved = [name for name in columns if name in old and name not in staying]
        if moved and (obstacle := self._obstacle_to_moving(moved)):
            self._log.warning(
                f"{self.label} keeps the order of its columns because of {obstacle}, and new "
                "columns come last. Read its columns by name."
            )
            staying, moved = [*staying, *moved], []
        added = {name: kind for name, kind in columns.items() if name not in staying}
        ((used,),) = database.query(
            f"SELECT relnatts FROM pg_class WHERE oid = {literal(self.name)}::regclass"
        )
        if used + len(added) > _MOST_COLUMNS:
            listed = column_list({**columns, **{name: old[name] for name in kept}})
            self.replace(lambda: database.execute(f"CREATE TABLE {self.name} ({listed})"))
            return
        self._alter(
            dropped=[name for name in old if name not in staying and name not in kept],
            retyped={n: f"{columns[n]} USING NULL" for n in staying if old[n] != columns[n]},
            added=added,
        )

    def _obstacle_to_moving(self, columns: Sequence[str]) -> str | None:
        """Name something that would not survive if these columns were dropped and added again."""
        if self._database.query(
            f"SELECT 1 FROM pg_class WHERE oid = {literal(self.name)}::regclass "
            "AND (relkind <> 'r' OR relhassubclass OR relispartition)"
        ):
            return "its partitions"
        for each in attachments(self._database, self.name):
            if each.creation is None and set(each.columns) & set(columns):
                return each.description
        views = self._relations.readers(self.name, columns)
        return next((f"the {v.label}" for v in views if not self._relations.may_detach(v)), None)

    def _alter(
        self,
        *,
        dropped: Sequence[str] = (),
        retyped: Mapping[str, str] | None = None,
        added: Mapping[str, str] | None = None,
    ) -> None:
        """Change columns in one statement. One that is both dropped and added is moved."""
        database, retyped, added = self._database, retyped or {}, added or {}
        changes = [f"DROP {identifier(name)}" for name in dropped]
        changes += [f"ALTER {identifier(name)} TYPE {kind}" for name, kind in retyped.items()]
        changes += [f"ADD {identifier(name)} {kind}" for name, kind in added.items()]
        altering = f"ALTER TABLE {self.name} {', '.join(changes)}"
        touched = {*dropped, *retyped}
        if not touched:
            if changes:
                database.execute(altering)
            return
        database.execute(f"LOCK TABLE {self.name}")
        database.note_rewrite(bool(retyped) or any(name in added for name in dropped))
        lost = []
        for each in attachments(database, self.name):
            is_in_the_way = each.kind == "guard" and each.removal and touched & {*each.columns}
            if is_in_the_way and each.removal:
                database.execute(each.removal)
            if is_in_the_way or {*dropped} & {*each.columns}:
                lost.append(each)
        self._drop_declared_policies()
        views = self._relations.detach(self.name, touched)
        try:
            database.execute(altering)
        except QueryError as error:
            if error.kind != "other":
                raise
            raise self._relations.refusal(str(error).partition(". Use DROP")[0]) from None
        self._relations.restore(lost, database.columns_of(self.name))
        self._relations.reattach(views)

    def _drop_declared_policies(self) -> None:
        """Drop the policies of `rls`. The step makes them again, as they are declared now."""
        for (name,) in self._database.query(
            f"SELECT polname FROM pg_policy WHERE polrelid = {literal(self.name)}::regclass "
            f"AND starts_with(polname, {literal(POLICY_PREFIX)})"
        ):
            self._database.execute(f"DROP POLICY {identifier(name)} ON {self.name}")
