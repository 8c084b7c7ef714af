"""Queries that write the statements for each kind of Postgres object but tables.

Each gives an object's oid, its name, its statements, the table that it is on, and the step's kind
where that is not the catalog's word for it. They run with an empty search path, so that every name
is qualified. `to_jsonb` reads the columns that older servers lack.
"""

from __future__ import annotations

from typing import NamedTuple

from setu_migrate.schema.model import Phase


class Query(NamedTuple):
    catalog: str
    name_column: str | None
    phase: Phase
    sql: str


def sequence_options(oid: str) -> str:
    return f"""(
    SELECT format('INCREMENT BY %s MINVALUE %s MAXVALUE %s START WITH %s CACHE %s%s', seqincrement,
        seqmin, seqmax, seqstart, seqcache, CASE WHEN seqcycle THEN ' CYCLE' END)
    FROM pg_sequence WHERE seqrelid = {oid})"""


def collate(collation: str, type: str) -> str:
    return f"""(
    SELECT ' COLLATE ' || {collation}::regcollation FROM pg_type own
    WHERE own.oid = {type} AND own.typcollation <> {collation})"""


def options(array: str) -> str:
    return f"""(
    SELECT string_agg(option_name || '=' || quote_literal(option_value), ', ')
    FROM pg_options_to_table({array}))"""


_SCHEMAS = """
SELECT oid, nspname, ARRAY[format('CREATE SCHEMA %I', nspname)], 0, NULL FROM pg_namespace
WHERE nspname !~ '^(pg_|information_schema$)'
"""
_EXTENSIONS = """
SELECT oid, extname, ARRAY[
    format('CREATE EXTENSION %I WITH SCHEMA %s', extname, extnamespace::regnamespace)], 0, NULL
FROM pg_extension WHERE oid >= 16384
"""
_COLLATIONS = """
SELECT oid, collname, ARRAY[format('CREATE COLLATION %s (%s)', oid::regcollation, concat_ws(', ',
    'provider = ' || CASE collprovider WHEN 'i' THEN 'icu' WHEN 'b' THEN 'builtin' ELSE 'libc' END,
    CASE WHEN collprovider = 'c' THEN format('lc_collate = %L, lc_ctype = %L', collcollate,
        collctype) ELSE format('locale = %L',
        coalesce(j ->> 'colllocale', j ->> 'colliculocale', collcollate::text)) END,
    'rules = ' || quote_literal(j ->> 'collicurules'),
    CASE WHEN NOT collisdeterministic THEN 'deterministic = false' END))], 0, NULL
FROM pg_collation c, to_jsonb(c) j WHERE oid >= 16384
"""
_TYPES = f"""
SELECT t.oid, typname, ARRAY[CASE typtype
    WHEN 'e' THEN format('CREATE TYPE %s AS ENUM (%s)', t.oid::regtype, (
        SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder) FROM pg_enum
        WHERE enumtypid = t.oid))
    WHEN 'd' THEN concat('CREATE DOMAIN ', t.oid::regtype, ' AS ',
        format_type(typbasetype, typtypmod), {collate("t.typcollation", "t.typbasetype")},
        ' DEFAULT ' || pg_get_expr(typdefaultbin, 0), CASE WHEN typnotnull THEN ' NOT NULL' END, (
        SELECT string_agg(format(' CONSTRAINT %I %s', conname, pg_get_constraintdef(k.oid)), ''
            ORDER BY conname)
        FROM pg_constraint k WHERE contypid = t.oid AND contype = 'c' AND convalidated))
    WHEN 'c' THEN format('CREATE TYPE %s AS (%s)', t.oid::regtype, (
        SELECT string_agg(concat(quote_ident(attname), ' ', format_type(atttypid, atttypmod),
            {collate("attcollation", "atttypid")}), ', ' ORDER BY attnum)
        FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped))
    ELSE (
        SELECT format('CREATE TYPE %s AS RANGE (%s)', t.oid::regtype, concat_ws(', ',
            'subtype = ' || format_type(rngsubtype, NULL),
            (SELECT format('subtype_opclass = %s.%I', opcnamespace::regnamespace, opcname)
                FROM pg_opclass o WHERE o.oid = rngsubopc AND NOT opcdefault),
            'collation = ' || nullif(nullif(rngcollation, 0), 100)::regcollation,
            'subtype_diff = ' || nullif(rngsubdiff::oid, 0)::regproc,
            'multirange_type_name = ' || (to_jsonb(r) ->> 'rngmultitypid')::oid::regtype))
        FROM pg_range r WHERE rngtypid = t.oid)
    END], 0, CASE typtype WHEN 'e' THEN 'enum' WHEN 'd' THEN 'domain' END
FROM pg_type t LEFT JOIN pg_class c ON c.oid = typrelid
WHERE t.oid >= 16384 AND (typtype IN ('e', 'd', 'r') OR relkind = 'c')
"""
_SEQUENCES = f"""
SELECT c.oid, relname, ARRAY[format('CREATE %sSEQUENCE %s AS %s %s',
    CASE relpersistence WHEN 'u' THEN 'UNLOGGED ' END, c.oid::regclass, seqtypid::regtype,
    {sequence_options("c.oid")})], 0, NULL
FROM pg_class c JOIN pg_sequence ON seqrelid = c.oid
"""
# A routine that was closed to the public must not be open in the copy.
_REVOKE = """CASE WHEN proacl IS NOT NULL AND 0 NOT IN (SELECT grantee FROM aclexplode(proacl))
    THEN format('REVOKE ALL ON ROUTINE %s FROM PUBLIC', p.oid::regprocedure) END"""
