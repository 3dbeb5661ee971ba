"""Lists what is attached to a table or a view in PostgreSQL, with the SQL that brings each back."""

from typing import Literal, NamedTuple

from starlake_dagster.sql.quoting import literal
from starlake_dagster.warehouse.interface import WarehouseReader

# The policies that `rls` declares have names that begin with this.
POLICY_PREFIX = "dagster_starlake "


class Attachment(NamedTuple):
    """Something that is lost when a relation, or one of `columns`, is dropped."""

    # A "guard" limits who sees or changes rows, or passes changes on, so it must never go missing.
    # "structure" is an index, a constraint or a default, which means nothing on a view.
    kind: Literal["owner", "grant", "guard", "structure", "comment"]
    description: str
    columns: list[str]
    # None where it goes by itself, and does not stand in the way of any change.
    removal: str | None
    # None where it cannot be made again.
    creation: str | None


def attachments(database: WarehouseReader, relation: str) -> list[Attachment]:
    """Return what is attached to a relation, in an order in which it can all be made again.

    Views that read the relation are left out, and so are the policies that `rls` declares.

    Args:
        database: The connection.
        relation: The quoted name of a table or a view that exists.
    """
    query = _ATTACHMENTS.format(relation=literal(relation), ours=literal(POLICY_PREFIX))
    return [Attachment(*row[1:]) for row in database.query(query)]


