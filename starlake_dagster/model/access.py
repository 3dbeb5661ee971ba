"""Who may read a table: the keys `acl`, `rls` and `accessPolicy`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from starlake_dagster.errors import Problem, warning
from starlake_dagster.model.base import Section, Texts

if TYPE_CHECKING:
    from starlake_dagster.model.writing import Attribute

_PRIVILEGES = ("SELECT", "INSERT", "UPDATE", "DELETE", "TRUNCATE", "REFERENCES", "TRIGGER")
_ROLES = {
    **dict.fromkeys(("VIEWER", "READER"), _PRIVILEGES[:1]),
    **dict.fromkeys(("EDITOR", "WRITER"), _PRIVILEGES[:4]),
    **dict.fromkeys(("OWNER", "ALL", "ALL PRIVILEGES"), _PRIVILEGES),
    **{name: (name,) for name in _PRIVILEGES},
}
_GRANTEE_KINDS = ("user", "group", "role", "sa", "serviceaccount")


class _Granted(Section):
    grants: Texts = ()

    @property
    def grantees(self) -> list[str]:
        """The names in `grants`, without a kind such as `user:` in front."""
        names = []
        for written in (part.strip() for grant in self.grants for part in grant.split(",")):
            kind, colon, name = written.partition(":")
            names.append(name.strip() if colon and kind.lower() in _GRANTEE_KINDS else written)
        return [name for name in dict.fromkeys(names) if name]


class Grant(_Granted):
    """An entry of `acl`: a role on the table, and the users and groups that have it."""

    unused_keys = frozenset({"name"})

    role: str

    @property
    def privileges(self) -> tuple[str, ...]:
        """The SQL privileges that the role stands for. There are none if it is not known."""
        role = self.role.upper().removeprefix("ROLES/BIGQUERY.DATA")
        meanings = [_ROLES.get(" ".join(part.split()), ()) for part in role.split(",")]
        return tuple(dict.fromkeys(sum(meanings, ()))) if all(meanings) else ()


class RowPolicy(_Granted):
    """An entry of `rls`: the rows that some users and groups may see."""

    unused_keys = frozenset({"description"})

    name: str
    predicate: str = "TRUE"


def access_problems(
    file: str,
    acl: Sequence[Grant],
    rls: Sequence[RowPolicy],
    attributes: Sequence["Attribute"],
    *,
    engine: str,
    is_built_in: bool,
    is_view: bool = False,
) -> Iterator[Problem]:
    """Yield an error for each restriction that would not be in force on the written table.

    Args:
        file: The file that declares the table.
        acl: Its grants.
        rls: Its row policies.
        attributes: Its columns, which may have an `accessPolicy`.
        engine: The kind of database that is written.
        is_built_in: Whether the built-in engine writes it, and not the Starlake CLI.
        is_view: Whether the step makes a view.
    """
    # Files have no users to tell apart, and the Starlake CLI applies all three keys on BigQuery.
    if engine in ("", "duckdb", "spark", "bigquery"):
        return
    for column in columns_with_access_policy(attributes):
        cause = f"{column} has an accessPolicy, which nothing applies on {engine}"
        yield Problem(file, cause, "Protect the column in the database, and remove that key.")
    if rls and not is_built_in:
        cause = f"this runner does not apply rls on {engine}, so every row would be shown"
        native = "Use the native runner, or create" if engine == "postgres" else "Create"
        yield Problem(file, cause, f"{native} the policies in the database and remove that key.")
    elif rls and is_view:
        cause = "it has rls, and PostgreSQL has no row policies on a view"
        yield Problem(file, cause, "Make it a table, by removing sink.materializedView.")
    if acl and not is_built_in and engine == "postgres":
        cause = "the Starlake CLI grants nothing for acl on postgres"
        yield warning(file, cause, "Use the native runner, or GRANT in postsql.")
    for grant in acl if is_built_in else ():
        if not grant.privileges:
            fix = "Use viewer, editor, owner, or privileges such as `SELECT, INSERT`."
            yield Problem(file, f'the acl role "{grant.role}" is not known', fix)
    if is_built_in and len({policy.name for policy in rls}) < len(rls):
        yield Problem(file, "two entries of rls have the same name", "Rename one of them.")


def columns_with_access_policy(attributes: Sequence["Attribute"]) -> Iterator[str]:
    """Yield the name of each stored column or field that has an `accessPolicy`."""
    for attribute in attributes:
        if (attribute.model_extra or {}).get("accessPolicy") and not attribute.ignore:
            yield attribute.final_name
        yield from columns_with_access_policy(attribute.attributes)