_ROUTINES = f"""
SELECT oid, proname, ARRAY[rtrim(pg_get_functiondef(oid), E'\\n'), {_REVOKE}], 0, NULL
FROM pg_proc p WHERE oid >= 16384 AND prokind <> 'a' AND NOT EXISTS (
    SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e')
"""
_AGGREGATES = f"""
SELECT p.oid, proname, ARRAY[format('CREATE AGGREGATE %s.%I (%s) (%s)',
    pronamespace::regnamespace, proname,
    coalesce(nullif(pg_get_function_arguments(p.oid), ''), '*'), concat_ws(', ',
    'sfunc = ' || aggtransfn, 'stype = ' || aggtranstype::regtype,
    'sspace = ' || nullif(aggtransspace, 0), 'initcond = ' || quote_literal(agginitval),
    'finalfunc = ' || nullif(aggfinalfn::oid, 0)::regproc,
    CASE WHEN aggfinalextra THEN 'finalfunc_extra' END,
    'finalfunc_modify = ' || CASE aggfinalmodify
        WHEN 'r' THEN 'read_only' WHEN 's' THEN 'shareable' ELSE 'read_write' END,
    'combinefunc = ' || nullif(aggcombinefn::oid, 0)::regproc,
    'serialfunc = ' || nullif(aggserialfn::oid, 0)::regproc,
    'deserialfunc = ' || nullif(aggdeserialfn::oid, 0)::regproc,
    'msfunc = ' || nullif(aggmtransfn::oid, 0)::regproc,
    'minvfunc = ' || nullif(aggminvtransfn::oid, 0)::regproc,
    'mstype = ' || nullif(aggmtranstype, 0)::regtype, 'minitcond = ' || quote_literal(aggminitval),
    'mfinalfunc = ' || nullif(aggmfinalfn::oid, 0)::regproc,
    CASE WHEN aggmfinalextra THEN 'mfinalfunc_extra' END,
    'sortop = OPERATOR(' || nullif(aggsortop, 0)::regoper || ')',
    CASE aggkind WHEN 'h' THEN 'hypothetical' END,
    CASE proparallel WHEN 's' THEN 'parallel = safe' WHEN 'r' THEN 'parallel = restricted' END)),
    {_REVOKE}], 0, NULL
FROM pg_proc p JOIN pg_aggregate ON aggfnoid = p.oid WHERE p.oid >= 16384
"""
_OPERATORS = """
SELECT oid, oprname, ARRAY[format('CREATE OPERATOR %s.%s (%s)', oprnamespace::regnamespace, oprname,
    concat_ws(', ', 'function = ' || oprcode, 'leftarg = ' || nullif(oprleft, 0)::regtype,
    'rightarg = ' || nullif(oprright, 0)::regtype,
    'commutator = OPERATOR(' || nullif(oprcom, 0)::regoper || ')',
    'negator = OPERATOR(' || nullif(oprnegate, 0)::regoper || ')',
    'restrict = ' || nullif(oprrest::oid, 0)::regproc,
    'join = ' || nullif(oprjoin::oid, 0)::regproc,
    CASE WHEN oprcanhash THEN 'hashes' END, CASE WHEN oprcanmerge THEN 'merges' END))], 0, NULL
FROM pg_operator WHERE oid >= 16384 AND oprcode::oid <> 0
"""
_CASTS = """
SELECT oid, '', ARRAY[format('CREATE CAST (%s AS %s) %s%s', castsource::regtype,
    casttarget::regtype, CASE castmethod WHEN 'f' THEN 'WITH FUNCTION ' || castfunc::regprocedure
        WHEN 'i' THEN 'WITH INOUT' ELSE 'WITHOUT FUNCTION' END,
    CASE castcontext WHEN 'a' THEN ' AS ASSIGNMENT' WHEN 'i' THEN ' AS IMPLICIT' END)], 0, NULL
FROM pg_cast WHERE oid >= 16384
"""
_DICTIONARIES = """
SELECT d.oid, dictname, ARRAY[format('CREATE TEXT SEARCH DICTIONARY %s (template = %s.%I%s)',
    d.oid::regdictionary, tmplnamespace::regnamespace, tmplname, ', ' || dictinitoption)], 0, NULL
FROM pg_ts_dict d JOIN pg_ts_template t ON t.oid = dicttemplate WHERE d.oid >= 16384
"""
_SEARCH_CONFIGURATIONS = """
SELECT c.oid, cfgname, format('CREATE TEXT SEARCH CONFIGURATION %s (parser = %s.%I)',
    c.oid::regconfig, prsnamespace::regnamespace, prsname) || ARRAY(
    SELECT format('ALTER TEXT SEARCH CONFIGURATION %s ADD MAPPING FOR %I WITH %s', c.oid::regconfig,
        alias, string_agg(mapdict::regdictionary::text, ', ' ORDER BY mapseqno))
    FROM pg_ts_config_map JOIN ts_token_type(cfgparser) ON tokid = maptokentype
    WHERE mapcfg = c.oid GROUP BY alias ORDER BY alias), 0, NULL
FROM pg_ts_config c JOIN pg_ts_parser p ON p.oid = cfgparser WHERE c.oid >= 16384
"""
_VIEWS = f"""
SELECT oid, relname, concat('CREATE ', CASE relkind WHEN 'm' THEN 'MATERIALIZED ' END, 'VIEW ',
    oid::regclass, ' WITH (' || {options("reloptions")} || ')', E' AS\\n',
    rtrim(pg_get_viewdef(oid), ';'), CASE relkind WHEN 'm' THEN E'\\nWITH NO DATA' END) || ARRAY(
    SELECT format('ALTER VIEW %s ALTER %I SET DEFAULT %s', adrelid::regclass, attname,
        pg_get_expr(adbin, adrelid))
    FROM pg_attrdef JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum
    WHERE adrelid = c.oid ORDER BY adnum), oid, NULL
FROM pg_class c WHERE oid >= 16384 AND relkind IN ('v', 'm')
"""
# The index of a partitioned table is made after those of its partitions, and takes them over.
_INDEX_SETTINGS = """ARRAY(
    SELECT format('ALTER INDEX %s ATTACH PARTITION %s', indexrelid::regclass, inhrelid::regclass)
    FROM pg_inherits WHERE inhparent = indexrelid ORDER BY 1) || ARRAY[
    CASE WHEN indisclustered THEN
        format('ALTER TABLE %s CLUSTER ON %I', indrelid::regclass, i.relname) END,
    CASE WHEN indisreplident THEN
        format('ALTER TABLE %s REPLICA IDENTITY USING INDEX %I', indrelid::regclass, i.relname) END]
"""
_INDEXES = f"""
SELECT i.oid, relname, pg_get_indexdef(i.oid) || ({_INDEX_SETTINGS}), indrelid,
    CASE WHEN indisunique THEN 'unique key' END
FROM pg_index JOIN pg_class i ON i.oid = indexrelid
WHERE i.oid >= 16384 AND (indisvalid OR relkind = 'I')
"""
_KEYS = f"""
SELECT k.oid, conname, ARRAY[format('ALTER TABLE ONLY %s ADD CONSTRAINT %I %s', conrelid::regclass,
    conname, pg_get_constraintdef(k.oid)), CASE WHEN contype <> 'x' AND relkind = 'i' THEN
    'ALTER INDEX ' || i.oid::regclass || ' SET (' || {options("reloptions")} || ')' END]
    || ({_INDEX_SETTINGS}), conrelid,
    CASE contype WHEN 'p' THEN 'primary key' WHEN 'u' THEN 'unique key' ELSE 'exclusion' END
FROM pg_constraint k JOIN pg_index ON indexrelid = conindid JOIN pg_class i ON i.oid = conindid
WHERE k.oid >= 16384 AND contype IN ('p', 'u', 'x')
"""
_CONSTRAINTS = """
SELECT oid, conname, ARRAY[format('ALTER %s ADD CONSTRAINT %I %s',
    CASE contypid WHEN 0 THEN 'TABLE ' || conrelid::regclass ELSE 'DOMAIN ' || contypid::regtype
    END, conname, pg_get_constraintdef(oid))], conrelid,
    CASE contype WHEN 'f' THEN 'foreign key' ELSE 'check' END
FROM pg_constraint WHERE oid >= 16384 AND conislocal AND conparentid = 0
    AND (contype IN ('c', 'f') AND contypid = 0 OR NOT convalidated)
"""
_STATISTICS = """
SELECT oid, stxname, ARRAY[pg_get_statisticsobjdef(oid)], stxrelid, 'statistics'
FROM pg_statistic_ext
"""
_STATE = """CASE {} WHEN 'D' THEN 'DISABLE' WHEN 'R' THEN 'ENABLE REPLICA'
    WHEN 'A' THEN 'ENABLE ALWAYS' END"""
