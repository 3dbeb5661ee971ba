"""Replaces views and tables in PostgreSQL, under the views that read them.

PostgreSQL changes no column that a view reads. So such a view is first *detached*: it is redefined
in place as a query with the same columns that reads nothing. It keeps its grants and its own
readers, and gets its definition back in the same transaction.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from starlake_dagster.errors import RunError
from starlake_dagster.model.command import Log
from starlake_dagster.sql.quoting import literal, qualified
from starlake_dagster.warehouse.errors import QueryError
from starlake_dagster.warehouse.postgres.attachments import Attachment, attachments
from starlake_dagster.warehouse.table_editor import IsProjectView

if TYPE_CHECKING:
    from starlake_dagster.warehouse.postgres.writer import PostgresWriter

_NOUNS = {"v": "VIEW", "m": "MATERIALIZED VIEW", "f": "FOREIGN TABLE"}
_OTHER_COLUMNS = "42P16"
# The views that read some columns of a relation, each after those of them that it reads too.
_READERS = """
    WITH RECURSIVE reader (oid, depth, is_direct) AS (
        SELECT {relation}::regclass::oid, 0, false
        UNION
        SELECT ev_class, depth + 1, depth = 0 AND ({condition}) FROM reader
        JOIN pg_depend ON refobjid = reader.oid AND classid = 'pg_rewrite'::regclass
        JOIN pg_rewrite ON pg_rewrite.oid = objid AND ev_class <> reader.oid
            AND rulename = '_RETURN'
        LEFT JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
        WHERE depth < 100
    )
    SELECT nspname, relname, relkind = 'm', rtrim(pg_get_viewdef(oid), ';'),
        pg_has_role(relowner, 'USAGE')
    FROM (SELECT oid, max(depth) AS depth FROM reader GROUP BY oid HAVING bool_or(is_direct)) AS r
    JOIN pg_class USING (oid)
    JOIN (SELECT oid AS relnamespace, nspname FROM pg_namespace) AS n USING (relnamespace)
    ORDER BY depth, oid"""
_NULL_COLUMNS = """
    SELECT string_agg(format('CAST(NULL AS %s)%s AS %I', format_type(atttypid, atttypmod),
        (SELECT format(' COLLATE %s.%I', collnamespace::regnamespace, collname)
         FROM pg_collation WHERE oid = attcollation), attname), ', ' ORDER BY attnum)
    FROM pg_attribute WHERE attrelid = {relation}::regclass AND attnum > 0"""


@dataclass(frozen=True)
class View:
    """A view with the query that it is to have."""

    schema: str
    table: str
    is_materialized: bool
    query: str
    # Whether the connection's role may change it.
    is_owned: bool = True

    @property
    def name(self) -> str:
        return qualified(self.schema, self.table)

    @property
    def label(self) -> str:
        return f"{'materialized ' * self.is_materialized}view {self.schema}.{self.table}"


class Relations:
    """Makes the changes that one step's table needs. `label` names that table in messages."""

    def __init__(
        self, database: "PostgresWriter", label: str, log: Log, is_project_view: IsProjectView
    ) -> None:
        self._database = database
        self._label = label
        self._log = log
        self._is_project_view = is_project_view
        # A view has one set of options, which a detached one is given back.
        self._options: dict[str, list[str]] = {}

    def noun(self, relation: str) -> str | None:
        """Return the words that DROP needs for a relation, or None if it does not exist."""
        found = self._database.query(
            f"SELECT relkind FROM pg_class WHERE oid = to_regclass({literal(relation)})"
        )
        return _NOUNS.get(found[0][0], "TABLE") if found else None

    def readers(self, relation: str, columns: Collection[str] | None = None) -> list[View]:
        """Return the views that read some columns of a relation, or any part of it."""
        listed = ", ".join(map(literal, columns or ())) or "NULL"
        condition = "true" if columns is None else f"attname IN ({listed})"
        query = _READERS.format(relation=literal(relation), condition=condition)
        return [View(*row) for row in self._database.query(query)]

    def may_detach(self, view: View) -> bool:
        """Tell whether a view can be given back as it was. Someone's stored rows cannot."""
        is_ours = not view.is_materialized or self._is_project_view(view.schema, view.table)
        return view.is_owned and is_ours

    def detach(self, relation: str, columns: Collection[str] | None = None) -> list[View]:
        """Detach the views that `readers` finds, and return them for `reattach`."""
        locked: set[str] = set()
        # Until a view is locked, someone may give it another query than the one that was read.
        while True:
            views = self.readers(relation, columns)
            unlocked = [view for view in views if view.name not in locked]
            if not unlocked:
                break
            for view in unlocked:
                if not self.may_detach(view):
                    raise self.refusal(f"the {view.label} reads what must change, and is not ours")
                self._lock(view.name)
                locked.add(view.name)
        for view in views:
            self._put(self._placeholder(view), is_placeholder=True)
        return views

    def reattach(self, views: Sequence[View]) -> None:
        """Give detached views their queries back. A step's own view may have to wait for it."""
        for view in views:
            try:
                with self._database.transaction():
                    self._put(view)
            except QueryError as error:
                if error.kind == "machine":
                    raise
                if not self._is_project_view(view.schema, view.table):
                    raise self.refusal(f"the {view.label} does not fit it ({error})") from None
                self._log.warning(
                    f"The {view.label} does not fit the new columns of {self._label}. It keeps "
                    "its grants, and cannot be read until its own transform has run."
                )

    def define(self, view: View) -> None:
        """Give a view its query, and a materialized one its rows."""
        self._put(view)
        if view.is_materialized:
            self._database.execute(f"REFRESH MATERIALIZED VIEW {view.name}")

    def remake(self, relation: str, create: Callable[[], None]) -> None:
        """Drop a relation, call `create`, and give the new one exactly what the old one had."""
        database = self._database
        self._lock(relation)
        before, views = attachments(database, relation), self.detach(relation)
        noun = self.noun(relation)
        try:
            database.execute(f"DROP {noun} {relation}")
        except QueryError as error:
            if error.kind == "machine":
                raise
            raise self.refusal(str(error).partition(". Use DROP")[0]) from None
        database.note_rewrite(noun == "TABLE")
        create()
        after, had = attachments(database, relation), {each.description for each in before}
        for each in after:
            # Default privileges give a new relation grants that the old one may have lost.
            if each.kind == "grant" and each.removal and each.description not in had:
                database.execute(each.removal)
        new_noun, has = (
            self.noun(relation),
            {e.description for e in attachments(database, relation)},
        )
        missing = [each for each in before if each.description not in has]
        if new_noun != noun:
            missing = [each for each in missing if each.kind != "structure"]
            missing = [_as_comment_on(each, f"{noun} ", f"{new_noun} ") for each in missing]
        self.restore(missing, database.columns_of(relation))
        self.reattach(views)

    def restore(self, missing: Sequence[Attachment], columns: Collection[str]) -> None:
        """Make attachments again. All but a guard go quietly with a column that is gone."""
        for each in missing:
            if each.kind != "guard" and not set(each.columns) <= set(columns):
                self._log.info(f"{self._label} loses {each.description}, with its column.")
                continue
            if each.creation is None:
                raise self.refusal(f"it would lose {each.description}")
            try:
                self._database.execute(each.creation)
            except QueryError as error:
                if error.kind == "machine":
                    raise
                raise self.refusal(f"it would lose {each.description} ({error})") from None

    def refusal(self, cause: str) -> RunError:
        return RunError(
            f"{self._label} cannot take its new definition, because {cause}. Nothing was changed. "
            "Drop or change what is named here, run this step again, and then put it back.",
            retryable=False,
        )

    def _put(self, view: View, *, is_placeholder: bool = False) -> None:
        database, noun = self._database, self.noun(view.name)

        def create() -> None:
            if not view.is_materialized:
                database.execute(f"CREATE VIEW {view.name} AS {view.query}")
                return
            database.execute(f"CREATE MATERIALIZED VIEW {view.name} AS {view.query}\nWITH NO DATA")
            if not is_placeholder:
                database.fill_before_commit(view.name)

        if noun is None:
            create()
        elif noun != "VIEW" or view.is_materialized or not self._redefine(view, is_placeholder):
            self.remake(view.name, create)
            if noun == "VIEW" and not view.is_materialized:
                # A detached view lacks its check option, so `remake` has not seen that.
                self._redefine(view, is_placeholder)

    def _lock(self, relation: str) -> None:
        # LOCK TABLE would also lock all that a view reads, and refuses a materialized view.
        this = f"oid = {literal(relation)}::regclass"
        ((owner,),) = self._database.query(
            f"SELECT relowner::regrole::text FROM pg_class WHERE {this}"
        )
        self._database.execute(f"ALTER TABLE {relation} OWNER TO {owner}")

    def _redefine(self, view: View, is_placeholder: bool) -> bool:
        """Change a view in place. Return false if its present columns do not allow that."""
        if view.name not in self._options:
            ((stored,),) = self._database.query(
                f"SELECT reloptions FROM pg_class WHERE oid = {literal(view.name)}::regclass"
            )
            self._options[view.name] = stored or []
        # CREATE OR REPLACE forgets the options that it is not given, such as security_invoker.
        options = self._options[view.name]
        options = [each for each in options if not (is_placeholder and "check_option" in each)]
        settings = f"WITH ({', '.join(options)}) " if options else ""
        try:
            with self._database.transaction():
                self._database.execute(
                    f"CREATE OR REPLACE VIEW {view.name} {settings}AS {view.query}"
                )
        except QueryError as error:
            if error.code != _OTHER_COLUMNS:
                raise
            return False
        return True

    def _placeholder(self, view: View) -> View:
        """Return the view with a query of the same columns, which fails when it is read."""
        ((columns,),) = self._database.query(_NULL_COLUMNS.format(relation=literal(view.name)))
        notice = literal(f"{self._label} has changed: run the transform of the {view.label}")
        failing = f"CAST(CAST({notice} AS TEXT) AS BOOLEAN)"
        return replace(view, query=f"SELECT {columns} WHERE {failing}")


def _as_comment_on(attachment: Attachment, old_noun: str, new_noun: str) -> Attachment:
    """Return an attachment for a relation that has become one of another kind."""
    start = f"COMMENT ON {old_noun}"
    if not (attachment.creation or "").startswith(start):
        return attachment
    rest = (attachment.creation or "").removeprefix(start)
    return attachment._replace(creation=f"COMMENT ON {new_noun}{rest}")
