"""Applies a table's `acl` and `rls`, and takes back what is no longer declared.

What was granted here is listed in the table `dagster_grants`, which is a stored format. Whatever
someone else has granted is not in it, and so is never taken back.
"""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from starlake_dagster.errors import RunError
from starlake_dagster.model.access import Grant, RowPolicy
from starlake_dagster.model.command import Log
from starlake_dagster.model.postgres_names import stored_name
from starlake_dagster.sql.quoting import identifier, literal
from starlake_dagster.warehouse.postgres.attachments import POLICY_PREFIX
from starlake_dagster.warehouse.postgres.writer import PostgresWriter
from starlake_dagster.warehouse.table_editor import IsProjectView

GRANTS = "dagster_grants"
_COLUMNS = (
    "schema_name TEXT, table_name TEXT, privilege TEXT, grantee TEXT, "
    "PRIMARY KEY (schema_name, table_name, privilege, grantee)"
)
# These stand for a privilege in the list: the use of the schema, the switch for policies, and the
# option by which a view reads with its reader's rights.
_USAGE, _ROW_SECURITY, _INVOKER = "USAGE", "ROW LEVEL SECURITY", "security_invoker"
_PUBLIC = "public"
# A relation if it is a view, and the views that read it directly. Each comes with whether it reads
# a table with row security, and whether anyone has said with whose rights it reads.
_VIEWS = """
    WITH reading AS NOT MATERIALIZED (
        SELECT ev_class AS reader, refobjid AS source FROM pg_rewrite JOIN pg_depend
        ON classid = 'pg_rewrite'::regclass AND objid = pg_rewrite.oid
        AND refclassid = 'pg_class'::regclass
    )
    SELECT nspname, relname,
        EXISTS (SELECT FROM reading JOIN pg_class AS input ON input.oid = source
                WHERE reader = pg_class.oid AND input.relrowsecurity),
        EXISTS (SELECT FROM unnest(reloptions) AS each WHERE starts_with(each, '{option}='))
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relkind = 'v' AND pg_class.oid IN (
        SELECT reader FROM reading WHERE source = to_regclass({relation})
        UNION SELECT to_regclass({relation})::oid
    )
    ORDER BY nspname, relname"""


class _Right(NamedTuple):
    privilege: str
    grantee: str

    @property
    def role(self) -> str:
        return "PUBLIC" if self.grantee == _PUBLIC else identifier(self.grantee)