_TRIGGERS = f"""
SELECT oid, tgname, ARRAY[pg_get_triggerdef(oid), 'ALTER TABLE ' || tgrelid::regclass || ' '
    || {_STATE.format("tgenabled")} || ' TRIGGER ' || quote_ident(tgname)], tgrelid, NULL
FROM pg_trigger WHERE NOT tgisinternal AND tgparentid = 0
"""
_RULES = f"""
SELECT oid, rulename, ARRAY[rtrim(pg_get_ruledef(oid), ';'), 'ALTER TABLE ' || ev_class::regclass
    || ' ' || {_STATE.format("ev_enabled")} || ' RULE ' || quote_ident(rulename)], ev_class, NULL
FROM pg_rewrite WHERE oid >= 16384 AND rulename <> '_RETURN'
"""
_POLICIES = """
SELECT oid, polname, ARRAY[concat('CREATE POLICY ', quote_ident(polname), ' ON ',
    polrelid::regclass, CASE WHEN NOT polpermissive THEN ' AS RESTRICTIVE' END, ' FOR ',
    CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE'
        WHEN 'd' THEN 'DELETE' ELSE 'ALL' END, ' TO ', (
    SELECT string_agg(CASE role WHEN 0 THEN 'PUBLIC' ELSE role::regrole::text END, ', ')
    FROM unnest(polroles) role), ' USING (' || pg_get_expr(polqual, polrelid) || ')',
    ' WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')')], polrelid, NULL
FROM pg_policy
"""
# The routine may need the table, so such a default cannot be part of CREATE TABLE.
_DEFAULTS = """
SELECT d.oid, attname, ARRAY[format('ALTER TABLE ONLY %s ALTER %I SET DEFAULT %s',
    adrelid::regclass, attname, pg_get_expr(adbin, adrelid))], adrelid, 'default'
FROM pg_attrdef d JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum
JOIN pg_class c ON c.oid = adrelid
WHERE attgenerated = '' AND relkind IN ('r', 'p') AND EXISTS (
    SELECT FROM pg_depend WHERE classid = 'pg_attrdef'::regclass AND objid = d.oid
    AND refclassid = 'pg_proc'::regclass AND refobjid >= 16384)
"""

