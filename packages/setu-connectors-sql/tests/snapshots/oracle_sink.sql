ALTER SESSION SET TIME_ZONE = '+00:00' NLS_CALENDAR = 'GREGORIAN' NLS_NUMERIC_CHARACTERS = '.,' NLS_SORT = BINARY NLS_COMP = BINARY NLS_DATE_FORMAT = 'YYYY-MM-DD HH24:MI:SS' NLS_TIMESTAMP_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF' NLS_TIMESTAMP_TZ_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF TZH:TZM' DDL_LOCK_TIMEOUT = 60
SELECT SYS_CONTEXT('USERENV', 'DB_NAME') || '/' || SYS_CONTEXT('USERENV', 'CON_NAME') || '/' || SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA'), SYS_CONTEXT('USERENV', 'SERVER_HOST') FROM dual
BEGIN FOR t IN (SELECT object_name FROM all_objects WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND object_type = 'TABLE' AND temporary = 'Y' AND created < SYSDATE - 1 AND INSTR(object_name, '_setu_incoming_') = 1) LOOP BEGIN EXECUTE IMMEDIATE 'DROP TABLE ' || DBMS_ASSERT.ENQUOTE_NAME(t.object_name, FALSE); EXCEPTION WHEN OTHERS THEN NULL; END; END LOOP; END;
ALTER SESSION SET TIME_ZONE = '+00:00' NLS_CALENDAR = 'GREGORIAN' NLS_NUMERIC_CHARACTERS = '.,' NLS_SORT = BINARY NLS_COMP = BINARY NLS_DATE_FORMAT = 'YYYY-MM-DD HH24:MI:SS' NLS_TIMESTAMP_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF' NLS_TIMESTAMP_TZ_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF TZH:TZM' DDL_LOCK_TIMEOUT = 60
SELECT DECODE(DBMS_LOCK.REQUEST(ORA_HASH(SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') || '…', 1073741823), 6, 0), 0, 1, 4, 1, 0) FROM dual
SAVEPOINT setu_begin
CREATE TABLE "_setu_scopes" ("SCOPE" VARCHAR2(750 CHAR) NOT NULL, "VERSION" NUMBER(19,0), "TOKEN" NUMBER(19,0), "SAVED_MS" NUMBER(19,0), PRIMARY KEY ("SCOPE"))
COMMENT ON TABLE "_setu_scopes" IS 'Made by Setu (v1)'
CREATE TABLE "_setu_checkpoints" ("SCOPE" VARCHAR2(750 CHAR) NOT NULL, "ENTRY" VARCHAR2(750 CHAR) NOT NULL, "CONTENT" BLOB, PRIMARY KEY ("SCOPE", "ENTRY"))
COMMENT ON TABLE "_setu_checkpoints" IS 'Made by Setu (v1)'
COMMIT
SAVEPOINT setu_begin
UPDATE "_setu_scopes" SET token = token + 1, saved_ms = … WHERE (scope IN ('…'))
SELECT scope, token, version FROM "_setu_scopes" WHERE (scope IN ('…'))
INSERT INTO "_setu_scopes" ("SCOPE", "VERSION", "TOKEN", "SAVED_MS") VALUES (:1, :2, :3, :4)
COMMIT
SELECT 1 FROM dual
SELECT e.scope, entry, content, version FROM "_setu_checkpoints" e JOIN "_setu_scopes" s ON s.scope = e.scope WHERE (e.scope IN ('…'))
SAVEPOINT setu_begin
UPDATE "_setu_scopes" SET saved_ms = … WHERE ((scope IN ('…')) AND token = 1)
CREATE TABLE "t" ("id" NUMBER(10,0) NOT NULL, "v" VARCHAR2(4000 CHAR), "valid_from" TIMESTAMP(6) WITH TIME ZONE NOT NULL, "valid_to" TIMESTAMP(6) WITH TIME ZONE)
COMMENT ON TABLE "t" IS 'Made by Setu (v1)'
CREATE TABLE "_setu_…" ("id" NUMBER(10,0))
COMMENT ON TABLE "_setu_…" IS 'Made by Setu (v1)'
CREATE INDEX "_setu_…" ON "t" ("id", "valid_to")
COMMIT
SAVEPOINT setu_begin
DECLARE PRAGMA AUTONOMOUS_TRANSACTION; text CLOB; BEGIN text := text || 'CREATE GLOBAL TEMPORARY TABLE "_setu_incoming_…" ("id" NUMBER(10,0), "v" VARCHAR2(4000 CHAR), "_setu_row" NUMBER(19,0), "_setu_operation" NUMBER(19,0)) ON COMMIT PRESERVE ROWS'; EXECUTE IMMEDIATE text; END;
SAVEPOINT setu_rows
INSERT INTO "_setu_incoming_…" ("id", "v", "_setu_row", "_setu_operation") VALUES (:1, :2, :3, :4)
SELECT s."_setu_row", CASE WHEN s."_setu_operation" = 2 THEN CASE WHEN t."id" IS NULL THEN 0 ELSE 3 END WHEN t."id" IS NULL THEN 1 WHEN 1 = 1 AND (DECODE(t."id", s."id", 0, 1) = 1 OR DECODE(t."v", s."v", 0, 1) = 1) THEN 2 ELSE 0 END FROM (SELECT * FROM "_setu_incoming_…" c WHERE "_setu_row" > -299) s LEFT JOIN "t" t ON t."id" = s."id" AND t."valid_to" IS NULL
MERGE INTO "t" m USING (SELECT t.ROWID AS place, '… +00:00' AS v0 FROM "_setu_incoming_…" s JOIN "t" t ON t."id" = s."id" WHERE t."valid_to" IS NULL AND 1 = 1 AND (DECODE(t."v", s."v", 0, 1) = 1)) u ON (m.ROWID = u.place) WHEN MATCHED THEN UPDATE SET m."valid_to" = u.v0
INSERT INTO "t" ("id", "v", "valid_from") SELECT s."id", s."v", '… +00:00' FROM "_setu_incoming_…" s LEFT JOIN "t" t ON t."id" = s."id" AND t."valid_to" IS NULL WHERE t."id" IS NULL
INSERT INTO "_setu_…" ("id") VALUES (:1)
UPDATE "_setu_scopes" SET saved_ms = … WHERE ((scope IN ('…')) AND token = 1)
SELECT * FROM (SELECT "t"."id" AS k0, ROW_NUMBER() OVER (ORDER BY "t"."id" DESC) AS n FROM "t" WHERE "valid_to" IS NULL AND NOT EXISTS (SELECT 1 FROM "_setu_…" s WHERE s."id" = "t"."id")) r WHERE n <= 4
UPDATE "t" SET "valid_to" = '… +00:00' WHERE "valid_to" IS NULL AND NOT EXISTS (SELECT 1 FROM "_setu_…" s WHERE s."id" = "t"."id")
SELECT CASE WHEN ("id" = 9) THEN 1 ELSE 0 END, ORA_HASH("valid_from"), ORA_HASH("id"), ORA_HASH("v") FROM "t" WHERE (("id" = 9)) AND "valid_to" IS NULL
DELETE FROM "_setu_checkpoints" WHERE ((scope IN ('…')) AND (entry IN …
INSERT INTO "_setu_checkpoints" ("SCOPE", "ENTRY", "CONTENT") VALUES (:1, :2, :3)
BEGIN EXECUTE IMMEDIATE 'DROP TABLE "_setu_…" PURGE'; EXCEPTION WHEN OTHERS THEN IF SQLCODE <> -942 THEN RAISE; END IF; END;
BEGIN EXECUTE IMMEDIATE 'TRUNCATE TABLE "_setu_incoming_…"'; EXECUTE IMMEDIATE 'DROP TABLE "_setu_incoming_…" PURGE'; EXCEPTION WHEN OTHERS THEN IF SQLCODE <> -942 THEN RAISE; END IF; END;
COMMIT
SAVEPOINT setu_begin
UPDATE "_setu_scopes" SET saved_ms = … WHERE ((scope IN ('…')) AND token = 1)
DELETE FROM "_setu_checkpoints" WHERE ((scope IN ('…')) AND (entry IN …
INSERT INTO "_setu_checkpoints" ("SCOPE", "ENTRY", "CONTENT") VALUES (:1, :2, :3)
COMMIT
SELECT DBMS_LOCK.RELEASE(ORA_HASH(SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') || '…', 1073741823)) FROM dual
ALTER SESSION SET TIME_ZONE = '+00:00' NLS_CALENDAR = 'GREGORIAN' NLS_NUMERIC_CHARACTERS = '.,' NLS_SORT = BINARY NLS_COMP = BINARY NLS_DATE_FORMAT = 'YYYY-MM-DD HH24:MI:SS' NLS_TIMESTAMP_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF' NLS_TIMESTAMP_TZ_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF TZH:TZM' DDL_LOCK_TIMEOUT = 60
SELECT object_name, object_type, object_id, (SELECT MAX(comments) FROM all_tab_comments c WHERE c.owner = o.owner AND c.table_name = o.object_name), (SELECT value FROM nls_database_parameters WHERE parameter = 'NLS_CHARACTERSET') FROM all_objects o WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND object_name IN ('t', UPPER('t')) AND object_type IN ('TABLE', 'VIEW', 'MATERIALIZED VIEW', 'SYNONYM') ORDER BY CASE object_name WHEN 't' THEN 0 ELSE 1 END, object_type
SELECT i.index_name, i.uniqueness, k.constraint_type, c.column_name FROM all_indexes i JOIN all_ind_columns c ON c.index_owner = i.owner AND c.index_name = i.index_name LEFT JOIN all_constraints k ON k.owner = i.table_owner AND k.table_name = i.table_name AND k.index_name = i.index_name AND k.constraint_type = 'P' WHERE i.table_owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND i.table_name = 'T' AND i.status <> 'UNUSABLE' AND i.index_type IN ('NORMAL', 'NORMAL/REV', 'FUNCTION-BASED NORMAL', 'IOT - TOP') ORDER BY c.column_position
SELECT column_name, nullable, default_length, virtual_column, CASE WHEN data_type_owner IS NULL OR data_type = 'XMLTYPE' THEN data_type ELSE data_type_owner || '.' || data_type END, CASE data_type WHEN 'RAW' THEN data_length ELSE char_length END, char_used, data_precision, data_scale FROM all_tab_cols WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND table_name = 'T' AND hidden_column = 'NO' ORDER BY column_id
SELECT DISTINCT f.table_name FROM all_constraints f JOIN all_constraints k ON k.owner = f.r_owner AND k.constraint_name = f.r_constraint_name WHERE k.owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND k.table_name = 'T' AND f.status = 'ENABLED' AND (f.owner <> k.owner OR f.table_name <> k.table_name)
SELECT DISTINCT NULLIF(k.owner, f.owner), k.table_name FROM all_constraints f JOIN all_constraints k ON k.owner = f.r_owner AND k.constraint_name = f.r_constraint_name WHERE f.owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND f.table_name = 'T' AND f.status = 'ENABLED'
SELECT column_name FROM all_tab_identity_cols WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND table_name = 'T' AND generation_type = 'ALWAYS'
SELECT CASE WHEN EXISTS (SELECT 1 FROM "T") THEN 1 ELSE 0 END FROM dual
SELECT SYS_CONTEXT('USERENV', 'DB_NAME') || '/' || SYS_CONTEXT('USERENV', 'CON_NAME') || '/' || SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA'), SYS_CONTEXT('USERENV', 'SERVER_HOST') FROM dual
SELECT e.scope, entry, content, version FROM "_setu_checkpoints" e JOIN "_setu_scopes" s ON s.scope = e.scope WHERE (e.scope IN ('…'))
SELECT e.scope, entry, content, version FROM "_setu_checkpoints" e JOIN "_setu_scopes" s ON s.scope = e.scope WHERE (e.scope IN ('…'))
SELECT e.scope, entry, content, version FROM "_setu_checkpoints" e JOIN "_setu_scopes" s ON s.scope = e.scope WHERE (e.scope IN ('…'))
SELECT e.scope, entry, content, version FROM "_setu_checkpoints" e JOIN "_setu_scopes" s ON s.scope = e.scope WHERE (e.scope IN ('…'))
BEGIN FOR t IN (SELECT object_name FROM all_objects WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND object_type = 'TABLE' AND temporary = 'Y' AND created < SYSDATE - 1 AND INSTR(object_name, '_setu_incoming_') = 1) LOOP BEGIN EXECUTE IMMEDIATE 'DROP TABLE ' || DBMS_ASSERT.ENQUOTE_NAME(t.object_name, FALSE); EXCEPTION WHEN OTHERS THEN NULL; END; END LOOP; END;
ALTER SESSION SET TIME_ZONE = '+00:00' NLS_CALENDAR = 'GREGORIAN' NLS_NUMERIC_CHARACTERS = '.,' NLS_SORT = BINARY NLS_COMP = BINARY NLS_DATE_FORMAT = 'YYYY-MM-DD HH24:MI:SS' NLS_TIMESTAMP_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF' NLS_TIMESTAMP_TZ_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF TZH:TZM' DDL_LOCK_TIMEOUT = 60
SELECT DECODE(DBMS_LOCK.REQUEST(ORA_HASH(SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') || '…', 1073741823), 6, 0), 0, 1, 4, 1, 0) FROM dual
SAVEPOINT setu_begin
UPDATE "_setu_scopes" SET token = token + 1, saved_ms = … WHERE (scope IN ('…'))
SELECT scope, token, version FROM "_setu_scopes" WHERE (scope IN ('…'))
INSERT INTO "_setu_scopes" ("SCOPE", "VERSION", "TOKEN", "SAVED_MS") VALUES (:1, :2, :3, :4)
COMMIT
SELECT 1 FROM dual
SELECT e.scope, entry, content, version FROM "_setu_checkpoints" e JOIN "_setu_scopes" s ON s.scope = e.scope WHERE (e.scope IN ('…'))
SELECT object_name, object_type, object_id, (SELECT MAX(comments) FROM all_tab_comments c WHERE c.owner = o.owner AND c.table_name = o.object_name), (SELECT value FROM nls_database_parameters WHERE parameter = 'NLS_CHARACTERSET') FROM all_objects o WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND object_name IN ('t', UPPER('t')) AND object_type IN ('TABLE', 'VIEW', 'MATERIALIZED VIEW', 'SYNONYM') ORDER BY CASE object_name WHEN 't' THEN 0 ELSE 1 END, object_type
SELECT i.index_name, i.uniqueness, k.constraint_type, c.column_name FROM all_indexes i JOIN all_ind_columns c ON c.index_owner = i.owner AND c.index_name = i.index_name LEFT JOIN all_constraints k ON k.owner = i.table_owner AND k.table_name = i.table_name AND k.index_name = i.index_name AND k.constraint_type = 'P' WHERE i.table_owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND i.table_name = 'T' AND i.status <> 'UNUSABLE' AND i.index_type IN ('NORMAL', 'NORMAL/REV', 'FUNCTION-BASED NORMAL', 'IOT - TOP') ORDER BY c.column_position
SELECT column_name, nullable, default_length, virtual_column, CASE WHEN data_type_owner IS NULL OR data_type = 'XMLTYPE' THEN data_type ELSE data_type_owner || '.' || data_type END, CASE data_type WHEN 'RAW' THEN data_length ELSE char_length END, char_used, data_precision, data_scale FROM all_tab_cols WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND table_name = 'T' AND hidden_column = 'NO' ORDER BY column_id
SELECT DISTINCT f.table_name FROM all_constraints f JOIN all_constraints k ON k.owner = f.r_owner AND k.constraint_name = f.r_constraint_name WHERE k.owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND k.table_name = 'T' AND f.status = 'ENABLED' AND (f.owner <> k.owner OR f.table_name <> k.table_name)
SELECT DISTINCT NULLIF(k.owner, f.owner), k.table_name FROM all_constraints f JOIN all_constraints k ON k.owner = f.r_owner AND k.constraint_name = f.r_constraint_name WHERE f.owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND f.table_name = 'T' AND f.status = 'ENABLED'
SAVEPOINT setu_begin
UPDATE "_setu_scopes" SET saved_ms = … WHERE ((scope IN ('…')) AND token = 1)
BEGIN EXECUTE IMMEDIATE 'DROP TABLE "_setu_…" PURGE'; EXCEPTION WHEN OTHERS THEN IF SQLCODE <> -942 THEN RAISE; END IF; END;
ALTER TABLE "T" MODIFY ("id" NUMBER(10,0))
SELECT object_name, object_type, object_id, (SELECT MAX(comments) FROM all_tab_comments c WHERE c.owner = o.owner AND c.table_name = o.object_name), (SELECT value FROM nls_database_parameters WHERE parameter = 'NLS_CHARACTERSET') FROM all_objects o WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND object_name IN ('T', UPPER('T')) AND object_type IN ('TABLE', 'VIEW', 'MATERIALIZED VIEW', 'SYNONYM') ORDER BY CASE object_name WHEN 'T' THEN 0 ELSE 1 END, object_type
SELECT i.index_name, i.uniqueness, k.constraint_type, c.column_name FROM all_indexes i JOIN all_ind_columns c ON c.index_owner = i.owner AND c.index_name = i.index_name LEFT JOIN all_constraints k ON k.owner = i.table_owner AND k.table_name = i.table_name AND k.index_name = i.index_name AND k.constraint_type = 'P' WHERE i.table_owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND i.table_name = 'T' AND i.status <> 'UNUSABLE' AND i.index_type IN ('NORMAL', 'NORMAL/REV', 'FUNCTION-BASED NORMAL', 'IOT - TOP') ORDER BY c.column_position
SELECT column_name, nullable, default_length, virtual_column, CASE WHEN data_type_owner IS NULL OR data_type = 'XMLTYPE' THEN data_type ELSE data_type_owner || '.' || data_type END, CASE data_type WHEN 'RAW' THEN data_length ELSE char_length END, char_used, data_precision, data_scale FROM all_tab_cols WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND table_name = 'T' AND hidden_column = 'NO' ORDER BY column_id
SELECT DISTINCT f.table_name FROM all_constraints f JOIN all_constraints k ON k.owner = f.r_owner AND k.constraint_name = f.r_constraint_name WHERE k.owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND k.table_name = 'T' AND f.status = 'ENABLED' AND (f.owner <> k.owner OR f.table_name <> k.table_name)
SELECT DISTINCT NULLIF(k.owner, f.owner), k.table_name FROM all_constraints f JOIN all_constraints k ON k.owner = f.r_owner AND k.constraint_name = f.r_constraint_name WHERE f.owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND f.table_name = 'T' AND f.status = 'ENABLED'
COMMIT
SAVEPOINT setu_begin
SAVEPOINT setu_rows
INSERT INTO "T" ("id", "v") VALUES (:1, :2)
UPDATE "_setu_scopes" SET saved_ms = … WHERE ((scope IN ('…')) AND token = 1)
DELETE FROM "_setu_checkpoints" WHERE ((scope IN ('…')) AND (entry IN …
INSERT INTO "_setu_checkpoints" ("SCOPE", "ENTRY", "CONTENT") VALUES (:1, :2, :3)
COMMIT
SAVEPOINT setu_begin
UPDATE "_setu_scopes" SET saved_ms = … WHERE ((scope IN ('…')) AND token = 1)
DELETE FROM "_setu_checkpoints" WHERE ((scope IN ('…')) AND (entry IN …
INSERT INTO "_setu_checkpoints" ("SCOPE", "ENTRY", "CONTENT") VALUES (:1, :2, :3)
COMMIT
SELECT DBMS_LOCK.RELEASE(ORA_HASH(SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') || '…', 1073741823)) FROM dual
ALTER SESSION SET TIME_ZONE = '+00:00' NLS_CALENDAR = 'GREGORIAN' NLS_NUMERIC_CHARACTERS = '.,' NLS_SORT = BINARY NLS_COMP = BINARY NLS_DATE_FORMAT = 'YYYY-MM-DD HH24:MI:SS' NLS_TIMESTAMP_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF' NLS_TIMESTAMP_TZ_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF TZH:TZM' DDL_LOCK_TIMEOUT = 60
SELECT object_name, object_type, object_id, (SELECT MAX(comments) FROM all_tab_comments c WHERE c.owner = o.owner AND c.table_name = o.object_name), (SELECT value FROM nls_database_parameters WHERE parameter = 'NLS_CHARACTERSET') FROM all_objects o WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND object_name IN ('t', UPPER('t')) AND object_type IN ('TABLE', 'VIEW', 'MATERIALIZED VIEW', 'SYNONYM') ORDER BY CASE object_name WHEN 't' THEN 0 ELSE 1 END, object_type
SELECT i.index_name, i.uniqueness, k.constraint_type, c.column_name FROM all_indexes i JOIN all_ind_columns c ON c.index_owner = i.owner AND c.index_name = i.index_name LEFT JOIN all_constraints k ON k.owner = i.table_owner AND k.table_name = i.table_name AND k.index_name = i.index_name AND k.constraint_type = 'P' WHERE i.table_owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND i.table_name = 'T' AND i.status <> 'UNUSABLE' AND i.index_type IN ('NORMAL', 'NORMAL/REV', 'FUNCTION-BASED NORMAL', 'IOT - TOP') ORDER BY c.column_position
SELECT column_name, nullable, default_length, virtual_column, CASE WHEN data_type_owner IS NULL OR data_type = 'XMLTYPE' THEN data_type ELSE data_type_owner || '.' || data_type END, CASE data_type WHEN 'RAW' THEN data_length ELSE char_length END, char_used, data_precision, data_scale FROM all_tab_cols WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND table_name = 'T' AND hidden_column = 'NO' ORDER BY column_id
SELECT DISTINCT f.table_name FROM all_constraints f JOIN all_constraints k ON k.owner = f.r_owner AND k.constraint_name = f.r_constraint_name WHERE k.owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND k.table_name = 'T' AND f.status = 'ENABLED' AND (f.owner <> k.owner OR f.table_name <> k.table_name)
SELECT DISTINCT NULLIF(k.owner, f.owner), k.table_name FROM all_constraints f JOIN all_constraints k ON k.owner = f.r_owner AND k.constraint_name = f.r_constraint_name WHERE f.owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND f.table_name = 'T' AND f.status = 'ENABLED'
SELECT column_name FROM all_tab_identity_cols WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND table_name = 'T' AND generation_type = 'ALWAYS'
SELECT CASE WHEN EXISTS (SELECT 1 FROM "T") THEN 1 ELSE 0 END FROM dual
SELECT SYS_CONTEXT('USERENV', 'DB_NAME') || '/' || SYS_CONTEXT('USERENV', 'CON_NAME') || '/' || SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA'), SYS_CONTEXT('USERENV', 'SERVER_HOST') FROM dual
SELECT e.scope, entry, content, version FROM "_setu_checkpoints" e JOIN "_setu_scopes" s ON s.scope = e.scope WHERE (e.scope IN ('…'))
SELECT e.scope, entry, content, version FROM "_setu_checkpoints" e JOIN "_setu_scopes" s ON s.scope = e.scope WHERE (e.scope IN ('…'))
SELECT e.scope, entry, content, version FROM "_setu_checkpoints" e JOIN "_setu_scopes" s ON s.scope = e.scope WHERE (e.scope IN ('…'))
SELECT e.scope, entry, content, version FROM "_setu_checkpoints" e JOIN "_setu_scopes" s ON s.scope = e.scope WHERE (e.scope IN ('…'))
SELECT e.scope, entry, content, version FROM "_setu_checkpoints" e JOIN "_setu_scopes" s ON s.scope = e.scope WHERE (e.scope IN ('…'))
SELECT e.scope, entry, content, version FROM "_setu_checkpoints" e JOIN "_setu_scopes" s ON s.scope = e.scope WHERE (e.scope IN ('…'))
SELECT e.scope, entry, content, version FROM "_setu_checkpoints" e JOIN "_setu_scopes" s ON s.scope = e.scope WHERE (e.scope IN ('…'))
BEGIN FOR t IN (SELECT object_name FROM all_objects WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND object_type = 'TABLE' AND temporary = 'Y' AND created < SYSDATE - 1 AND INSTR(object_name, '_setu_incoming_') = 1) LOOP BEGIN EXECUTE IMMEDIATE 'DROP TABLE ' || DBMS_ASSERT.ENQUOTE_NAME(t.object_name, FALSE); EXCEPTION WHEN OTHERS THEN NULL; END; END LOOP; END;
ALTER SESSION SET TIME_ZONE = '+00:00' NLS_CALENDAR = 'GREGORIAN' NLS_NUMERIC_CHARACTERS = '.,' NLS_SORT = BINARY NLS_COMP = BINARY NLS_DATE_FORMAT = 'YYYY-MM-DD HH24:MI:SS' NLS_TIMESTAMP_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF' NLS_TIMESTAMP_TZ_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF TZH:TZM' DDL_LOCK_TIMEOUT = 60
SELECT DECODE(DBMS_LOCK.REQUEST(ORA_HASH(SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') || '…', 1073741823), 6, 0), 0, 1, 4, 1, 0) FROM dual
SAVEPOINT setu_begin
UPDATE "_setu_scopes" SET token = token + 1, saved_ms = … WHERE (scope IN ('…'))
SELECT scope, token, version FROM "_setu_scopes" WHERE (scope IN ('…'))
INSERT INTO "_setu_scopes" ("SCOPE", "VERSION", "TOKEN", "SAVED_MS") VALUES (:1, :2, :3, :4)
COMMIT
SELECT 1 FROM dual
SELECT e.scope, entry, content, version FROM "_setu_checkpoints" e JOIN "_setu_scopes" s ON s.scope = e.scope WHERE (e.scope IN ('…'))
SELECT object_name, object_type, object_id, (SELECT MAX(comments) FROM all_tab_comments c WHERE c.owner = o.owner AND c.table_name = o.object_name), (SELECT value FROM nls_database_parameters WHERE parameter = 'NLS_CHARACTERSET') FROM all_objects o WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND object_name IN ('t', UPPER('t')) AND object_type IN ('TABLE', 'VIEW', 'MATERIALIZED VIEW', 'SYNONYM') ORDER BY CASE object_name WHEN 't' THEN 0 ELSE 1 END, object_type
SELECT i.index_name, i.uniqueness, k.constraint_type, c.column_name FROM all_indexes i JOIN all_ind_columns c ON c.index_owner = i.owner AND c.index_name = i.index_name LEFT JOIN all_constraints k ON k.owner = i.table_owner AND k.table_name = i.table_name AND k.index_name = i.index_name AND k.constraint_type = 'P' WHERE i.table_owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND i.table_name = 'T' AND i.status <> 'UNUSABLE' AND i.index_type IN ('NORMAL', 'NORMAL/REV', 'FUNCTION-BASED NORMAL', 'IOT - TOP') ORDER BY c.column_position
SELECT column_name, nullable, default_length, virtual_column, CASE WHEN data_type_owner IS NULL OR data_type = 'XMLTYPE' THEN data_type ELSE data_type_owner || '.' || data_type END, CASE data_type WHEN 'RAW' THEN data_length ELSE char_length END, char_used, data_precision, data_scale FROM all_tab_cols WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND table_name = 'T' AND hidden_column = 'NO' ORDER BY column_id
SELECT DISTINCT f.table_name FROM all_constraints f JOIN all_constraints k ON k.owner = f.r_owner AND k.constraint_name = f.r_constraint_name WHERE k.owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND k.table_name = 'T' AND f.status = 'ENABLED' AND (f.owner <> k.owner OR f.table_name <> k.table_name)
SELECT DISTINCT NULLIF(k.owner, f.owner), k.table_name FROM all_constraints f JOIN all_constraints k ON k.owner = f.r_owner AND k.constraint_name = f.r_constraint_name WHERE f.owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND f.table_name = 'T' AND f.status = 'ENABLED'
SAVEPOINT setu_begin
UPDATE "_setu_scopes" SET saved_ms = … WHERE ((scope IN ('…')) AND token = 1)
BEGIN EXECUTE IMMEDIATE 'DROP TABLE "_setu_…" PURGE'; EXCEPTION WHEN OTHERS THEN IF SQLCODE <> -942 THEN RAISE; END IF; END;
ALTER TABLE "T" MODIFY ("id" NUMBER(10,0))
SELECT object_name, object_type, object_id, (SELECT MAX(comments) FROM all_tab_comments c WHERE c.owner = o.owner AND c.table_name = o.object_name), (SELECT value FROM nls_database_parameters WHERE parameter = 'NLS_CHARACTERSET') FROM all_objects o WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND object_name IN ('T', UPPER('T')) AND object_type IN ('TABLE', 'VIEW', 'MATERIALIZED VIEW', 'SYNONYM') ORDER BY CASE object_name WHEN 'T' THEN 0 ELSE 1 END, object_type
SELECT i.index_name, i.uniqueness, k.constraint_type, c.column_name FROM all_indexes i JOIN all_ind_columns c ON c.index_owner = i.owner AND c.index_name = i.index_name LEFT JOIN all_constraints k ON k.owner = i.table_owner AND k.table_name = i.table_name AND k.index_name = i.index_name AND k.constraint_type = 'P' WHERE i.table_owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND i.table_name = 'T' AND i.status <> 'UNUSABLE' AND i.index_type IN ('NORMAL', 'NORMAL/REV', 'FUNCTION-BASED NORMAL', 'IOT - TOP') ORDER BY c.column_position
SELECT column_name, nullable, default_length, virtual_column, CASE WHEN data_type_owner IS NULL OR data_type = 'XMLTYPE' THEN data_type ELSE data_type_owner || '.' || data_type END, CASE data_type WHEN 'RAW' THEN data_length ELSE char_length END, char_used, data_precision, data_scale FROM all_tab_cols WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND table_name = 'T' AND hidden_column = 'NO' ORDER BY column_id
SELECT DISTINCT f.table_name FROM all_constraints f JOIN all_constraints k ON k.owner = f.r_owner AND k.constraint_name = f.r_constraint_name WHERE k.owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND k.table_name = 'T' AND f.status = 'ENABLED' AND (f.owner <> k.owner OR f.table_name <> k.table_name)
SELECT DISTINCT NULLIF(k.owner, f.owner), k.table_name FROM all_constraints f JOIN all_constraints k ON k.owner = f.r_owner AND k.constraint_name = f.r_constraint_name WHERE f.owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND f.table_name = 'T' AND f.status = 'ENABLED'
COMMIT
SAVEPOINT setu_begin
DECLARE PRAGMA AUTONOMOUS_TRANSACTION; text CLOB; BEGIN text := text || 'CREATE GLOBAL TEMPORARY TABLE "_setu_incoming_…" ("id" NUMBER(5,0), "v" VARCHAR2(4000 CHAR), "_setu_row" NUMBER(19,0), "_setu_operation" NUMBER(19,0)) ON COMMIT PRESERVE ROWS'; EXECUTE IMMEDIATE text; END;
SAVEPOINT setu_rows
INSERT INTO "_setu_incoming_…" ("id", "v", "_setu_row", "_setu_operation") VALUES (:1, :2, :3, :4)
SELECT s."_setu_row", CASE WHEN s."_setu_operation" = 2 THEN CASE WHEN t."id" IS NULL THEN 0 ELSE 3 END WHEN t."id" IS NULL THEN 1 WHEN 1 = 1 AND (DECODE(t."id", s."id", 0, 1) = 1 OR DECODE(t."v", s."v", 0, 1) = 1) THEN 2 ELSE 0 END FROM (SELECT * FROM "_setu_incoming_…" c WHERE "_setu_row" > -299) s LEFT JOIN "T" t ON t."id" = s."id" AND 1 = 1
MERGE INTO "T" m USING (SELECT t.ROWID AS place, s."v" AS v0 FROM "_setu_incoming_…" s JOIN "T" t ON t."id" = s."id" WHERE 1 = 1 AND (DECODE(t."v", s."v", 0, 1) = 1)) u ON (m.ROWID = u.place) WHEN MATCHED THEN UPDATE SET m."v" = u.v0
INSERT INTO "T" ("id", "v") SELECT s."id", s."v" FROM "_setu_incoming_…" s LEFT JOIN "T" t ON t."id" = s."id" AND 1 = 1 WHERE t."id" IS NULL
UPDATE "_setu_scopes" SET saved_ms = … WHERE ((scope IN ('…')) AND token = 1)
DELETE FROM "_setu_checkpoints" WHERE ((scope IN ('…')) AND (entry IN …
INSERT INTO "_setu_checkpoints" ("SCOPE", "ENTRY", "CONTENT") VALUES (:1, :2, :3)
BEGIN EXECUTE IMMEDIATE 'TRUNCATE TABLE "_setu_incoming_…"'; EXECUTE IMMEDIATE 'DROP TABLE "_setu_incoming_…" PURGE'; EXCEPTION WHEN OTHERS THEN IF SQLCODE <> -942 THEN RAISE; END IF; END;
COMMIT
SAVEPOINT setu_begin
UPDATE "_setu_scopes" SET saved_ms = … WHERE ((scope IN ('…')) AND token = 1)
DELETE FROM "_setu_checkpoints" WHERE ((scope IN ('…')) AND (entry IN …
INSERT INTO "_setu_checkpoints" ("SCOPE", "ENTRY", "CONTENT") VALUES (:1, :2, :3)
COMMIT
SELECT DBMS_LOCK.RELEASE(ORA_HASH(SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') || '…', 1073741823)) FROM dual
ALTER SESSION SET TIME_ZONE = '+00:00' NLS_CALENDAR = 'GREGORIAN' NLS_NUMERIC_CHARACTERS = '.,' NLS_SORT = BINARY NLS_COMP = BINARY NLS_DATE_FORMAT = 'YYYY-MM-DD HH24:MI:SS' NLS_TIMESTAMP_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF' NLS_TIMESTAMP_TZ_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF TZH:TZM' DDL_LOCK_TIMEOUT = 60
SELECT object_name, object_type, object_id, (SELECT MAX(comments) FROM all_tab_comments c WHERE c.owner = o.owner AND c.table_name = o.object_name), (SELECT value FROM nls_database_parameters WHERE parameter = 'NLS_CHARACTERSET') FROM all_objects o WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND object_name IN ('t', UPPER('t')) AND object_type IN ('TABLE', 'VIEW', 'MATERIALIZED VIEW', 'SYNONYM') ORDER BY CASE object_name WHEN 't' THEN 0 ELSE 1 END, object_type
SELECT i.index_name, i.uniqueness, k.constraint_type, c.column_name FROM all_indexes i JOIN all_ind_columns c ON c.index_owner = i.owner AND c.index_name = i.index_name LEFT JOIN all_constraints k ON k.owner = i.table_owner AND k.table_name = i.table_name AND k.index_name = i.index_name AND k.constraint_type = 'P' WHERE i.table_owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND i.table_name = 'T' AND i.status <> 'UNUSABLE' AND i.index_type IN ('NORMAL', 'NORMAL/REV', 'FUNCTION-BASED NORMAL', 'IOT - TOP') ORDER BY c.column_position
SELECT column_name, nullable, default_length, virtual_column, CASE WHEN data_type_owner IS NULL OR data_type = 'XMLTYPE' THEN data_type ELSE data_type_owner || '.' || data_type END, CASE data_type WHEN 'RAW' THEN data_length ELSE char_length END, char_used, data_precision, data_scale FROM all_tab_cols WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND table_name = 'T' AND hidden_column = 'NO' ORDER BY column_id
SELECT DISTINCT f.table_name FROM all_constraints f JOIN all_constraints k ON k.owner = f.r_owner AND k.constraint_name = f.r_constraint_name WHERE k.owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND k.table_name = 'T' AND f.status = 'ENABLED' AND (f.owner <> k.owner OR f.table_name <> k.table_name)
SELECT DISTINCT NULLIF(k.owner, f.owner), k.table_name FROM all_constraints f JOIN all_constraints k ON k.owner = f.r_owner AND k.constraint_name = f.r_constraint_name WHERE f.owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND f.table_name = 'T' AND f.status = 'ENABLED'
SELECT column_name FROM all_tab_identity_cols WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND table_name = 'T' AND generation_type = 'ALWAYS'
SELECT CASE WHEN EXISTS (SELECT 1 FROM "T") THEN 1 ELSE 0 END FROM dual
SELECT SYS_CONTEXT('USERENV', 'DB_NAME') || '/' || SYS_CONTEXT('USERENV', 'CON_NAME') || '/' || SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA'), SYS_CONTEXT('USERENV', 'SERVER_HOST') FROM dual
SELECT e.scope, entry, content, version FROM "_setu_checkpoints" e JOIN "_setu_scopes" s ON s.scope = e.scope WHERE (e.scope IN ('…'))
SELECT e.scope, entry, content, version FROM "_setu_checkpoints" e JOIN "_setu_scopes" s ON s.scope = e.scope WHERE (e.scope IN ('…'))
SELECT e.scope, entry, content, version FROM "_setu_checkpoints" e JOIN "_setu_scopes" s ON s.scope = e.scope WHERE (e.scope IN ('…'))
SELECT e.scope, entry, content, version FROM "_setu_checkpoints" e JOIN "_setu_scopes" s ON s.scope = e.scope WHERE (e.scope IN ('…'))
SELECT e.scope, entry, content, version FROM "_setu_checkpoints" e JOIN "_setu_scopes" s ON s.scope = e.scope WHERE (e.scope IN ('…'))
SELECT e.scope, entry, content, version FROM "_setu_checkpoints" e JOIN "_setu_scopes" s ON s.scope = e.scope WHERE (e.scope IN ('…'))
SELECT e.scope, entry, content, version FROM "_setu_checkpoints" e JOIN "_setu_scopes" s ON s.scope = e.scope WHERE (e.scope IN ('…'))
BEGIN FOR t IN (SELECT object_name FROM all_objects WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND object_type = 'TABLE' AND temporary = 'Y' AND created < SYSDATE - 1 AND INSTR(object_name, '_setu_incoming_') = 1) LOOP BEGIN EXECUTE IMMEDIATE 'DROP TABLE ' || DBMS_ASSERT.ENQUOTE_NAME(t.object_name, FALSE); EXCEPTION WHEN OTHERS THEN NULL; END; END LOOP; END;
ALTER SESSION SET TIME_ZONE = '+00:00' NLS_CALENDAR = 'GREGORIAN' NLS_NUMERIC_CHARACTERS = '.,' NLS_SORT = BINARY NLS_COMP = BINARY NLS_DATE_FORMAT = 'YYYY-MM-DD HH24:MI:SS' NLS_TIMESTAMP_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF' NLS_TIMESTAMP_TZ_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF TZH:TZM' DDL_LOCK_TIMEOUT = 60
SELECT DECODE(DBMS_LOCK.REQUEST(ORA_HASH(SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') || '…', 1073741823), 6, 0), 0, 1, 4, 1, 0) FROM dual
SAVEPOINT setu_begin
UPDATE "_setu_scopes" SET token = token + 1, saved_ms = … WHERE (scope IN ('…'))
SELECT scope, token, version FROM "_setu_scopes" WHERE (scope IN ('…'))
INSERT INTO "_setu_scopes" ("SCOPE", "VERSION", "TOKEN", "SAVED_MS") VALUES (:1, :2, :3, :4)
COMMIT
SELECT 1 FROM dual
SELECT e.scope, entry, content, version FROM "_setu_checkpoints" e JOIN "_setu_scopes" s ON s.scope = e.scope WHERE (e.scope IN ('…'))
SELECT object_name, object_type, object_id, (SELECT MAX(comments) FROM all_tab_comments c WHERE c.owner = o.owner AND c.table_name = o.object_name), (SELECT value FROM nls_database_parameters WHERE parameter = 'NLS_CHARACTERSET') FROM all_objects o WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND object_name IN ('t', UPPER('t')) AND object_type IN ('TABLE', 'VIEW', 'MATERIALIZED VIEW', 'SYNONYM') ORDER BY CASE object_name WHEN 't' THEN 0 ELSE 1 END, object_type
SELECT i.index_name, i.uniqueness, k.constraint_type, c.column_name FROM all_indexes i JOIN all_ind_columns c ON c.index_owner = i.owner AND c.index_name = i.index_name LEFT JOIN all_constraints k ON k.owner = i.table_owner AND k.table_name = i.table_name AND k.index_name = i.index_name AND k.constraint_type = 'P' WHERE i.table_owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND i.table_name = 'T' AND i.status <> 'UNUSABLE' AND i.index_type IN ('NORMAL', 'NORMAL/REV', 'FUNCTION-BASED NORMAL', 'IOT - TOP') ORDER BY c.column_position
SELECT column_name, nullable, default_length, virtual_column, CASE WHEN data_type_owner IS NULL OR data_type = 'XMLTYPE' THEN data_type ELSE data_type_owner || '.' || data_type END, CASE data_type WHEN 'RAW' THEN data_length ELSE char_length END, char_used, data_precision, data_scale FROM all_tab_cols WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND table_name = 'T' AND hidden_column = 'NO' ORDER BY column_id
SELECT DISTINCT f.table_name FROM all_constraints f JOIN all_constraints k ON k.owner = f.r_owner AND k.constraint_name = f.r_constraint_name WHERE k.owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND k.table_name = 'T' AND f.status = 'ENABLED' AND (f.owner <> k.owner OR f.table_name <> k.table_name)
SELECT DISTINCT NULLIF(k.owner, f.owner), k.table_name FROM all_constraints f JOIN all_constraints k ON k.owner = f.r_owner AND k.constraint_name = f.r_constraint_name WHERE f.owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND f.table_name = 'T' AND f.status = 'ENABLED'
SAVEPOINT setu_begin
UPDATE "_setu_scopes" SET saved_ms = … WHERE ((scope IN ('…')) AND token = 1)
BEGIN EXECUTE IMMEDIATE 'DROP TABLE "_setu_…" PURGE'; EXCEPTION WHEN OTHERS THEN IF SQLCODE <> -942 THEN RAISE; END IF; END;
ALTER TABLE "T" MODIFY ("id" NUMBER(10,0))
SELECT object_name, object_type, object_id, (SELECT MAX(comments) FROM all_tab_comments c WHERE c.owner = o.owner AND c.table_name = o.object_name), (SELECT value FROM nls_database_parameters WHERE parameter = 'NLS_CHARACTERSET') FROM all_objects o WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND object_name IN ('T', UPPER('T')) AND object_type IN ('TABLE', 'VIEW', 'MATERIALIZED VIEW', 'SYNONYM') ORDER BY CASE object_name WHEN 'T' THEN 0 ELSE 1 END, object_type
SELECT i.index_name, i.uniqueness, k.constraint_type, c.column_name FROM all_indexes i JOIN all_ind_columns c ON c.index_owner = i.owner AND c.index_name = i.index_name LEFT JOIN all_constraints k ON k.owner = i.table_owner AND k.table_name = i.table_name AND k.index_name = i.index_name AND k.constraint_type = 'P' WHERE i.table_owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND i.table_name = 'T' AND i.status <> 'UNUSABLE' AND i.index_type IN ('NORMAL', 'NORMAL/REV', 'FUNCTION-BASED NORMAL', 'IOT - TOP') ORDER BY c.column_position
SELECT column_name, nullable, default_length, virtual_column, CASE WHEN data_type_owner IS NULL OR data_type = 'XMLTYPE' THEN data_type ELSE data_type_owner || '.' || data_type END, CASE data_type WHEN 'RAW' THEN data_length ELSE char_length END, char_used, data_precision, data_scale FROM all_tab_cols WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND table_name = 'T' AND hidden_column = 'NO' ORDER BY column_id
SELECT DISTINCT f.table_name FROM all_constraints f JOIN all_constraints k ON k.owner = f.r_owner AND k.constraint_name = f.r_constraint_name WHERE k.owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND k.table_name = 'T' AND f.status = 'ENABLED' AND (f.owner <> k.owner OR f.table_name <> k.table_name)
SELECT DISTINCT NULLIF(k.owner, f.owner), k.table_name FROM all_constraints f JOIN all_constraints k ON k.owner = f.r_owner AND k.constraint_name = f.r_constraint_name WHERE f.owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND f.table_name = 'T' AND f.status = 'ENABLED'
CREATE TABLE "_setu_…" ("id" NUMBER(5,0))
COMMENT ON TABLE "_setu_…" IS 'Made by Setu (v1)'
COMMIT
SAVEPOINT setu_begin
DECLARE PRAGMA AUTONOMOUS_TRANSACTION; text CLOB; BEGIN text := text || 'CREATE GLOBAL TEMPORARY TABLE "_setu_incoming_…" ("id" NUMBER(5,0), "v" VARCHAR2(4000 CHAR), "_setu_row" NUMBER(19,0), "_setu_operation" NUMBER(19,0)) ON COMMIT PRESERVE ROWS'; EXECUTE IMMEDIATE text; END;
SAVEPOINT setu_rows
INSERT INTO "_setu_incoming_…" ("id", "v", "_setu_row", "_setu_operation") VALUES (:1, :2, :3, :4)
SELECT s."_setu_row", CASE WHEN s."_setu_operation" = 2 THEN CASE WHEN t."id" IS NULL THEN 0 ELSE 3 END WHEN t."id" IS NULL THEN 1 WHEN 1 = 1 AND (DECODE(t."id", s."id", 0, 1) = 1 OR DECODE(t."v", s."v", 0, 1) = 1) THEN 2 ELSE 0 END FROM (SELECT * FROM "_setu_incoming_…" c WHERE "_setu_row" > -299) s LEFT JOIN "T" t ON t."id" = s."id" AND 1 = 1
MERGE INTO "T" m USING (SELECT t.ROWID AS place, s."v" AS v0 FROM "_setu_incoming_…" s JOIN "T" t ON t."id" = s."id" WHERE 1 = 1 AND (DECODE(t."v", s."v", 0, 1) = 1)) u ON (m.ROWID = u.place) WHEN MATCHED THEN UPDATE SET m."v" = u.v0
INSERT INTO "T" ("id", "v") SELECT s."id", s."v" FROM "_setu_incoming_…" s LEFT JOIN "T" t ON t."id" = s."id" AND 1 = 1 WHERE t."id" IS NULL
INSERT INTO "_setu_…" ("id") VALUES (:1)
UPDATE "_setu_scopes" SET saved_ms = … WHERE ((scope IN ('…')) AND token = 1)
SELECT * FROM (SELECT "T"."id" AS k0, ROW_NUMBER() OVER (ORDER BY "T"."id" DESC) AS n FROM "T" WHERE NOT EXISTS (SELECT 1 FROM "_setu_…" s WHERE s."id" = "T"."id")) r WHERE n <= 4
DELETE FROM "T" WHERE NOT EXISTS (SELECT 1 FROM "_setu_…" s WHERE s."id" = "T"."id")
SELECT CASE WHEN ("id" = 9) THEN 1 ELSE 0 END, ORA_HASH("id"), ORA_HASH("v") FROM "T" WHERE (("id" = 9))
DELETE FROM "_setu_checkpoints" WHERE ((scope IN ('…')) AND (entry IN …
INSERT INTO "_setu_checkpoints" ("SCOPE", "ENTRY", "CONTENT") VALUES (:1, :2, :3)
BEGIN EXECUTE IMMEDIATE 'DROP TABLE "_setu_…" PURGE'; EXCEPTION WHEN OTHERS THEN IF SQLCODE <> -942 THEN RAISE; END IF; END;
BEGIN EXECUTE IMMEDIATE 'TRUNCATE TABLE "_setu_incoming_…"'; EXECUTE IMMEDIATE 'DROP TABLE "_setu_incoming_…" PURGE'; EXCEPTION WHEN OTHERS THEN IF SQLCODE <> -942 THEN RAISE; END IF; END;
COMMIT
SAVEPOINT setu_begin
UPDATE "_setu_scopes" SET saved_ms = … WHERE ((scope IN ('…')) AND token = 1)
DELETE FROM "_setu_checkpoints" WHERE ((scope IN ('…')) AND (entry IN …
INSERT INTO "_setu_checkpoints" ("SCOPE", "ENTRY", "CONTENT") VALUES (:1, :2, :3)
COMMIT
SELECT DBMS_LOCK.RELEASE(ORA_HASH(SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') || '…', 1073741823)) FROM dual
ALTER SESSION SET TIME_ZONE = '+00:00' NLS_CALENDAR = 'GREGORIAN' NLS_NUMERIC_CHARACTERS = '.,' NLS_SORT = BINARY NLS_COMP = BINARY NLS_DATE_FORMAT = 'YYYY-MM-DD HH24:MI:SS' NLS_TIMESTAMP_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF' NLS_TIMESTAMP_TZ_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF TZH:TZM' DDL_LOCK_TIMEOUT = 60
SELECT object_name, object_type, object_id, (SELECT MAX(comments) FROM all_tab_comments c WHERE c.owner = o.owner AND c.table_name = o.object_name), (SELECT value FROM nls_database_parameters WHERE parameter = 'NLS_CHARACTERSET') FROM all_objects o WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND object_name IN ('t', UPPER('t')) AND object_type IN ('TABLE', 'VIEW', 'MATERIALIZED VIEW', 'SYNONYM') ORDER BY CASE object_name WHEN 't' THEN 0 ELSE 1 END, object_type
SELECT i.index_name, i.uniqueness, k.constraint_type, c.column_name FROM all_indexes i JOIN all_ind_columns c ON c.index_owner = i.owner AND c.index_name = i.index_name LEFT JOIN all_constraints k ON k.owner = i.table_owner AND k.table_name = i.table_name AND k.index_name = i.index_name AND k.constraint_type = 'P' WHERE i.table_owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND i.table_name = 'T' AND i.status <> 'UNUSABLE' AND i.index_type IN ('NORMAL', 'NORMAL/REV', 'FUNCTION-BASED NORMAL', 'IOT - TOP') ORDER BY c.column_position
SELECT column_name, nullable, default_length, virtual_column, CASE WHEN data_type_owner IS NULL OR data_type = 'XMLTYPE' THEN data_type ELSE data_type_owner || '.' || data_type END, CASE data_type WHEN 'RAW' THEN data_length ELSE char_length END, char_used, data_precision, data_scale FROM all_tab_cols WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND table_name = 'T' AND hidden_column = 'NO' ORDER BY column_id
SELECT DISTINCT f.table_name FROM all_constraints f JOIN all_constraints k ON k.owner = f.r_owner AND k.constraint_name = f.r_constraint_name WHERE k.owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND k.table_name = 'T' AND f.status = 'ENABLED' AND (f.owner <> k.owner OR f.table_name <> k.table_name)
SELECT DISTINCT NULLIF(k.owner, f.owner), k.table_name FROM all_constraints f JOIN all_constraints k ON k.owner = f.r_owner AND k.constraint_name = f.r_constraint_name WHERE f.owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND f.table_name = 'T' AND f.status = 'ENABLED'
SELECT column_name FROM all_tab_identity_cols WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND table_name = 'T' AND generation_type = 'ALWAYS'
SELECT CASE WHEN EXISTS (SELECT 1 FROM "T") THEN 1 ELSE 0 END FROM dual
SELECT SYS_CONTEXT('USERENV', 'DB_NAME') || '/' || SYS_CONTEXT('USERENV', 'CON_NAME') || '/' || SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA'), SYS_CONTEXT('USERENV', 'SERVER_HOST') FROM dual
SELECT e.scope, entry, content, version FROM "_setu_checkpoints" e JOIN "_setu_scopes" s ON s.scope = e.scope WHERE (e.scope IN ('…'))
SELECT e.scope, entry, content, version FROM "_setu_checkpoints" e JOIN "_setu_scopes" s ON s.scope = e.scope WHERE (e.scope IN ('…'))
SELECT e.scope, entry, content, version FROM "_setu_checkpoints" e JOIN "_setu_scopes" s ON s.scope = e.scope WHERE (e.scope IN ('…'))
SELECT e.scope, entry, content, version FROM "_setu_checkpoints" e JOIN "_setu_scopes" s ON s.scope = e.scope WHERE (e.scope IN ('…'))
BEGIN FOR t IN (SELECT object_name FROM all_objects WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND object_type = 'TABLE' AND temporary = 'Y' AND created < SYSDATE - 1 AND INSTR(object_name, '_setu_incoming_') = 1) LOOP BEGIN EXECUTE IMMEDIATE 'DROP TABLE ' || DBMS_ASSERT.ENQUOTE_NAME(t.object_name, FALSE); EXCEPTION WHEN OTHERS THEN NULL; END; END LOOP; END;
ALTER SESSION SET TIME_ZONE = '+00:00' NLS_CALENDAR = 'GREGORIAN' NLS_NUMERIC_CHARACTERS = '.,' NLS_SORT = BINARY NLS_COMP = BINARY NLS_DATE_FORMAT = 'YYYY-MM-DD HH24:MI:SS' NLS_TIMESTAMP_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF' NLS_TIMESTAMP_TZ_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF TZH:TZM' DDL_LOCK_TIMEOUT = 60
SELECT DECODE(DBMS_LOCK.REQUEST(ORA_HASH(SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') || '…', 1073741823), 6, 0), 0, 1, 4, 1, 0) FROM dual
SAVEPOINT setu_begin
UPDATE "_setu_scopes" SET token = token + 1, saved_ms = … WHERE (scope IN ('…'))
SELECT scope, token, version FROM "_setu_scopes" WHERE (scope IN ('…'))
INSERT INTO "_setu_scopes" ("SCOPE", "VERSION", "TOKEN", "SAVED_MS") VALUES (:1, :2, :3, :4)
COMMIT
SELECT 1 FROM dual
SELECT e.scope, entry, content, version FROM "_setu_checkpoints" e JOIN "_setu_scopes" s ON s.scope = e.scope WHERE (e.scope IN ('…'))
SELECT object_name, object_type, object_id, (SELECT MAX(comments) FROM all_tab_comments c WHERE c.owner = o.owner AND c.table_name = o.object_name), (SELECT value FROM nls_database_parameters WHERE parameter = 'NLS_CHARACTERSET') FROM all_objects o WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND object_name IN ('t', UPPER('t')) AND object_type IN ('TABLE', 'VIEW', 'MATERIALIZED VIEW', 'SYNONYM') ORDER BY CASE object_name WHEN 't' THEN 0 ELSE 1 END, object_type
SELECT i.index_name, i.uniqueness, k.constraint_type, c.column_name FROM all_indexes i JOIN all_ind_columns c ON c.index_owner = i.owner AND c.index_name = i.index_name LEFT JOIN all_constraints k ON k.owner = i.table_owner AND k.table_name = i.table_name AND k.index_name = i.index_name AND k.constraint_type = 'P' WHERE i.table_owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND i.table_name = 'T' AND i.status <> 'UNUSABLE' AND i.index_type IN ('NORMAL', 'NORMAL/REV', 'FUNCTION-BASED NORMAL', 'IOT - TOP') ORDER BY c.column_position
SELECT column_name, nullable, default_length, virtual_column, CASE WHEN data_type_owner IS NULL OR data_type = 'XMLTYPE' THEN data_type ELSE data_type_owner || '.' || data_type END, CASE data_type WHEN 'RAW' THEN data_length ELSE char_length END, char_used, data_precision, data_scale FROM all_tab_cols WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND table_name = 'T' AND hidden_column = 'NO' ORDER BY column_id
SELECT DISTINCT f.table_name FROM all_constraints f JOIN all_constraints k ON k.owner = f.r_owner AND k.constraint_name = f.r_constraint_name WHERE k.owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND k.table_name = 'T' AND f.status = 'ENABLED' AND (f.owner <> k.owner OR f.table_name <> k.table_name)
SELECT DISTINCT NULLIF(k.owner, f.owner), k.table_name FROM all_constraints f JOIN all_constraints k ON k.owner = f.r_owner AND k.constraint_name = f.r_constraint_name WHERE f.owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND f.table_name = 'T' AND f.status = 'ENABLED'
SAVEPOINT setu_begin
UPDATE "_setu_scopes" SET saved_ms = … WHERE ((scope IN ('…')) AND token = 1)
BEGIN EXECUTE IMMEDIATE 'DROP TABLE "_setu_…" PURGE'; EXCEPTION WHEN OTHERS THEN IF SQLCODE <> -942 THEN RAISE; END IF; END;
ALTER TABLE "T" MODIFY ("id" NUMBER(10,0))
SELECT object_name, object_type, object_id, (SELECT MAX(comments) FROM all_tab_comments c WHERE c.owner = o.owner AND c.table_name = o.object_name), (SELECT value FROM nls_database_parameters WHERE parameter = 'NLS_CHARACTERSET') FROM all_objects o WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND object_name IN ('T', UPPER('T')) AND object_type IN ('TABLE', 'VIEW', 'MATERIALIZED VIEW', 'SYNONYM') ORDER BY CASE object_name WHEN 'T' THEN 0 ELSE 1 END, object_type
SELECT i.index_name, i.uniqueness, k.constraint_type, c.column_name FROM all_indexes i JOIN all_ind_columns c ON c.index_owner = i.owner AND c.index_name = i.index_name LEFT JOIN all_constraints k ON k.owner = i.table_owner AND k.table_name = i.table_name AND k.index_name = i.index_name AND k.constraint_type = 'P' WHERE i.table_owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND i.table_name = 'T' AND i.status <> 'UNUSABLE' AND i.index_type IN ('NORMAL', 'NORMAL/REV', 'FUNCTION-BASED NORMAL', 'IOT - TOP') ORDER BY c.column_position
SELECT column_name, nullable, default_length, virtual_column, CASE WHEN data_type_owner IS NULL OR data_type = 'XMLTYPE' THEN data_type ELSE data_type_owner || '.' || data_type END, CASE data_type WHEN 'RAW' THEN data_length ELSE char_length END, char_used, data_precision, data_scale FROM all_tab_cols WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND table_name = 'T' AND hidden_column = 'NO' ORDER BY column_id
SELECT DISTINCT f.table_name FROM all_constraints f JOIN all_constraints k ON k.owner = f.r_owner AND k.constraint_name = f.r_constraint_name WHERE k.owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND k.table_name = 'T' AND f.status = 'ENABLED' AND (f.owner <> k.owner OR f.table_name <> k.table_name)
SELECT DISTINCT NULLIF(k.owner, f.owner), k.table_name FROM all_constraints f JOIN all_constraints k ON k.owner = f.r_owner AND k.constraint_name = f.r_constraint_name WHERE f.owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND f.table_name = 'T' AND f.status = 'ENABLED'
CREATE TABLE "_setu_…" ("id" NUMBER(5,0) NOT NULL, "v" VARCHAR2(4000 CHAR))
COMMENT ON TABLE "_setu_…" IS 'Made by Setu (v1)'
COMMIT
SAVEPOINT setu_begin
SAVEPOINT setu_rows
INSERT INTO "_setu_…" ("id", "v") VALUES (:1, :2)
UPDATE "_setu_scopes" SET saved_ms = … WHERE ((scope IN ('…')) AND token = 1)
SELECT object_name, object_type, object_id, (SELECT MAX(comments) FROM all_tab_comments c WHERE c.owner = o.owner AND c.table_name = o.object_name), (SELECT value FROM nls_database_parameters WHERE parameter = 'NLS_CHARACTERSET') FROM all_objects o WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND object_name IN ('t', UPPER('t')) AND object_type IN ('TABLE', 'VIEW', 'MATERIALIZED VIEW', 'SYNONYM') ORDER BY CASE object_name WHEN 't' THEN 0 ELSE 1 END, object_type
SELECT i.index_name, i.uniqueness, k.constraint_type, c.column_name FROM all_indexes i JOIN all_ind_columns c ON c.index_owner = i.owner AND c.index_name = i.index_name LEFT JOIN all_constraints k ON k.owner = i.table_owner AND k.table_name = i.table_name AND k.index_name = i.index_name AND k.constraint_type = 'P' WHERE i.table_owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND i.table_name = 'T' AND i.status <> 'UNUSABLE' AND i.index_type IN ('NORMAL', 'NORMAL/REV', 'FUNCTION-BASED NORMAL', 'IOT - TOP') ORDER BY c.column_position
SELECT column_name, nullable, default_length, virtual_column, CASE WHEN data_type_owner IS NULL OR data_type = 'XMLTYPE' THEN data_type ELSE data_type_owner || '.' || data_type END, CASE data_type WHEN 'RAW' THEN data_length ELSE char_length END, char_used, data_precision, data_scale FROM all_tab_cols WHERE owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND table_name = 'T' AND hidden_column = 'NO' ORDER BY column_id
SELECT DISTINCT f.table_name FROM all_constraints f JOIN all_constraints k ON k.owner = f.r_owner AND k.constraint_name = f.r_constraint_name WHERE k.owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND k.table_name = 'T' AND f.status = 'ENABLED' AND (f.owner <> k.owner OR f.table_name <> k.table_name)
SELECT DISTINCT NULLIF(k.owner, f.owner), k.table_name FROM all_constraints f JOIN all_constraints k ON k.owner = f.r_owner AND k.constraint_name = f.r_constraint_name WHERE f.owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') AND f.table_name = 'T' AND f.status = 'ENABLED'
DELETE FROM "T"
INSERT INTO "T" ("id", "v") SELECT "id", "v" FROM "_setu_…"
DELETE FROM "_setu_checkpoints" WHERE ((scope IN ('…')) AND (entry IN …
INSERT INTO "_setu_checkpoints" ("SCOPE", "ENTRY", "CONTENT") VALUES (:1, :2, :3)
BEGIN EXECUTE IMMEDIATE 'DROP TABLE "_setu_…" PURGE'; EXCEPTION WHEN OTHERS THEN IF SQLCODE <> -942 THEN RAISE; END IF; END;
COMMIT
SAVEPOINT setu_begin
UPDATE "_setu_scopes" SET saved_ms = … WHERE ((scope IN ('…')) AND token = 1)
DELETE FROM "_setu_checkpoints" WHERE ((scope IN ('…')) AND (entry IN …
INSERT INTO "_setu_checkpoints" ("SCOPE", "ENTRY", "CONTENT") VALUES (:1, :2, :3)
COMMIT
SELECT DBMS_LOCK.RELEASE(ORA_HASH(SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') || '…', 1073741823)) FROM dual