_ATTACHMENTS = """
WITH this AS (
    SELECT pg_class.*, {relation} AS name,
        CASE relkind WHEN 'v' THEN 'VIEW' WHEN 'm' THEN 'MATERIALIZED VIEW' ELSE 'TABLE' END AS noun
    FROM pg_class WHERE oid = {relation}::regclass
), col AS (
    SELECT pg_attribute.*, ARRAY[attname::text] AS alone, this.name, this.relkind, this.relowner
    FROM pg_attribute JOIN this ON attrelid = this.oid WHERE attnum > 0 AND NOT attisdropped
), dependent AS (
    SELECT classid, objid, array_remove(array_agg(DISTINCT attname::text), NULL) AS columns
    FROM pg_depend JOIN this ON refclassid = 'pg_class'::regclass AND refobjid = this.oid
    LEFT JOIN col ON attnum = refobjsubid
    WHERE NOT (classid = 'pg_type'::regclass AND deptype = 'i')
        AND NOT (classid = 'pg_class'::regclass AND objid IN (this.oid, this.reltoastrelid))
    GROUP BY classid, objid
), privilege AS (
    SELECT '{{}}'::text[] AS columns, '' AS listed, relowner, (aclexplode(relacl)).* FROM this
    UNION ALL SELECT alone, format(' (%I)', attname), relowner, (aclexplode(attacl)).* FROM col
), object AS (
    SELECT dependent.*, this.name,
        CASE WHEN con.oid IS NOT NULL OR i.indexrelid IS NOT NULL OR def.oid IS NOT NULL
            OR stat.oid IS NOT NULL THEN 'structure' ELSE 'guard' END AS kind,
        CASE WHEN con.conrelid = this.oid AND con.contype <> 't'
                THEN format('CONSTRAINT %I ON %s', conname, name)
            WHEN i.indexrelid IS NOT NULL THEN format('INDEX %s', objid::regclass)
            WHEN pol.polrelid = this.oid THEN format('POLICY %I ON %s', polname, name)
            WHEN tg.tgrelid = this.oid THEN format('TRIGGER %I ON %s', tgname, name)
        END AS called,
        pol.polrelid = this.oid OR tg.tgrelid = this.oid AS is_in_the_way,
        CASE WHEN con.conrelid = this.oid AND con.contype <> 't' THEN
                format('ALTER TABLE %s ADD CONSTRAINT %I %s', name, conname,
                    pg_get_constraintdef(objid))
            WHEN i.indexrelid IS NOT NULL THEN pg_get_indexdef(objid)
            WHEN def.oid IS NOT NULL THEN (
                SELECT format('ALTER TABLE %s ALTER %I SET DEFAULT %s', this.name, attname,
                    pg_get_expr(adbin, adrelid))
                FROM col WHERE attnum = adnum AND attgenerated = '')
            WHEN stat.oid IS NOT NULL THEN pg_get_statisticsobjdef(objid)
            WHEN pol.polrelid = this.oid THEN
                format('CREATE POLICY %I ON %s AS %s FOR %s TO %s', polname, name,
                    CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,
                    CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT'
                        WHEN 'w' THEN 'UPDATE' WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
                    (SELECT string_agg(
                        CASE member WHEN 0 THEN 'PUBLIC' ELSE member::regrole::text END, ', ')
                     FROM unnest(polroles) AS member))
                || coalesce(' USING (' || pg_get_expr(polqual, polrelid) || ')', '')
                || coalesce(' WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')', '')
            WHEN tg.tgrelid = this.oid THEN
                pg_get_triggerdef(objid) || CASE tgenabled WHEN 'O' THEN '' ELSE
                    format('; ALTER TABLE %s %s TRIGGER %I', name, CASE tgenabled
                        WHEN 'D' THEN 'DISABLE' WHEN 'R' THEN 'ENABLE REPLICA'
                        ELSE 'ENABLE ALWAYS' END, tgname) END
            -- The last two members are a row filter and a column list, from version 15.
            WHEN pub.oid IS NOT NULL AND to_jsonb(pub) ->> 'prqual' IS NULL
                AND to_jsonb(pub) ->> 'prattrs' IS NULL THEN (
                SELECT format('ALTER PUBLICATION %I ADD TABLE %s', pubname, name)
                FROM pg_publication WHERE oid = prpubid)
        END || coalesce((
            SELECT CASE WHEN indisreplident THEN format(
                    '; ALTER TABLE %s REPLICA IDENTITY USING INDEX %I', name, relname) ELSE '' END
                || CASE WHEN indisclustered THEN format(
                    '; ALTER TABLE %s CLUSTER ON %I', name, relname) ELSE '' END
            FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid
            WHERE indexrelid = CASE WHEN con.contype IN ('p', 'u') THEN con.conindid
                ELSE i.indexrelid END), '') AS creation,
        con.contype = 'f' AS comes_after_keys
    FROM dependent CROSS JOIN this
    LEFT JOIN pg_constraint AS con ON classid = 'pg_constraint'::regclass AND con.oid = objid
    LEFT JOIN pg_index AS i ON classid = 'pg_class'::regclass AND i.indexrelid = objid
    LEFT JOIN pg_attrdef AS def ON classid = 'pg_attrdef'::regclass AND def.oid = objid
    LEFT JOIN pg_statistic_ext AS stat
        ON classid = 'pg_statistic_ext'::regclass AND stat.oid = objid
    LEFT JOIN pg_policy AS pol ON classid = 'pg_policy'::regclass AND pol.oid = objid
    LEFT JOIN pg_trigger AS tg ON classid = 'pg_trigger'::regclass AND tg.oid = objid
    LEFT JOIN pg_publication_rel AS pub
        ON classid = 'pg_publication_rel'::regclass AND pub.oid = objid
    LEFT JOIN pg_rewrite AS rule ON classid = 'pg_rewrite'::regclass AND rule.oid = objid
    WHERE rulename IS DISTINCT FROM '_RETURN' AND tgisinternal IS NOT TRUE
        AND (polrelid = this.oid AND starts_with(polname, {ours})) IS NOT TRUE
)
SELECT 1, 'owner', 'the owner ' || relowner::regrole, '{{}}'::text[], NULL,
    format('ALTER TABLE %s OWNER TO %s', name, relowner::regrole) FROM this
UNION ALL
SELECT 2, 'structure', 'NOT NULL on ' || attname, alone, NULL,
    format('ALTER TABLE %s ALTER %I SET NOT NULL', name, attname) FROM col WHERE attnotnull
UNION ALL
SELECT 2, 'structure', 'the statistics target of ' || attname, alone, NULL,
    format('ALTER TABLE %s ALTER %I SET STATISTICS %s', name, attname, attstattarget)
FROM col WHERE attstattarget >= 0
UNION ALL
SELECT 2, 'structure', 'the collation or the storage of ' || attname, alone, NULL, NULL
FROM col JOIN pg_type ON pg_type.oid = atttypid WHERE relkind = 'r'
    AND (attcollation <> typcollation OR attstorage <> typstorage OR attoptions IS NOT NULL)
UNION ALL
SELECT CASE WHEN comes_after_keys THEN 4 ELSE 3 END, kind,
    -- A view is described as such, so the description of what is on it would change with its kind.
    coalesce(lower(split_part(called, ' ', 1)) || substr(called, strpos(called, ' ')),
        pg_describe_object(classid, objid, 0)),
    columns, CASE WHEN is_in_the_way THEN 'DROP ' || called END,
    creation || coalesce('; COMMENT ON ' || called || ' IS ' || (
        SELECT quote_literal(description) FROM pg_description
        WHERE classoid = classid AND objoid = objid), '')
FROM object
UNION ALL
SELECT 5, 'guard', setting, '{{}}', NULL, format('ALTER TABLE %s %s', name, setting)
FROM this, unnest(ARRAY[
    CASE WHEN relrowsecurity THEN 'ENABLE ROW LEVEL SECURITY' END,
    CASE WHEN relforcerowsecurity THEN 'FORCE ROW LEVEL SECURITY' END]) AS setting
WHERE setting IS NOT NULL
UNION ALL
SELECT 5, 'structure', 'the replica identity', '{{}}', NULL,
    format('ALTER TABLE %s REPLICA IDENTITY FULL', name) FROM this WHERE relreplident = 'f'
UNION ALL
SELECT 5, CASE relkind WHEN 'v' THEN 'guard' ELSE 'structure' END, 'the option ' || option, '{{}}',
    NULL, format('ALTER TABLE %s SET (%s)', name, option) FROM this, unnest(reloptions) AS option
UNION ALL
SELECT 5, 'guard', 'the place in ' || inhparent::regclass, '{{}}', NULL, NULL
FROM pg_inherits JOIN this ON inhrelid = this.oid
UNION ALL
SELECT 6, 'grant', format('%s%s for %s%s', privilege_type, listed, who, passing_on), columns,
    format('REVOKE %s%s ON %s FROM %s', privilege_type, listed, name, who),
    format('GRANT %s%s ON %s TO %s%s', privilege_type, listed, name, who, passing_on)
FROM this, privilege, LATERAL (SELECT
    CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS who,
    CASE WHEN is_grantable THEN ' WITH GRANT OPTION' ELSE '' END AS passing_on) AS words
WHERE grantee <> privilege.relowner
UNION ALL
SELECT 7, 'comment', concat('the comment on ', coalesce(attname, 'it')), coalesce(alone, '{{}}'),
    NULL, CASE objsubid WHEN 0 THEN format('COMMENT ON %s %s', noun, this.name)
        ELSE format('COMMENT ON COLUMN %s.%I', this.name, attname) END
        || ' IS ' || quote_literal(description)
FROM this JOIN pg_description ON classoid = 'pg_class'::regclass AND objoid = this.oid
LEFT JOIN col ON attnum = objsubid
UNION ALL
SELECT 7, 'guard', concat('the security label on ', coalesce(attname, 'it')),
    coalesce(alone, '{{}}'), NULL, NULL
FROM this JOIN pg_seclabel ON classoid = 'pg_class'::regclass AND objoid = this.oid
LEFT JOIN col ON attnum = objsubid
ORDER BY 1, 3"""