class TableAccess:
    """The grants and the row policies of one table, within the transaction that writes it."""

    def __init__(
        self, database: PostgresWriter, schema: str, table: str, audit_schema: str, log: Log
    ) -> None:
        self._database = database
        self._name = database.name(schema, table)
        self._label = f"{schema}.{table}"
        self._schema, self._table = stored_name(schema), stored_name(table)
        self._audit_schema = audit_schema
        self._list = database.name(audit_schema, GRANTS)
        self._log = log

    def apply(self, acl: Sequence[Grant], rls: Sequence[RowPolicy]) -> None:
        """Bring the table in line with its declaration. If it already is, take no lock.

        With nothing declared, call this only if the list of grants exists.
        """
        database = self._database
        if acl or rls:
            database.create_missing(self._audit_schema, {GRANTS: _COLUMNS})
        listed = self._listed()
        if (acl or rls or listed) and database.relation_kind(self._schema, self._table):
            self._apply_policies(rls, listed)
            self._apply_grants(acl, listed)

    def apply_to_views(self, is_project_view: IsProjectView) -> None:
        """Make row security hold through this view, or through the project's views of this table.

        A view reads with its owner's rights, and the owner of our tables sees all their rows.
        """
        database = self._database
        views = database.query(_VIEWS.format(relation=literal(self._name), option=_INVOKER))
        for schema, name, reads_guarded_rows, has_option in views:
            if reads_guarded_rows != has_option and is_project_view(schema, name):
                view = TableAccess(database, schema, name, self._audit_schema, self._log)
                view._read_as_the_reader(reads_guarded_rows)

    def _read_as_the_reader(self, is_needed: bool) -> None:
        """Give this view the option `security_invoker`, or take it away if it was set here."""
        database, option = self._database, _Right(_INVOKER, "")
        if is_needed:
            database.create_missing(self._audit_schema, {GRANTS: _COLUMNS})
            change = f"SET ({_INVOKER} = true); {self._listing(option)}"
        elif database.relation_kind(self._audit_schema, GRANTS) and option in self._listed():
            change = f"RESET ({_INVOKER}); {self._unlisting(option)}"
        else:
            return
        statements = f"ALTER VIEW {self._name} {change}"
        database.patiently(lambda: database.execute(statements), self._name, self._log)

    def _listed(self) -> set[_Right]:
        query = f"SELECT privilege, grantee FROM {self._list} WHERE {self._is_this_table}"
        return {_Right(*row) for row in self._database.query(query)}

    def _apply_policies(self, rls: Sequence[RowPolicy], listed: set[_Right]) -> None:
        database, table = self._database, f"{literal(self._name)}::regclass"
        wanted = {}
        for policy in (each for each in rls if each.grantees):
            roles = ", ".join(_Right("", self._role(name)).role for name in policy.grantees)
            definition = f"TO {roles} USING (\n{policy.predicate}\n)"
            # An edited policy has another name, so names alone tell what is up to date.
            digest = hashlib.sha256(definition.encode()).hexdigest()[:8]
            wanted[stored_name(f"{POLICY_PREFIX}{digest} {policy.name}")] = definition
        ((is_on, names),) = database.query(
            "SELECT relrowsecurity, ARRAY(SELECT polname::text FROM pg_policy "
            f"WHERE polrelid = pg_class.oid) FROM pg_class WHERE oid = {table}"
        )
        ours = {name for name in names if name.startswith(POLICY_PREFIX)}
        changes = [f"DROP POLICY {identifier(n)} ON {self._name}" for n in ours - wanted.keys()]
        changes += [
            f"CREATE POLICY {identifier(name)} ON {self._name} {definition}"
            for name, definition in wanted.items()
            if name not in ours
        ]
        switch = _Right(_ROW_SECURITY, "")
        if rls and not is_on:
            changes += [f"ALTER TABLE {self._name} ENABLE {_ROW_SECURITY}", self._listing(switch)]
        elif not rls and switch in listed:
            changes.append(self._unlisting(switch))
            if ours == set(names):
                changes.append(f"ALTER TABLE {self._name} DISABLE {_ROW_SECURITY}")
        if changes:
            database.patiently(lambda: database.execute(";".join(changes)), self._name, self._log)

    def _apply_grants(self, acl: Sequence[Grant], listed: set[_Right]) -> None:
        database = self._database
        wanted = {
            _Right(privilege, role)
            for grant in acl
            for role in map(self._role, grant.grantees)
            for privilege in grant.privileges
        }
        held = {
            _Right(*row)
            for row in database.query(
                f"SELECT privilege_type, coalesce(rolname, '{_PUBLIC}') FROM pg_class "
                "CROSS JOIN aclexplode(coalesce(relacl, acldefault('r', relowner))) "
                "LEFT JOIN pg_roles ON pg_roles.oid = grantee "
                f"WHERE pg_class.oid = {literal(self._name)}::regclass"
            )
        }
        changes = []
        for right in sorted(listed - wanted):
            if right.privilege not in (_USAGE, _ROW_SECURITY, _INVOKER):
                changes.append(self._unlisting(right))
                if right in held:
                    changes.append(f"REVOKE {right.privilege} ON {self._name} FROM {right.role}")
        for right in sorted(wanted - held):
            changes += [f"GRANT {right.privilege} ON {self._name} TO {right.role}"]
            changes += [self._listing(right)]
        if changes:
            # A user who does not own the table is only warned that GRANT and REVOKE did nothing.
            self._require_ownership()
            database.execute(";".join(changes))
        grantees = {right.grantee for right in wanted}
        for grantee in sorted(grantees):
            self._let_into_schema(_Right(_USAGE, grantee))
        for grantee in sorted({right.grantee for right in listed} - grantees - {""}):
            self._put_out_of_schema(_Right(_USAGE, grantee))

    def _let_into_schema(self, usage: _Right) -> None:
        """Grant the use of the schema, without which no grant on the table has any effect."""
        database, who, schema = self._database, literal(usage.grantee), identifier(self._schema)
        may_use = f"SELECT has_schema_privilege({who}, {literal(self._schema)}, '{_USAGE}')"
        if database.query(may_use)[0][0]:
            return
        database.lock_name(schema)
        if database.query(may_use)[0][0]:
            return
        dormant = database.query(
            f"SELECT relname FROM pg_class WHERE relnamespace = {literal(schema)}::regnamespace "
            f"AND relname <> {literal(self._table)} AND relkind IN ('r', 'p', 'v', 'm', 'f') "
            f"AND has_any_column_privilege({who}, oid, 'SELECT') AND relname NOT IN (SELECT "
            f"table_name FROM {self._list} WHERE {self._is_this_schema} AND grantee = {who})"
        )
        granting = f"GRANT {_USAGE} ON SCHEMA {schema} TO {usage.role}"
        if not dormant:
            database.execute(f"{granting}; {self._listing(usage, of_schema=True)}")
        if not database.query(may_use)[0][0]:
            why = f"that would also open {dormant[0][0]}" if dormant else "it is not ours to open"
            raise RunError(
                f"The acl of {self._label} names {usage.grantee}, who may not use its schema, and "
                f"{why}. If that is intended, have the schema's owner run: {granting}",
                retryable=False,
            )

    def _put_out_of_schema(self, usage: _Right) -> None:
        """Take back the use of the schema, if it was granted here and no other table needs it."""
        database, schema = self._database, identifier(self._schema)
        database.lock_name(schema)
        tables = database.query(
            f"SELECT DISTINCT table_name FROM {self._list} "
            f"WHERE {self._is_this_schema} AND grantee = {literal(usage.grantee)}"
        )
        if tables == [("",)]:
            database.execute(self._unlisting(usage, of_schema=True))
            if self._find_role(usage.grantee):
                database.execute(f"REVOKE {_USAGE} ON SCHEMA {schema} FROM {usage.role}")

    def _require_ownership(self) -> None:
        ((owner, is_ours),) = self._database.query(
            "SELECT relowner::regrole::text, pg_has_role(relowner, 'USAGE') FROM pg_class "
            f"WHERE oid = {literal(self._name)}::regclass"
        )
        if not is_ours:
            raise RunError(
                f"The acl of {self._label} cannot be applied, because {owner} owns the table. "
                "Connect as a member of that role, or remove the acl.",
                retryable=False,
            )

    def _role(self, name: str) -> str:
        role = self._find_role(name)
        if role is None:
            raise RunError(
                f"The acl or rls of {self._label} names {name}, and the database has no such "
                f"role. Correct the name, or run: CREATE ROLE {identifier(name)}",
                retryable=False,
            )
        return role

    def _find_role(self, name: str) -> str | None:
        """Return the role of exactly that name, or else the one that it means without quotes."""
        if name.lower() == _PUBLIC:
            return _PUBLIC
        found = self._database.query(
            "SELECT rolname FROM pg_roles "
            f"WHERE rolname IN ({literal(name)}, {literal(stored_name(name))}) "
            f"ORDER BY rolname <> {literal(name)}"
        )
        return str(found[0][0]) if found else None

    @property
    def _is_this_schema(self) -> str:
        return f"schema_name = {literal(self._schema)}"

    @property
    def _is_this_table(self) -> str:
        return f"{self._is_this_schema} AND table_name = {literal(self._table)}"

    def _listing(self, right: _Right, *, of_schema: bool = False) -> str:
        return (
            f"INSERT INTO {self._list} VALUES {self._row(right, of_schema)} ON CONFLICT DO NOTHING"
        )

    def _unlisting(self, right: _Right, *, of_schema: bool = False) -> str:
        columns = "(schema_name, table_name, privilege, grantee)"
        return f"DELETE FROM {self._list} WHERE {columns} = {self._row(right, of_schema)}"

    def _row(self, right: _Right, of_schema: bool) -> str:
        values = (self._schema, "" if of_schema else self._table, *right)
        return f"({', '.join(map(literal, values))})"