QUERIES = (
    Query("pg_namespace", "nspname", "before", _SCHEMAS),
    Query("pg_extension", "extname", "before", _EXTENSIONS),
    Query("pg_collation", "collname", "before", _COLLATIONS),
    Query("pg_ts_dict", "dictname", "before", _DICTIONARIES),
    Query("pg_ts_config", "cfgname", "before", _SEARCH_CONFIGURATIONS),
    Query("pg_type", "typname", "before", _TYPES),
    Query("pg_class", "relname", "before", _SEQUENCES),
    Query("pg_proc", "proname", "before", _ROUTINES),
    Query("pg_proc", "proname", "before", _AGGREGATES),
    Query("pg_operator", "oprname", "before", _OPERATORS),
    Query("pg_cast", None, "before", _CASTS),
    Query("pg_attrdef", None, "before", _DEFAULTS),
    Query("pg_constraint", "conname", "after", _KEYS),
    Query("pg_class", "relname", "after", _INDEXES),
    Query("pg_constraint", "conname", "after", _CONSTRAINTS),
    Query("pg_statistic_ext", "stxname", "after", _STATISTICS),
    Query("pg_class", "relname", "after", _VIEWS),
    Query("pg_trigger", "tgname", "last", _TRIGGERS),
    Query("pg_rewrite", "rulename", "last", _RULES),
    Query("pg_policy", "polname", "last", _POLICIES),
)
