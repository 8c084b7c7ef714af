SET LANGUAGE us_english; SET ANSI_NULL_DFLT_ON ON; SET ANSI_WARNINGS, ANSI_PADDING, ANSI_NULLS, ARITHABORT, QUOTED_IDENTIFIER ON; SET NOCOUNT, XACT_ABORT, IMPLICIT_TRANSACTIONS, NUMERIC_ROUNDABORT OFF; SET DATEFORMAT ymd;
SELECT COALESCE(SCHEMA_NAME(), N'dbo')
SELECT SCHEMA_ID(N'dbo')
SELECT HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'CREATE TABLE'), HAS_PERMS_BY_NAME(N'[dbo]', 'SCHEMA', 'ALTER')
SELECT SCHEMA_ID(N'dbo')
SELECT CONCAT(service_broker_guid, N'/', name), CONCAT(SERVERPROPERTY('ServerName'), N''), COALESCE(SCHEMA_NAME(), N'') FROM sys.databases WHERE name = DB_NAME()
SELECT SCHEMA_NAME(schema_id), name FROM sys.tables WHERE LEFT(name, 11) = N'_setu_load_' AND APPLOCK_TEST('public', name, 'Exclusive', 'Session') = 1 AND HAS_PERMS_BY_NAME(QUOTENAME(SCHEMA_NAME(schema_id)), 'SCHEMA', 'ALTER') = 1
SET LANGUAGE us_english; SET ANSI_NULL_DFLT_ON ON; SET ANSI_WARNINGS, ANSI_PADDING, ANSI_NULLS, ARITHABORT, QUOTED_IDENTIFIER ON; SET NOCOUNT, XACT_ABORT, IMPLICIT_TRANSACTIONS, NUMERIC_ROUNDABORT OFF; SET DATEFORMAT ymd;
DECLARE @r int; EXEC @r = sp_getapplock N'setu …', 'Exclusive', 'Session', 0; SELECT @r
BEGIN TRANSACTION
EXEC sp_getapplock N'setu schemas', 'Exclusive', 'Transaction'
SELECT SCHEMA_ID(N'dbo')
CREATE TABLE [dbo].[_setu_scopes] ([scope] nvarchar(220) COLLATE Latin1_General_100_BIN2 NOT NULL, [version] bigint, [token] bigint, [saved_ms] bigint, PRIMARY KEY ([scope]))
EXEC sp_addextendedproperty N'Made by Setu', N'v1', 'SCHEMA', N'dbo', 'TABLE', N'_setu_scopes'
CREATE TABLE [dbo].[_setu_checkpoints] ([scope] nvarchar(220) COLLATE Latin1_General_100_BIN2 NOT NULL, [entry] nvarchar(220) COLLATE Latin1_General_100_BIN2 NOT NULL, [content] varbinary(max), PRIMARY KEY ([scope], [entry]))
EXEC sp_addextendedproperty N'Made by Setu', N'v1', 'SCHEMA', N'dbo', 'TABLE', N'_setu_checkpoints'
COMMIT TRANSACTION
BEGIN TRANSACTION
UPDATE [dbo].[_setu_scopes] SET token = token + 1, saved_ms = … WHERE (scope IN (N'…'))
SELECT scope, token, version FROM [dbo].[_setu_scopes] WHERE (scope IN (N'…'))
INSERT INTO [dbo].[_setu_scopes] ([scope], [version], [token], [saved_ms]) VALUES (N'…', 1, 1, …)
COMMIT TRANSACTION
SELECT 1
SELECT e.scope, entry, content, version FROM [dbo].[_setu_checkpoints] e JOIN [dbo].[_setu_scopes] s ON s.scope = e.scope WHERE (e.scope IN (N'…'))
BEGIN TRANSACTION
UPDATE [dbo].[_setu_scopes] SET saved_ms = … WHERE ((scope IN (N'…')) AND token = 1)
EXEC sp_getapplock N'setu schemas', 'Exclusive', 'Transaction'
SELECT SCHEMA_ID(N'dbo')
COMMIT TRANSACTION
BEGIN TRANSACTION
UPDATE [dbo].[_setu_scopes] SET saved_ms = … WHERE ((scope IN (N'…')) AND token = 1)
CREATE TABLE [dbo].[t] ([id] int NOT NULL, [v] nvarchar(max) COLLATE Latin1_General_100_BIN2, [valid_from] datetimeoffset(6) NOT NULL, [valid_to] datetimeoffset(6))
EXEC sp_addextendedproperty N'Made by Setu', N'v1', 'SCHEMA', N'dbo', 'TABLE', N't'
CREATE TABLE [dbo].[_setu_…] ([id] int)
EXEC sp_addextendedproperty N'Made by Setu', N'v1', 'SCHEMA', N'dbo', 'TABLE', N'_setu_…'
CREATE INDEX [_setu_…] ON [dbo].[t] ([id], [valid_to])
COMMIT TRANSACTION
BEGIN TRANSACTION
CREATE TABLE [#_setu_incoming_…] ([id] int, [v] nvarchar(max) COLLATE Latin1_General_100_BIN2, [_setu_row] bigint, [_setu_operation] bigint)
SAVE TRANSACTION setu_rows
INSERT INTO [#_setu_incoming_…] ([id], [v], [_setu_row], [_setu_operation]) VALUES (0, N'a', 0, NULL), (1, N'it''s', 1, NULL)
SELECT s.[_setu_row], CASE WHEN s.[_setu_operation] = 2 THEN CASE WHEN t.[id] IS NULL THEN 0 ELSE 3 END WHEN t.[id] IS NULL THEN 1 WHEN 1 = 1 AND NOT EXISTS (SELECT t.[id], CAST(t.[v] AS nvarchar(max)) COLLATE Latin1_General_100_BIN2, DATALENGTH(CAST(t.[v] AS nvarchar(max)) COLLATE Latin1_General_100_BIN2) INTERSECT SELECT s.[id], CAST(s.[v] AS nvarchar(max)) COLLATE Latin1_General_100_BIN2, DATALENGTH(CAST(s.[v] AS nvarchar(max)) COLLATE Latin1_General_100_BIN2)) THEN 2 ELSE 0 END FROM (SELECT * FROM [#_setu_incoming_…] c WHERE [_setu_row] > -299) s LEFT JOIN [dbo].[t] t ON t.[id] = s.[id] AND t.[valid_to] IS NULL
UPDATE t SET [valid_to] = N'… +00:00' FROM [dbo].[t] t JOIN [#_setu_incoming_…] s ON t.[id] = s.[id] WHERE t.[valid_to] IS NULL AND 1 = 1 AND NOT EXISTS (SELECT CAST(t.[v] AS nvarchar(max)) COLLATE Latin1_General_100_BIN2, DATALENGTH(CAST(t.[v] AS nvarchar(max)) COLLATE Latin1_General_100_BIN2) INTERSECT SELECT CAST(s.[v] AS nvarchar(max)) COLLATE Latin1_General_100_BIN2, DATALENGTH(CAST(s.[v] AS nvarchar(max)) COLLATE Latin1_General_100_BIN2))
IF EXISTS (SELECT 1 FROM sys.identity_columns WHERE object_id = OBJECT_ID(N'[dbo].[t]') AND CHARINDEX(QUOTENAME(name) COLLATE Latin1_General_100_BIN2, N'[id], [v], [valid_from]') > 0) SET IDENTITY_INSERT [dbo].[t] ON; INSERT INTO [dbo].[t] ([id], [v], [valid_from]) SELECT s.[id], s.[v], N'… +00:00' FROM [#_setu_incoming_…] s LEFT JOIN [dbo].[t] t ON t.[id] = s.[id] AND t.[valid_to] IS NULL WHERE t.[id] IS NULL; IF EXISTS (SELECT 1 FROM sys.identity_columns WHERE object_id = OBJECT_ID(N'[dbo].[t]') AND CHARINDEX(QUOTENAME(name) COLLATE Latin1_General_100_BIN2, N'[id], [v], [valid_from]') > 0) SET IDENTITY_INSERT [dbo].[t] OFF
INSERT INTO [dbo].[_setu_…] ([id]) VALUES (0), (1)
UPDATE [dbo].[_setu_scopes] SET saved_ms = … WHERE ((scope IN (N'…')) AND token = 1)
SELECT * FROM (SELECT [dbo].[t].[id] AS k0, ROW_NUMBER() OVER (ORDER BY [dbo].[t].[id] DESC) AS n FROM [dbo].[t] WHERE [valid_to] IS NULL AND NOT EXISTS (SELECT 1 FROM [dbo].[_setu_…] s WHERE s.[id] = [dbo].[t].[id])) r WHERE n <= 4
UPDATE [dbo].[t] SET [valid_to] = N'… +00:00' WHERE [valid_to] IS NULL AND NOT EXISTS (SELECT 1 FROM [dbo].[_setu_…] s WHERE s.[id] = [dbo].[t].[id])
SELECT CASE WHEN ([id] = 9) THEN 1 ELSE 0 END, HASHBYTES('SHA2_256', CAST([valid_from] AS varbinary(max))), HASHBYTES('SHA2_256', CAST([id] AS varbinary(max))), HASHBYTES('SHA2_256', CAST(CAST([v] AS nvarchar(max)) AS varbinary(max))) FROM [dbo].[t] WHERE (([id] = 9)) AND [valid_to] IS NULL
DELETE FROM [dbo].[_setu_checkpoints] WHERE ((scope IN (N'…')) AND (entry IN …
INSERT INTO [dbo].[_setu_checkpoints] ([scope], [entry], [content]) VALUES …
DROP TABLE IF EXISTS [dbo].[_setu_…]
DROP TABLE IF EXISTS [#_setu_incoming_…]
COMMIT TRANSACTION
IF @@TRANCOUNT > 0 ROLLBACK TRANSACTION
BEGIN TRANSACTION
UPDATE [dbo].[_setu_scopes] SET saved_ms = … WHERE ((scope IN (N'…')) AND token = 1)
DELETE FROM [dbo].[_setu_checkpoints] WHERE ((scope IN (N'…')) AND (entry IN …
INSERT INTO [dbo].[_setu_checkpoints] ([scope], [entry], [content]) VALUES …
COMMIT TRANSACTION
DECLARE @r int; EXEC @r = sp_releaseapplock N'setu …', 'Session'; SELECT @r
SET LANGUAGE us_english; SET ANSI_NULL_DFLT_ON ON; SET ANSI_WARNINGS, ANSI_PADDING, ANSI_NULLS, ARITHABORT, QUOTED_IDENTIFIER ON; SET NOCOUNT, XACT_ABORT, IMPLICIT_TRANSACTIONS, NUMERIC_ROUNDABORT OFF; SET DATEFORMAT ymd;
SELECT COALESCE(SCHEMA_NAME(), N'dbo')
SELECT o.object_id, RTRIM(o.type), CONVERT(nvarchar(23), o.create_date, 126), (SELECT COUNT(*) FROM sys.extended_properties p WHERE p.class = 1 AND p.major_id = o.object_id AND p.name = N'Made by Setu') FROM sys.objects o WHERE o.object_id = OBJECT_ID(N'[dbo].[t]')
SELECT i.name, i.is_unique, i.is_primary_key, COL_NAME(i.object_id, k.column_id) FROM sys.indexes i JOIN sys.index_columns k ON k.object_id = i.object_id AND k.index_id = i.index_id WHERE i.object_id = 7 AND i.is_disabled = 0 AND i.has_filter = 0 AND k.key_ordinal > 0 ORDER BY k.key_ordinal
SELECT c.name, c.is_nullable, c.default_object_id, c.is_identity, CASE WHEN c.is_computed = 1 OR c.generated_always_type > 0 OR c.system_type_id = 189 THEN 1 ELSE 0 END, CAST(COLLATIONPROPERTY(c.collation_name, 'CodePage') AS int), CASE WHEN c.system_type_id = 240 OR TYPE_NAME(c.user_type_id) = N'vector' THEN TYPE_NAME(c.user_type_id) ELSE TYPE_NAME(c.system_type_id) END, c.max_length, c.precision, c.scale, c.collation_name FROM sys.columns c WHERE c.object_id = 7 ORDER BY c.column_id
SELECT DISTINCT OBJECT_NAME(parent_object_id) FROM sys.foreign_keys WHERE referenced_object_id = 7 AND parent_object_id <> referenced_object_id AND is_disabled = 0
SELECT DISTINCT OBJECT_SCHEMA_NAME(referenced_object_id), OBJECT_NAME(referenced_object_id) FROM sys.foreign_keys WHERE parent_object_id = 7 AND is_disabled = 0
SELECT name FROM sys.indexes WHERE object_id = OBJECT_ID(N'[dbo].[t]') AND ignore_dup_key = 1
SELECT CASE WHEN EXISTS (SELECT 1 FROM [dbo].[t]) THEN 1 ELSE 0 END
SELECT CONCAT(service_broker_guid, N'/', name), CONCAT(SERVERPROPERTY('ServerName'), N''), COALESCE(SCHEMA_NAME(), N'') FROM sys.databases WHERE name = DB_NAME()
SELECT e.scope, entry, content, version FROM [dbo].[_setu_checkpoints] e JOIN [dbo].[_setu_scopes] s ON s.scope = e.scope WHERE (e.scope IN (N'…'))
SELECT e.scope, entry, content, version FROM [dbo].[_setu_checkpoints] e JOIN [dbo].[_setu_scopes] s ON s.scope = e.scope WHERE (e.scope IN (N'…'))
SELECT e.scope, entry, content, version FROM [dbo].[_setu_checkpoints] e JOIN [dbo].[_setu_scopes] s ON s.scope = e.scope WHERE (e.scope IN (N'…'))
SELECT e.scope, entry, content, version FROM [dbo].[_setu_checkpoints] e JOIN [dbo].[_setu_scopes] s ON s.scope = e.scope WHERE (e.scope IN (N'…'))
SELECT SCHEMA_NAME(schema_id), name FROM sys.tables WHERE LEFT(name, 11) = N'_setu_load_' AND APPLOCK_TEST('public', name, 'Exclusive', 'Session') = 1 AND HAS_PERMS_BY_NAME(QUOTENAME(SCHEMA_NAME(schema_id)), 'SCHEMA', 'ALTER') = 1
SET LANGUAGE us_english; SET ANSI_NULL_DFLT_ON ON; SET ANSI_WARNINGS, ANSI_PADDING, ANSI_NULLS, ARITHABORT, QUOTED_IDENTIFIER ON; SET NOCOUNT, XACT_ABORT, IMPLICIT_TRANSACTIONS, NUMERIC_ROUNDABORT OFF; SET DATEFORMAT ymd;
DECLARE @r int; EXEC @r = sp_getapplock N'setu …', 'Exclusive', 'Session', 0; SELECT @r
BEGIN TRANSACTION
UPDATE [dbo].[_setu_scopes] SET token = token + 1, saved_ms = … WHERE (scope IN (N'…'))
SELECT scope, token, version FROM [dbo].[_setu_scopes] WHERE (scope IN (N'…'))
INSERT INTO [dbo].[_setu_scopes] ([scope], [version], [token], [saved_ms]) VALUES (N'…', 1, 1, …)
COMMIT TRANSACTION
SELECT 1
SELECT e.scope, entry, content, version FROM [dbo].[_setu_checkpoints] e JOIN [dbo].[_setu_scopes] s ON s.scope = e.scope WHERE (e.scope IN (N'…'))
SELECT o.object_id, RTRIM(o.type), CONVERT(nvarchar(23), o.create_date, 126), (SELECT COUNT(*) FROM sys.extended_properties p WHERE p.class = 1 AND p.major_id = o.object_id AND p.name = N'Made by Setu') FROM sys.objects o WHERE o.object_id = OBJECT_ID(N'[dbo].[t]')
SELECT i.name, i.is_unique, i.is_primary_key, COL_NAME(i.object_id, k.column_id) FROM sys.indexes i JOIN sys.index_columns k ON k.object_id = i.object_id AND k.index_id = i.index_id WHERE i.object_id = 7 AND i.is_disabled = 0 AND i.has_filter = 0 AND k.key_ordinal > 0 ORDER BY k.key_ordinal
SELECT c.name, c.is_nullable, c.default_object_id, c.is_identity, CASE WHEN c.is_computed = 1 OR c.generated_always_type > 0 OR c.system_type_id = 189 THEN 1 ELSE 0 END, CAST(COLLATIONPROPERTY(c.collation_name, 'CodePage') AS int), CASE WHEN c.system_type_id = 240 OR TYPE_NAME(c.user_type_id) = N'vector' THEN TYPE_NAME(c.user_type_id) ELSE TYPE_NAME(c.system_type_id) END, c.max_length, c.precision, c.scale, c.collation_name FROM sys.columns c WHERE c.object_id = 7 ORDER BY c.column_id
SELECT DISTINCT OBJECT_NAME(parent_object_id) FROM sys.foreign_keys WHERE referenced_object_id = 7 AND parent_object_id <> referenced_object_id AND is_disabled = 0
SELECT DISTINCT OBJECT_SCHEMA_NAME(referenced_object_id), OBJECT_NAME(referenced_object_id) FROM sys.foreign_keys WHERE parent_object_id = 7 AND is_disabled = 0
SELECT name FROM sys.indexes WHERE object_id = OBJECT_ID(N'[dbo].[t]') AND ignore_dup_key = 1
BEGIN TRANSACTION
UPDATE [dbo].[_setu_scopes] SET saved_ms = … WHERE ((scope IN (N'…')) AND token = 1)
DROP TABLE IF EXISTS [dbo].[_setu_…]
ALTER TABLE [dbo].[t] DROP CONSTRAINT [PK]
ALTER TABLE [dbo].[t] ALTER COLUMN [id] int NOT NULL
ALTER TABLE [dbo].[t] ADD CONSTRAINT [PK] PRIMARY KEY ([id])
SELECT o.object_id, RTRIM(o.type), CONVERT(nvarchar(23), o.create_date, 126), (SELECT COUNT(*) FROM sys.extended_properties p WHERE p.class = 1 AND p.major_id = o.object_id AND p.name = N'Made by Setu') FROM sys.objects o WHERE o.object_id = OBJECT_ID(N'[dbo].[t]')
SELECT i.name, i.is_unique, i.is_primary_key, COL_NAME(i.object_id, k.column_id) FROM sys.indexes i JOIN sys.index_columns k ON k.object_id = i.object_id AND k.index_id = i.index_id WHERE i.object_id = 7 AND i.is_disabled = 0 AND i.has_filter = 0 AND k.key_ordinal > 0 ORDER BY k.key_ordinal
SELECT c.name, c.is_nullable, c.default_object_id, c.is_identity, CASE WHEN c.is_computed = 1 OR c.generated_always_type > 0 OR c.system_type_id = 189 THEN 1 ELSE 0 END, CAST(COLLATIONPROPERTY(c.collation_name, 'CodePage') AS int), CASE WHEN c.system_type_id = 240 OR TYPE_NAME(c.user_type_id) = N'vector' THEN TYPE_NAME(c.user_type_id) ELSE TYPE_NAME(c.system_type_id) END, c.max_length, c.precision, c.scale, c.collation_name FROM sys.columns c WHERE c.object_id = 7 ORDER BY c.column_id
SELECT DISTINCT OBJECT_NAME(parent_object_id) FROM sys.foreign_keys WHERE referenced_object_id = 7 AND parent_object_id <> referenced_object_id AND is_disabled = 0
SELECT DISTINCT OBJECT_SCHEMA_NAME(referenced_object_id), OBJECT_NAME(referenced_object_id) FROM sys.foreign_keys WHERE parent_object_id = 7 AND is_disabled = 0
SELECT name FROM sys.indexes WHERE object_id = OBJECT_ID(N'[dbo].[t]') AND ignore_dup_key = 1
COMMIT TRANSACTION
BEGIN TRANSACTION
SAVE TRANSACTION setu_rows
IF EXISTS (SELECT 1 FROM sys.identity_columns WHERE object_id = OBJECT_ID(N'[dbo].[t]') AND CHARINDEX(QUOTENAME(name) COLLATE Latin1_General_100_BIN2, N'[id], [v]') > 0) SET IDENTITY_INSERT [dbo].[t] ON; INSERT INTO [dbo].[t] ([id], [v]) VALUES (0, N'a'), (1, N'it''s'); IF EXISTS (SELECT 1 FROM sys.identity_columns WHERE object_id = OBJECT_ID(N'[dbo].[t]') AND CHARINDEX(QUOTENAME(name) COLLATE Latin1_General_100_BIN2, N'[id], [v]') > 0) SET IDENTITY_INSERT [dbo].[t] OFF
UPDATE [dbo].[_setu_scopes] SET saved_ms = … WHERE ((scope IN (N'…')) AND token = 1)
DELETE FROM [dbo].[_setu_checkpoints] WHERE ((scope IN (N'…')) AND (entry IN …
INSERT INTO [dbo].[_setu_checkpoints] ([scope], [entry], [content]) VALUES …
COMMIT TRANSACTION
IF @@TRANCOUNT > 0 ROLLBACK TRANSACTION
BEGIN TRANSACTION
UPDATE [dbo].[_setu_scopes] SET saved_ms = … WHERE ((scope IN (N'…')) AND token = 1)
DELETE FROM [dbo].[_setu_checkpoints] WHERE ((scope IN (N'…')) AND (entry IN …
INSERT INTO [dbo].[_setu_checkpoints] ([scope], [entry], [content]) VALUES …
COMMIT TRANSACTION
DECLARE @r int; EXEC @r = sp_releaseapplock N'setu …', 'Session'; SELECT @r
SET LANGUAGE us_english; SET ANSI_NULL_DFLT_ON ON; SET ANSI_WARNINGS, ANSI_PADDING, ANSI_NULLS, ARITHABORT, QUOTED_IDENTIFIER ON; SET NOCOUNT, XACT_ABORT, IMPLICIT_TRANSACTIONS, NUMERIC_ROUNDABORT OFF; SET DATEFORMAT ymd;
SELECT COALESCE(SCHEMA_NAME(), N'dbo')
SELECT o.object_id, RTRIM(o.type), CONVERT(nvarchar(23), o.create_date, 126), (SELECT COUNT(*) FROM sys.extended_properties p WHERE p.class = 1 AND p.major_id = o.object_id AND p.name = N'Made by Setu') FROM sys.objects o WHERE o.object_id = OBJECT_ID(N'[dbo].[t]')
SELECT i.name, i.is_unique, i.is_primary_key, COL_NAME(i.object_id, k.column_id) FROM sys.indexes i JOIN sys.index_columns k ON k.object_id = i.object_id AND k.index_id = i.index_id WHERE i.object_id = 7 AND i.is_disabled = 0 AND i.has_filter = 0 AND k.key_ordinal > 0 ORDER BY k.key_ordinal
SELECT c.name, c.is_nullable, c.default_object_id, c.is_identity, CASE WHEN c.is_computed = 1 OR c.generated_always_type > 0 OR c.system_type_id = 189 THEN 1 ELSE 0 END, CAST(COLLATIONPROPERTY(c.collation_name, 'CodePage') AS int), CASE WHEN c.system_type_id = 240 OR TYPE_NAME(c.user_type_id) = N'vector' THEN TYPE_NAME(c.user_type_id) ELSE TYPE_NAME(c.system_type_id) END, c.max_length, c.precision, c.scale, c.collation_name FROM sys.columns c WHERE c.object_id = 7 ORDER BY c.column_id
SELECT DISTINCT OBJECT_NAME(parent_object_id) FROM sys.foreign_keys WHERE referenced_object_id = 7 AND parent_object_id <> referenced_object_id AND is_disabled = 0
SELECT DISTINCT OBJECT_SCHEMA_NAME(referenced_object_id), OBJECT_NAME(referenced_object_id) FROM sys.foreign_keys WHERE parent_object_id = 7 AND is_disabled = 0
SELECT name FROM sys.indexes WHERE object_id = OBJECT_ID(N'[dbo].[t]') AND ignore_dup_key = 1
SELECT CASE WHEN EXISTS (SELECT 1 FROM [dbo].[t]) THEN 1 ELSE 0 END
SELECT CONCAT(service_broker_guid, N'/', name), CONCAT(SERVERPROPERTY('ServerName'), N''), COALESCE(SCHEMA_NAME(), N'') FROM sys.databases WHERE name = DB_NAME()
SELECT e.scope, entry, content, version FROM [dbo].[_setu_checkpoints] e JOIN [dbo].[_setu_scopes] s ON s.scope = e.scope WHERE (e.scope IN (N'…'))
SELECT e.scope, entry, content, version FROM [dbo].[_setu_checkpoints] e JOIN [dbo].[_setu_scopes] s ON s.scope = e.scope WHERE (e.scope IN (N'…'))
SELECT e.scope, entry, content, version FROM [dbo].[_setu_checkpoints] e JOIN [dbo].[_setu_scopes] s ON s.scope = e.scope WHERE (e.scope IN (N'…'))
SELECT e.scope, entry, content, version FROM [dbo].[_setu_checkpoints] e JOIN [dbo].[_setu_scopes] s ON s.scope = e.scope WHERE (e.scope IN (N'…'))
SELECT e.scope, entry, content, version FROM [dbo].[_setu_checkpoints] e JOIN [dbo].[_setu_scopes] s ON s.scope = e.scope WHERE (e.scope IN (N'…'))
SELECT e.scope, entry, content, version FROM [dbo].[_setu_checkpoints] e JOIN [dbo].[_setu_scopes] s ON s.scope = e.scope WHERE (e.scope IN (N'…'))
SELECT e.scope, entry, content, version FROM [dbo].[_setu_checkpoints] e JOIN [dbo].[_setu_scopes] s ON s.scope = e.scope WHERE (e.scope IN (N'…'))
SELECT SCHEMA_NAME(schema_id), name FROM sys.tables WHERE LEFT(name, 11) = N'_setu_load_' AND APPLOCK_TEST('public', name, 'Exclusive', 'Session') = 1 AND HAS_PERMS_BY_NAME(QUOTENAME(SCHEMA_NAME(schema_id)), 'SCHEMA', 'ALTER') = 1
SET LANGUAGE us_english; SET ANSI_NULL_DFLT_ON ON; SET ANSI_WARNINGS, ANSI_PADDING, ANSI_NULLS, ARITHABORT, QUOTED_IDENTIFIER ON; SET NOCOUNT, XACT_ABORT, IMPLICIT_TRANSACTIONS, NUMERIC_ROUNDABORT OFF; SET DATEFORMAT ymd;
DECLARE @r int; EXEC @r = sp_getapplock N'setu …', 'Exclusive', 'Session', 0; SELECT @r
BEGIN TRANSACTION
UPDATE [dbo].[_setu_scopes] SET token = token + 1, saved_ms = … WHERE (scope IN (N'…'))
SELECT scope, token, version FROM [dbo].[_setu_scopes] WHERE (scope IN (N'…'))
INSERT INTO [dbo].[_setu_scopes] ([scope], [version], [token], [saved_ms]) VALUES (N'…', 1, 1, …)
COMMIT TRANSACTION
SELECT 1
SELECT e.scope, entry, content, version FROM [dbo].[_setu_checkpoints] e JOIN [dbo].[_setu_scopes] s ON s.scope = e.scope WHERE (e.scope IN (N'…'))
SELECT o.object_id, RTRIM(o.type), CONVERT(nvarchar(23), o.create_date, 126), (SELECT COUNT(*) FROM sys.extended_properties p WHERE p.class = 1 AND p.major_id = o.object_id AND p.name = N'Made by Setu') FROM sys.objects o WHERE o.object_id = OBJECT_ID(N'[dbo].[t]')
SELECT i.name, i.is_unique, i.is_primary_key, COL_NAME(i.object_id, k.column_id) FROM sys.indexes i JOIN sys.index_columns k ON k.object_id = i.object_id AND k.index_id = i.index_id WHERE i.object_id = 7 AND i.is_disabled = 0 AND i.has_filter = 0 AND k.key_ordinal > 0 ORDER BY k.key_ordinal
SELECT c.name, c.is_nullable, c.default_object_id, c.is_identity, CASE WHEN c.is_computed = 1 OR c.generated_always_type > 0 OR c.system_type_id = 189 THEN 1 ELSE 0 END, CAST(COLLATIONPROPERTY(c.collation_name, 'CodePage') AS int), CASE WHEN c.system_type_id = 240 OR TYPE_NAME(c.user_type_id) = N'vector' THEN TYPE_NAME(c.user_type_id) ELSE TYPE_NAME(c.system_type_id) END, c.max_length, c.precision, c.scale, c.collation_name FROM sys.columns c WHERE c.object_id = 7 ORDER BY c.column_id
SELECT DISTINCT OBJECT_NAME(parent_object_id) FROM sys.foreign_keys WHERE referenced_object_id = 7 AND parent_object_id <> referenced_object_id AND is_disabled = 0
SELECT DISTINCT OBJECT_SCHEMA_NAME(referenced_object_id), OBJECT_NAME(referenced_object_id) FROM sys.foreign_keys WHERE parent_object_id = 7 AND is_disabled = 0
SELECT name FROM sys.indexes WHERE object_id = OBJECT_ID(N'[dbo].[t]') AND ignore_dup_key = 1
BEGIN TRANSACTION
UPDATE [dbo].[_setu_scopes] SET saved_ms = … WHERE ((scope IN (N'…')) AND token = 1)
DROP TABLE IF EXISTS [dbo].[_setu_…]
ALTER TABLE [dbo].[t] DROP CONSTRAINT [PK]
ALTER TABLE [dbo].[t] ALTER COLUMN [id] int NOT NULL
ALTER TABLE [dbo].[t] ADD CONSTRAINT [PK] PRIMARY KEY ([id])
SELECT o.object_id, RTRIM(o.type), CONVERT(nvarchar(23), o.create_date, 126), (SELECT COUNT(*) FROM sys.extended_properties p WHERE p.class = 1 AND p.major_id = o.object_id AND p.name = N'Made by Setu') FROM sys.objects o WHERE o.object_id = OBJECT_ID(N'[dbo].[t]')
SELECT i.name, i.is_unique, i.is_primary_key, COL_NAME(i.object_id, k.column_id) FROM sys.indexes i JOIN sys.index_columns k ON k.object_id = i.object_id AND k.index_id = i.index_id WHERE i.object_id = 7 AND i.is_disabled = 0 AND i.has_filter = 0 AND k.key_ordinal > 0 ORDER BY k.key_ordinal
SELECT c.name, c.is_nullable, c.default_object_id, c.is_identity, CASE WHEN c.is_computed = 1 OR c.generated_always_type > 0 OR c.system_type_id = 189 THEN 1 ELSE 0 END, CAST(COLLATIONPROPERTY(c.collation_name, 'CodePage') AS int), CASE WHEN c.system_type_id = 240 OR TYPE_NAME(c.user_type_id) = N'vector' THEN TYPE_NAME(c.user_type_id) ELSE TYPE_NAME(c.system_type_id) END, c.max_length, c.precision, c.scale, c.collation_name FROM sys.columns c WHERE c.object_id = 7 ORDER BY c.column_id
SELECT DISTINCT OBJECT_NAME(parent_object_id) FROM sys.foreign_keys WHERE referenced_object_id = 7 AND parent_object_id <> referenced_object_id AND is_disabled = 0
SELECT DISTINCT OBJECT_SCHEMA_NAME(referenced_object_id), OBJECT_NAME(referenced_object_id) FROM sys.foreign_keys WHERE parent_object_id = 7 AND is_disabled = 0
SELECT name FROM sys.indexes WHERE object_id = OBJECT_ID(N'[dbo].[t]') AND ignore_dup_key = 1
COMMIT TRANSACTION
BEGIN TRANSACTION
CREATE TABLE [#_setu_incoming_…] ([id] smallint, [v] nvarchar(max) COLLATE Latin1_General_100_BIN2, [_setu_row] bigint, [_setu_operation] bigint)
SAVE TRANSACTION setu_rows
INSERT INTO [#_setu_incoming_…] ([id], [v], [_setu_row], [_setu_operation]) VALUES (0, N'a', 0, NULL), (1, N'it''s', 1, NULL)
SELECT s.[_setu_row], CASE WHEN s.[_setu_operation] = 2 THEN CASE WHEN t.[id] IS NULL THEN 0 ELSE 3 END WHEN t.[id] IS NULL THEN 1 WHEN 1 = 1 AND NOT EXISTS (SELECT t.[id], CAST(t.[v] AS nvarchar(max)) COLLATE Latin1_General_100_BIN2, DATALENGTH(CAST(t.[v] AS nvarchar(max)) COLLATE Latin1_General_100_BIN2) INTERSECT SELECT s.[id], CAST(s.[v] AS nvarchar(max)) COLLATE Latin1_General_100_BIN2, DATALENGTH(CAST(s.[v] AS nvarchar(max)) COLLATE Latin1_General_100_BIN2)) THEN 2 ELSE 0 END FROM (SELECT * FROM [#_setu_incoming_…] c WHERE [_setu_row] > -299) s LEFT JOIN [dbo].[t] t ON t.[id] = s.[id] AND 1 = 1
UPDATE t SET [v] = s.[v] FROM [dbo].[t] t JOIN [#_setu_incoming_…] s ON t.[id] = s.[id] WHERE 1 = 1 AND NOT EXISTS (SELECT CAST(t.[v] AS nvarchar(max)) COLLATE Latin1_General_100_BIN2, DATALENGTH(CAST(t.[v] AS nvarchar(max)) COLLATE Latin1_General_100_BIN2) INTERSECT SELECT CAST(s.[v] AS nvarchar(max)) COLLATE Latin1_General_100_BIN2, DATALENGTH(CAST(s.[v] AS nvarchar(max)) COLLATE Latin1_General_100_BIN2))
IF EXISTS (SELECT 1 FROM sys.identity_columns WHERE object_id = OBJECT_ID(N'[dbo].[t]') AND CHARINDEX(QUOTENAME(name) COLLATE Latin1_General_100_BIN2, N'[id], [v]') > 0) SET IDENTITY_INSERT [dbo].[t] ON; INSERT INTO [dbo].[t] ([id], [v]) SELECT s.[id], s.[v] FROM [#_setu_incoming_…] s LEFT JOIN [dbo].[t] t ON t.[id] = s.[id] AND 1 = 1 WHERE t.[id] IS NULL; IF EXISTS (SELECT 1 FROM sys.identity_columns WHERE object_id = OBJECT_ID(N'[dbo].[t]') AND CHARINDEX(QUOTENAME(name) COLLATE Latin1_General_100_BIN2, N'[id], [v]') > 0) SET IDENTITY_INSERT [dbo].[t] OFF
UPDATE [dbo].[_setu_scopes] SET saved_ms = … WHERE ((scope IN (N'…')) AND token = 1)
DELETE FROM [dbo].[_setu_checkpoints] WHERE ((scope IN (N'…')) AND (entry IN …
INSERT INTO [dbo].[_setu_checkpoints] ([scope], [entry], [content]) VALUES …
DROP TABLE IF EXISTS [#_setu_incoming_…]
COMMIT TRANSACTION
IF @@TRANCOUNT > 0 ROLLBACK TRANSACTION
BEGIN TRANSACTION
UPDATE [dbo].[_setu_scopes] SET saved_ms = … WHERE ((scope IN (N'…')) AND token = 1)
DELETE FROM [dbo].[_setu_checkpoints] WHERE ((scope IN (N'…')) AND (entry IN …
INSERT INTO [dbo].[_setu_checkpoints] ([scope], [entry], [content]) VALUES …
COMMIT TRANSACTION
DECLARE @r int; EXEC @r = sp_releaseapplock N'setu …', 'Session'; SELECT @r
SET LANGUAGE us_english; SET ANSI_NULL_DFLT_ON ON; SET ANSI_WARNINGS, ANSI_PADDING, ANSI_NULLS, ARITHABORT, QUOTED_IDENTIFIER ON; SET NOCOUNT, XACT_ABORT, IMPLICIT_TRANSACTIONS, NUMERIC_ROUNDABORT OFF; SET DATEFORMAT ymd;
SELECT COALESCE(SCHEMA_NAME(), N'dbo')
SELECT o.object_id, RTRIM(o.type), CONVERT(nvarchar(23), o.create_date, 126), (SELECT COUNT(*) FROM sys.extended_properties p WHERE p.class = 1 AND p.major_id = o.object_id AND p.name = N'Made by Setu') FROM sys.objects o WHERE o.object_id = OBJECT_ID(N'[dbo].[t]')
SELECT i.name, i.is_unique, i.is_primary_key, COL_NAME(i.object_id, k.column_id) FROM sys.indexes i JOIN sys.index_columns k ON k.object_id = i.object_id AND k.index_id = i.index_id WHERE i.object_id = 7 AND i.is_disabled = 0 AND i.has_filter = 0 AND k.key_ordinal > 0 ORDER BY k.key_ordinal
SELECT c.name, c.is_nullable, c.default_object_id, c.is_identity, CASE WHEN c.is_computed = 1 OR c.generated_always_type > 0 OR c.system_type_id = 189 THEN 1 ELSE 0 END, CAST(COLLATIONPROPERTY(c.collation_name, 'CodePage') AS int), CASE WHEN c.system_type_id = 240 OR TYPE_NAME(c.user_type_id) = N'vector' THEN TYPE_NAME(c.user_type_id) ELSE TYPE_NAME(c.system_type_id) END, c.max_length, c.precision, c.scale, c.collation_name FROM sys.columns c WHERE c.object_id = 7 ORDER BY c.column_id
SELECT DISTINCT OBJECT_NAME(parent_object_id) FROM sys.foreign_keys WHERE referenced_object_id = 7 AND parent_object_id <> referenced_object_id AND is_disabled = 0
SELECT DISTINCT OBJECT_SCHEMA_NAME(referenced_object_id), OBJECT_NAME(referenced_object_id) FROM sys.foreign_keys WHERE parent_object_id = 7 AND is_disabled = 0
SELECT name FROM sys.indexes WHERE object_id = OBJECT_ID(N'[dbo].[t]') AND ignore_dup_key = 1
SELECT SCHEMA_ID(N'dbo')
SELECT HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'CREATE TABLE'), HAS_PERMS_BY_NAME(N'[dbo]', 'SCHEMA', 'ALTER')
SELECT SCHEMA_ID(N'dbo')
SELECT CASE WHEN EXISTS (SELECT 1 FROM [dbo].[t]) THEN 1 ELSE 0 END
SELECT CONCAT(service_broker_guid, N'/', name), CONCAT(SERVERPROPERTY('ServerName'), N''), COALESCE(SCHEMA_NAME(), N'') FROM sys.databases WHERE name = DB_NAME()
SELECT e.scope, entry, content, version FROM [dbo].[_setu_checkpoints] e JOIN [dbo].[_setu_scopes] s ON s.scope = e.scope WHERE (e.scope IN (N'…'))
SELECT e.scope, entry, content, version FROM [dbo].[_setu_checkpoints] e JOIN [dbo].[_setu_scopes] s ON s.scope = e.scope WHERE (e.scope IN (N'…'))
SELECT e.scope, entry, content, version FROM [dbo].[_setu_checkpoints] e JOIN [dbo].[_setu_scopes] s ON s.scope = e.scope WHERE (e.scope IN (N'…'))
SELECT e.scope, entry, content, version FROM [dbo].[_setu_checkpoints] e JOIN [dbo].[_setu_scopes] s ON s.scope = e.scope WHERE (e.scope IN (N'…'))
SELECT e.scope, entry, content, version FROM [dbo].[_setu_checkpoints] e JOIN [dbo].[_setu_scopes] s ON s.scope = e.scope WHERE (e.scope IN (N'…'))
SELECT e.scope, entry, content, version FROM [dbo].[_setu_checkpoints] e JOIN [dbo].[_setu_scopes] s ON s.scope = e.scope WHERE (e.scope IN (N'…'))
SELECT e.scope, entry, content, version FROM [dbo].[_setu_checkpoints] e JOIN [dbo].[_setu_scopes] s ON s.scope = e.scope WHERE (e.scope IN (N'…'))
SELECT SCHEMA_NAME(schema_id), name FROM sys.tables WHERE LEFT(name, 11) = N'_setu_load_' AND APPLOCK_TEST('public', name, 'Exclusive', 'Session') = 1 AND HAS_PERMS_BY_NAME(QUOTENAME(SCHEMA_NAME(schema_id)), 'SCHEMA', 'ALTER') = 1
SET LANGUAGE us_english; SET ANSI_NULL_DFLT_ON ON; SET ANSI_WARNINGS, ANSI_PADDING, ANSI_NULLS, ARITHABORT, QUOTED_IDENTIFIER ON; SET NOCOUNT, XACT_ABORT, IMPLICIT_TRANSACTIONS, NUMERIC_ROUNDABORT OFF; SET DATEFORMAT ymd;
DECLARE @r int; EXEC @r = sp_getapplock N'setu …', 'Exclusive', 'Session', 0; SELECT @r
BEGIN TRANSACTION
UPDATE [dbo].[_setu_scopes] SET token = token + 1, saved_ms = … WHERE (scope IN (N'…'))
SELECT scope, token, version FROM [dbo].[_setu_scopes] WHERE (scope IN (N'…'))
INSERT INTO [dbo].[_setu_scopes] ([scope], [version], [token], [saved_ms]) VALUES (N'…', 1, 1, …)
COMMIT TRANSACTION
SELECT 1
SELECT e.scope, entry, content, version FROM [dbo].[_setu_checkpoints] e JOIN [dbo].[_setu_scopes] s ON s.scope = e.scope WHERE (e.scope IN (N'…'))
SELECT o.object_id, RTRIM(o.type), CONVERT(nvarchar(23), o.create_date, 126), (SELECT COUNT(*) FROM sys.extended_properties p WHERE p.class = 1 AND p.major_id = o.object_id AND p.name = N'Made by Setu') FROM sys.objects o WHERE o.object_id = OBJECT_ID(N'[dbo].[t]')
SELECT i.name, i.is_unique, i.is_primary_key, COL_NAME(i.object_id, k.column_id) FROM sys.indexes i JOIN sys.index_columns k ON k.object_id = i.object_id AND k.index_id = i.index_id WHERE i.object_id = 7 AND i.is_disabled = 0 AND i.has_filter = 0 AND k.key_ordinal > 0 ORDER BY k.key_ordinal
SELECT c.name, c.is_nullable, c.default_object_id, c.is_identity, CASE WHEN c.is_computed = 1 OR c.generated_always_type > 0 OR c.system_type_id = 189 THEN 1 ELSE 0 END, CAST(COLLATIONPROPERTY(c.collation_name, 'CodePage') AS int), CASE WHEN c.system_type_id = 240 OR TYPE_NAME(c.user_type_id) = N'vector' THEN TYPE_NAME(c.user_type_id) ELSE TYPE_NAME(c.system_type_id) END, c.max_length, c.precision, c.scale, c.collation_name FROM sys.columns c WHERE c.object_id = 7 ORDER BY c.column_id
SELECT DISTINCT OBJECT_NAME(parent_object_id) FROM sys.foreign_keys WHERE referenced_object_id = 7 AND parent_object_id <> referenced_object_id AND is_disabled = 0
SELECT DISTINCT OBJECT_SCHEMA_NAME(referenced_object_id), OBJECT_NAME(referenced_object_id) FROM sys.foreign_keys WHERE parent_object_id = 7 AND is_disabled = 0
SELECT name FROM sys.indexes WHERE object_id = OBJECT_ID(N'[dbo].[t]') AND ignore_dup_key = 1
BEGIN TRANSACTION
UPDATE [dbo].[_setu_scopes] SET saved_ms = … WHERE ((scope IN (N'…')) AND token = 1)
EXEC sp_getapplock N'setu schemas', 'Exclusive', 'Transaction'
SELECT SCHEMA_ID(N'dbo')
COMMIT TRANSACTION
BEGIN TRANSACTION
UPDATE [dbo].[_setu_scopes] SET saved_ms = … WHERE ((scope IN (N'…')) AND token = 1)
DROP TABLE IF EXISTS [dbo].[_setu_…]
ALTER TABLE [dbo].[t] DROP CONSTRAINT [PK]
ALTER TABLE [dbo].[t] ALTER COLUMN [id] int NOT NULL
ALTER TABLE [dbo].[t] ADD CONSTRAINT [PK] PRIMARY KEY ([id])
SELECT o.object_id, RTRIM(o.type), CONVERT(nvarchar(23), o.create_date, 126), (SELECT COUNT(*) FROM sys.extended_properties p WHERE p.class = 1 AND p.major_id = o.object_id AND p.name = N'Made by Setu') FROM sys.objects o WHERE o.object_id = OBJECT_ID(N'[dbo].[t]')
SELECT i.name, i.is_unique, i.is_primary_key, COL_NAME(i.object_id, k.column_id) FROM sys.indexes i JOIN sys.index_columns k ON k.object_id = i.object_id AND k.index_id = i.index_id WHERE i.object_id = 7 AND i.is_disabled = 0 AND i.has_filter = 0 AND k.key_ordinal > 0 ORDER BY k.key_ordinal
SELECT c.name, c.is_nullable, c.default_object_id, c.is_identity, CASE WHEN c.is_computed = 1 OR c.generated_always_type > 0 OR c.system_type_id = 189 THEN 1 ELSE 0 END, CAST(COLLATIONPROPERTY(c.collation_name, 'CodePage') AS int), CASE WHEN c.system_type_id = 240 OR TYPE_NAME(c.user_type_id) = N'vector' THEN TYPE_NAME(c.user_type_id) ELSE TYPE_NAME(c.system_type_id) END, c.max_length, c.precision, c.scale, c.collation_name FROM sys.columns c WHERE c.object_id = 7 ORDER BY c.column_id
SELECT DISTINCT OBJECT_NAME(parent_object_id) FROM sys.foreign_keys WHERE referenced_object_id = 7 AND parent_object_id <> referenced_object_id AND is_disabled = 0
SELECT DISTINCT OBJECT_SCHEMA_NAME(referenced_object_id), OBJECT_NAME(referenced_object_id) FROM sys.foreign_keys WHERE parent_object_id = 7 AND is_disabled = 0
SELECT name FROM sys.indexes WHERE object_id = OBJECT_ID(N'[dbo].[t]') AND ignore_dup_key = 1
CREATE TABLE [dbo].[_setu_…] ([id] smallint)
EXEC sp_addextendedproperty N'Made by Setu', N'v1', 'SCHEMA', N'dbo', 'TABLE', N'_setu_…'
COMMIT TRANSACTION
BEGIN TRANSACTION
CREATE TABLE [#_setu_incoming_…] ([id] smallint, [v] nvarchar(max) COLLATE Latin1_General_100_BIN2, [_setu_row] bigint, [_setu_operation] bigint)
SAVE TRANSACTION setu_rows
INSERT INTO [#_setu_incoming_…] ([id], [v], [_setu_row], [_setu_operation]) VALUES (0, N'a', 0, NULL), (1, N'it''s', 1, NULL)
SELECT s.[_setu_row], CASE WHEN s.[_setu_operation] = 2 THEN CASE WHEN t.[id] IS NULL THEN 0 ELSE 3 END WHEN t.[id] IS NULL THEN 1 WHEN 1 = 1 AND NOT EXISTS (SELECT t.[id], CAST(t.[v] AS nvarchar(max)) COLLATE Latin1_General_100_BIN2, DATALENGTH(CAST(t.[v] AS nvarchar(max)) COLLATE Latin1_General_100_BIN2) INTERSECT SELECT s.[id], CAST(s.[v] AS nvarchar(max)) COLLATE Latin1_General_100_BIN2, DATALENGTH(CAST(s.[v] AS nvarchar(max)) COLLATE Latin1_General_100_BIN2)) THEN 2 ELSE 0 END FROM (SELECT * FROM [#_setu_incoming_…] c WHERE [_setu_row] > -299) s LEFT JOIN [dbo].[t] t ON t.[id] = s.[id] AND 1 = 1
UPDATE t SET [v] = s.[v] FROM [dbo].[t] t JOIN [#_setu_incoming_…] s ON t.[id] = s.[id] WHERE 1 = 1 AND NOT EXISTS (SELECT CAST(t.[v] AS nvarchar(max)) COLLATE Latin1_General_100_BIN2, DATALENGTH(CAST(t.[v] AS nvarchar(max)) COLLATE Latin1_General_100_BIN2) INTERSECT SELECT CAST(s.[v] AS nvarchar(max)) COLLATE Latin1_General_100_BIN2, DATALENGTH(CAST(s.[v] AS nvarchar(max)) COLLATE Latin1_General_100_BIN2))
IF EXISTS (SELECT 1 FROM sys.identity_columns WHERE object_id = OBJECT_ID(N'[dbo].[t]') AND CHARINDEX(QUOTENAME(name) COLLATE Latin1_General_100_BIN2, N'[id], [v]') > 0) SET IDENTITY_INSERT [dbo].[t] ON; INSERT INTO [dbo].[t] ([id], [v]) SELECT s.[id], s.[v] FROM [#_setu_incoming_…] s LEFT JOIN [dbo].[t] t ON t.[id] = s.[id] AND 1 = 1 WHERE t.[id] IS NULL; IF EXISTS (SELECT 1 FROM sys.identity_columns WHERE object_id = OBJECT_ID(N'[dbo].[t]') AND CHARINDEX(QUOTENAME(name) COLLATE Latin1_General_100_BIN2, N'[id], [v]') > 0) SET IDENTITY_INSERT [dbo].[t] OFF
INSERT INTO [dbo].[_setu_…] ([id]) VALUES (0), (1)
UPDATE [dbo].[_setu_scopes] SET saved_ms = … WHERE ((scope IN (N'…')) AND token = 1)
SELECT * FROM (SELECT [dbo].[t].[id] AS k0, ROW_NUMBER() OVER (ORDER BY [dbo].[t].[id] DESC) AS n FROM [dbo].[t] WHERE NOT EXISTS (SELECT 1 FROM [dbo].[_setu_…] s WHERE s.[id] = [dbo].[t].[id])) r WHERE n <= 4
DELETE FROM [dbo].[t] WHERE NOT EXISTS (SELECT 1 FROM [dbo].[_setu_…] s WHERE s.[id] = [dbo].[t].[id])
SELECT CASE WHEN ([id] = 9) THEN 1 ELSE 0 END, HASHBYTES('SHA2_256', CAST([id] AS varbinary(max))), HASHBYTES('SHA2_256', CAST(CAST([v] AS nvarchar(max)) AS varbinary(max))) FROM [dbo].[t] WHERE (([id] = 9))
DELETE FROM [dbo].[_setu_checkpoints] WHERE ((scope IN (N'…')) AND (entry IN …
INSERT INTO [dbo].[_setu_checkpoints] ([scope], [entry], [content]) VALUES …
DROP TABLE IF EXISTS [dbo].[_setu_…]
DROP TABLE IF EXISTS [#_setu_incoming_…]
COMMIT TRANSACTION
IF @@TRANCOUNT > 0 ROLLBACK TRANSACTION
BEGIN TRANSACTION
UPDATE [dbo].[_setu_scopes] SET saved_ms = … WHERE ((scope IN (N'…')) AND token = 1)
DELETE FROM [dbo].[_setu_checkpoints] WHERE ((scope IN (N'…')) AND (entry IN …
INSERT INTO [dbo].[_setu_checkpoints] ([scope], [entry], [content]) VALUES …
COMMIT TRANSACTION
DECLARE @r int; EXEC @r = sp_releaseapplock N'setu …', 'Session'; SELECT @r
SET LANGUAGE us_english; SET ANSI_NULL_DFLT_ON ON; SET ANSI_WARNINGS, ANSI_PADDING, ANSI_NULLS, ARITHABORT, QUOTED_IDENTIFIER ON; SET NOCOUNT, XACT_ABORT, IMPLICIT_TRANSACTIONS, NUMERIC_ROUNDABORT OFF; SET DATEFORMAT ymd;
SELECT COALESCE(SCHEMA_NAME(), N'dbo')
SELECT o.object_id, RTRIM(o.type), CONVERT(nvarchar(23), o.create_date, 126), (SELECT COUNT(*) FROM sys.extended_properties p WHERE p.class = 1 AND p.major_id = o.object_id AND p.name = N'Made by Setu') FROM sys.objects o WHERE o.object_id = OBJECT_ID(N'[dbo].[t]')
SELECT i.name, i.is_unique, i.is_primary_key, COL_NAME(i.object_id, k.column_id) FROM sys.indexes i JOIN sys.index_columns k ON k.object_id = i.object_id AND k.index_id = i.index_id WHERE i.object_id = 7 AND i.is_disabled = 0 AND i.has_filter = 0 AND k.key_ordinal > 0 ORDER BY k.key_ordinal
SELECT c.name, c.is_nullable, c.default_object_id, c.is_identity, CASE WHEN c.is_computed = 1 OR c.generated_always_type > 0 OR c.system_type_id = 189 THEN 1 ELSE 0 END, CAST(COLLATIONPROPERTY(c.collation_name, 'CodePage') AS int), CASE WHEN c.system_type_id = 240 OR TYPE_NAME(c.user_type_id) = N'vector' THEN TYPE_NAME(c.user_type_id) ELSE TYPE_NAME(c.system_type_id) END, c.max_length, c.precision, c.scale, c.collation_name FROM sys.columns c WHERE c.object_id = 7 ORDER BY c.column_id
SELECT DISTINCT OBJECT_NAME(parent_object_id) FROM sys.foreign_keys WHERE referenced_object_id = 7 AND parent_object_id <> referenced_object_id AND is_disabled = 0
SELECT DISTINCT OBJECT_SCHEMA_NAME(referenced_object_id), OBJECT_NAME(referenced_object_id) FROM sys.foreign_keys WHERE parent_object_id = 7 AND is_disabled = 0
SELECT name FROM sys.indexes WHERE object_id = OBJECT_ID(N'[dbo].[t]') AND ignore_dup_key = 1
SELECT SCHEMA_ID(N'dbo')
SELECT HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'CREATE TABLE'), HAS_PERMS_BY_NAME(N'[dbo]', 'SCHEMA', 'ALTER')
SELECT SCHEMA_ID(N'dbo')
SELECT CASE WHEN EXISTS (SELECT 1 FROM [dbo].[t]) THEN 1 ELSE 0 END
SELECT CONCAT(service_broker_guid, N'/', name), CONCAT(SERVERPROPERTY('ServerName'), N''), COALESCE(SCHEMA_NAME(), N'') FROM sys.databases WHERE name = DB_NAME()
SELECT e.scope, entry, content, version FROM [dbo].[_setu_checkpoints] e JOIN [dbo].[_setu_scopes] s ON s.scope = e.scope WHERE (e.scope IN (N'…'))
SELECT e.scope, entry, content, version FROM [dbo].[_setu_checkpoints] e JOIN [dbo].[_setu_scopes] s ON s.scope = e.scope WHERE (e.scope IN (N'…'))
SELECT e.scope, entry, content, version FROM [dbo].[_setu_checkpoints] e JOIN [dbo].[_setu_scopes] s ON s.scope = e.scope WHERE (e.scope IN (N'…'))
SELECT e.scope, entry, content, version FROM [dbo].[_setu_checkpoints] e JOIN [dbo].[_setu_scopes] s ON s.scope = e.scope WHERE (e.scope IN (N'…'))
SELECT SCHEMA_NAME(schema_id), name FROM sys.tables WHERE LEFT(name, 11) = N'_setu_load_' AND APPLOCK_TEST('public', name, 'Exclusive', 'Session') = 1 AND HAS_PERMS_BY_NAME(QUOTENAME(SCHEMA_NAME(schema_id)), 'SCHEMA', 'ALTER') = 1
SET LANGUAGE us_english; SET ANSI_NULL_DFLT_ON ON; SET ANSI_WARNINGS, ANSI_PADDING, ANSI_NULLS, ARITHABORT, QUOTED_IDENTIFIER ON; SET NOCOUNT, XACT_ABORT, IMPLICIT_TRANSACTIONS, NUMERIC_ROUNDABORT OFF; SET DATEFORMAT ymd;
DECLARE @r int; EXEC @r = sp_getapplock N'setu …', 'Exclusive', 'Session', 0; SELECT @r
BEGIN TRANSACTION
UPDATE [dbo].[_setu_scopes] SET token = token + 1, saved_ms = … WHERE (scope IN (N'…'))
SELECT scope, token, version FROM [dbo].[_setu_scopes] WHERE (scope IN (N'…'))
INSERT INTO [dbo].[_setu_scopes] ([scope], [version], [token], [saved_ms]) VALUES (N'…', 1, 1, …)
COMMIT TRANSACTION
SELECT 1
SELECT e.scope, entry, content, version FROM [dbo].[_setu_checkpoints] e JOIN [dbo].[_setu_scopes] s ON s.scope = e.scope WHERE (e.scope IN (N'…'))
SELECT o.object_id, RTRIM(o.type), CONVERT(nvarchar(23), o.create_date, 126), (SELECT COUNT(*) FROM sys.extended_properties p WHERE p.class = 1 AND p.major_id = o.object_id AND p.name = N'Made by Setu') FROM sys.objects o WHERE o.object_id = OBJECT_ID(N'[dbo].[t]')
SELECT i.name, i.is_unique, i.is_primary_key, COL_NAME(i.object_id, k.column_id) FROM sys.indexes i JOIN sys.index_columns k ON k.object_id = i.object_id AND k.index_id = i.index_id WHERE i.object_id = 7 AND i.is_disabled = 0 AND i.has_filter = 0 AND k.key_ordinal > 0 ORDER BY k.key_ordinal
SELECT c.name, c.is_nullable, c.default_object_id, c.is_identity, CASE WHEN c.is_computed = 1 OR c.generated_always_type > 0 OR c.system_type_id = 189 THEN 1 ELSE 0 END, CAST(COLLATIONPROPERTY(c.collation_name, 'CodePage') AS int), CASE WHEN c.system_type_id = 240 OR TYPE_NAME(c.user_type_id) = N'vector' THEN TYPE_NAME(c.user_type_id) ELSE TYPE_NAME(c.system_type_id) END, c.max_length, c.precision, c.scale, c.collation_name FROM sys.columns c WHERE c.object_id = 7 ORDER BY c.column_id
SELECT DISTINCT OBJECT_NAME(parent_object_id) FROM sys.foreign_keys WHERE referenced_object_id = 7 AND parent_object_id <> referenced_object_id AND is_disabled = 0
SELECT DISTINCT OBJECT_SCHEMA_NAME(referenced_object_id), OBJECT_NAME(referenced_object_id) FROM sys.foreign_keys WHERE parent_object_id = 7 AND is_disabled = 0
SELECT name FROM sys.indexes WHERE object_id = OBJECT_ID(N'[dbo].[t]') AND ignore_dup_key = 1
BEGIN TRANSACTION
UPDATE [dbo].[_setu_scopes] SET saved_ms = … WHERE ((scope IN (N'…')) AND token = 1)
EXEC sp_getapplock N'setu schemas', 'Exclusive', 'Transaction'
SELECT SCHEMA_ID(N'dbo')
COMMIT TRANSACTION
BEGIN TRANSACTION
UPDATE [dbo].[_setu_scopes] SET saved_ms = … WHERE ((scope IN (N'…')) AND token = 1)
DROP TABLE IF EXISTS [dbo].[_setu_…]
ALTER TABLE [dbo].[t] DROP CONSTRAINT [PK]
ALTER TABLE [dbo].[t] ALTER COLUMN [id] int NOT NULL
ALTER TABLE [dbo].[t] ADD CONSTRAINT [PK] PRIMARY KEY ([id])
SELECT o.object_id, RTRIM(o.type), CONVERT(nvarchar(23), o.create_date, 126), (SELECT COUNT(*) FROM sys.extended_properties p WHERE p.class = 1 AND p.major_id = o.object_id AND p.name = N'Made by Setu') FROM sys.objects o WHERE o.object_id = OBJECT_ID(N'[dbo].[t]')
SELECT i.name, i.is_unique, i.is_primary_key, COL_NAME(i.object_id, k.column_id) FROM sys.indexes i JOIN sys.index_columns k ON k.object_id = i.object_id AND k.index_id = i.index_id WHERE i.object_id = 7 AND i.is_disabled = 0 AND i.has_filter = 0 AND k.key_ordinal > 0 ORDER BY k.key_ordinal
SELECT c.name, c.is_nullable, c.default_object_id, c.is_identity, CASE WHEN c.is_computed = 1 OR c.generated_always_type > 0 OR c.system_type_id = 189 THEN 1 ELSE 0 END, CAST(COLLATIONPROPERTY(c.collation_name, 'CodePage') AS int), CASE WHEN c.system_type_id = 240 OR TYPE_NAME(c.user_type_id) = N'vector' THEN TYPE_NAME(c.user_type_id) ELSE TYPE_NAME(c.system_type_id) END, c.max_length, c.precision, c.scale, c.collation_name FROM sys.columns c WHERE c.object_id = 7 ORDER BY c.column_id
SELECT DISTINCT OBJECT_NAME(parent_object_id) FROM sys.foreign_keys WHERE referenced_object_id = 7 AND parent_object_id <> referenced_object_id AND is_disabled = 0
SELECT DISTINCT OBJECT_SCHEMA_NAME(referenced_object_id), OBJECT_NAME(referenced_object_id) FROM sys.foreign_keys WHERE parent_object_id = 7 AND is_disabled = 0
SELECT name FROM sys.indexes WHERE object_id = OBJECT_ID(N'[dbo].[t]') AND ignore_dup_key = 1
CREATE TABLE [dbo].[_setu_…] ([id] smallint NOT NULL, [v] nvarchar(max) COLLATE Latin1_General_100_BIN2)
EXEC sp_addextendedproperty N'Made by Setu', N'v1', 'SCHEMA', N'dbo', 'TABLE', N'_setu_…'
COMMIT TRANSACTION
BEGIN TRANSACTION
SAVE TRANSACTION setu_rows
INSERT INTO [dbo].[_setu_…] ([id], [v]) VALUES (0, N'a'), (1, N'it''s')
UPDATE [dbo].[_setu_scopes] SET saved_ms = … WHERE ((scope IN (N'…')) AND token = 1)
SELECT o.object_id, RTRIM(o.type), CONVERT(nvarchar(23), o.create_date, 126), (SELECT COUNT(*) FROM sys.extended_properties p WHERE p.class = 1 AND p.major_id = o.object_id AND p.name = N'Made by Setu') FROM sys.objects o WHERE o.object_id = OBJECT_ID(N'[dbo].[t]')
SELECT i.name, i.is_unique, i.is_primary_key, COL_NAME(i.object_id, k.column_id) FROM sys.indexes i JOIN sys.index_columns k ON k.object_id = i.object_id AND k.index_id = i.index_id WHERE i.object_id = 7 AND i.is_disabled = 0 AND i.has_filter = 0 AND k.key_ordinal > 0 ORDER BY k.key_ordinal
SELECT c.name, c.is_nullable, c.default_object_id, c.is_identity, CASE WHEN c.is_computed = 1 OR c.generated_always_type > 0 OR c.system_type_id = 189 THEN 1 ELSE 0 END, CAST(COLLATIONPROPERTY(c.collation_name, 'CodePage') AS int), CASE WHEN c.system_type_id = 240 OR TYPE_NAME(c.user_type_id) = N'vector' THEN TYPE_NAME(c.user_type_id) ELSE TYPE_NAME(c.system_type_id) END, c.max_length, c.precision, c.scale, c.collation_name FROM sys.columns c WHERE c.object_id = 7 ORDER BY c.column_id
SELECT DISTINCT OBJECT_NAME(parent_object_id) FROM sys.foreign_keys WHERE referenced_object_id = 7 AND parent_object_id <> referenced_object_id AND is_disabled = 0
SELECT DISTINCT OBJECT_SCHEMA_NAME(referenced_object_id), OBJECT_NAME(referenced_object_id) FROM sys.foreign_keys WHERE parent_object_id = 7 AND is_disabled = 0
SELECT name FROM sys.indexes WHERE object_id = OBJECT_ID(N'[dbo].[t]') AND ignore_dup_key = 1
DELETE FROM [dbo].[t]
IF EXISTS (SELECT 1 FROM sys.identity_columns WHERE object_id = OBJECT_ID(N'[dbo].[t]') AND CHARINDEX(QUOTENAME(name) COLLATE Latin1_General_100_BIN2, N'[id], [v]') > 0) SET IDENTITY_INSERT [dbo].[t] ON; INSERT INTO [dbo].[t] ([id], [v]) SELECT [id], [v] FROM [dbo].[_setu_…]; IF EXISTS (SELECT 1 FROM sys.identity_columns WHERE object_id = OBJECT_ID(N'[dbo].[t]') AND CHARINDEX(QUOTENAME(name) COLLATE Latin1_General_100_BIN2, N'[id], [v]') > 0) SET IDENTITY_INSERT [dbo].[t] OFF
DELETE FROM [dbo].[_setu_checkpoints] WHERE ((scope IN (N'…')) AND (entry IN …
INSERT INTO [dbo].[_setu_checkpoints] ([scope], [entry], [content]) VALUES …
DROP TABLE IF EXISTS [dbo].[_setu_…]
COMMIT TRANSACTION
IF @@TRANCOUNT > 0 ROLLBACK TRANSACTION
BEGIN TRANSACTION
UPDATE [dbo].[_setu_scopes] SET saved_ms = … WHERE ((scope IN (N'…')) AND token = 1)
DELETE FROM [dbo].[_setu_checkpoints] WHERE ((scope IN (N'…')) AND (entry IN …
INSERT INTO [dbo].[_setu_checkpoints] ([scope], [entry], [content]) VALUES …
COMMIT TRANSACTION
DECLARE @r int; EXEC @r = sp_releaseapplock N'setu …', 'Session'; SELECT @r
