BEGIN TRANSACTION;
CREATE TABLE setu_agents (
	name TEXT NOT NULL, 
	digest TEXT, 
	created_at TEXT, 
	seen_at TEXT, 
	revoked_at TEXT, 
	PRIMARY KEY (name)
);
INSERT INTO "setu_agents" VALUES('branch','e4bc6cc53e1cb79d3eb1f18c80d9d01354771251689497237c353af2817dc229','2026-12-31T14:37:51.086741+00:00',NULL,NULL);
CREATE TABLE setu_alerts (
	id INTEGER NOT NULL, 
	pipeline TEXT, 
	rule TEXT, 
	message TEXT, 
	run_id TEXT, 
	status TEXT, 
	raised_at TEXT, 
	acknowledged_at TEXT, 
	acknowledged_by TEXT, 
	resolved_at TEXT, 
	unsent JSON, 
	tries INTEGER, 
	error TEXT, 
	send_at TEXT, 
	PRIMARY KEY (id)
);
CREATE TABLE setu_allowed (
	kind TEXT NOT NULL, 
	value TEXT NOT NULL, 
	PRIMARY KEY (kind, value)
);
CREATE TABLE setu_attempts (
	id TEXT NOT NULL, 
	number INTEGER NOT NULL, 
	job TEXT, 
	part TEXT, 
	worker TEXT, 
	status TEXT, 
	error TEXT, 
	started_at TEXT, 
	finished_at TEXT, 
	PRIMARY KEY (id, number)
);
CREATE TABLE setu_audit (
	id INTEGER NOT NULL, 
	at TEXT, 
	actor TEXT, 
	action TEXT, 
	subject TEXT, 
	reason TEXT, 
	details JSON, 
	PRIMARY KEY (id)
);
INSERT INTO "setu_audit" VALUES(1,'2026-12-31T14:37:51.084987+00:00','someone','token.add','reader','','{"role": "viewer", "permissions": []}');
INSERT INTO "setu_audit" VALUES(2,'2026-12-31T14:37:51.088117+00:00','someone','agent.add','branch','','{}');
INSERT INTO "setu_audit" VALUES(3,'2026-12-31T14:37:51.120996+00:00','someone','run.start','orders','','{"job": "20261231T143751-f08f1841", "params": {"LEAST": "1"}, "full_refresh": false, "restart": false, "follow": false}');
CREATE TABLE setu_checkpoints (
	scope TEXT NOT NULL, 
	entry TEXT NOT NULL, 
	value BLOB, 
	PRIMARY KEY (scope, entry)
);
INSERT INTO "setu_checkpoints" VALUES('d987a90cfae37c0e756dc76f','ledger/0',X'FFFFFFFF380100001000000000000A000C000600050008000A000000000104000C0000000800080000000400080000000400000005000000DC000000A000000064000000340000000400000048FFFFFF00000106100000001C000000040000000000000004000000676F6E6500000000040004000400000074FFFFFF000001021000000018000000040000000000000007000000636F6E74656E74006AFFFFFF40000000A0FFFFFF000001021000000020000000040000000000000006000000637572736F72000008000C0008000700080000000000000140000000D8FFFFFF00000102100000001400000004000000000000000100000062000000CAFFFFFF40000000100014000800060007000C00000010001000000000000102100000001800000004000000000000000100000061000600080004000600000040000000FFFFFFFF4801000014000000000000000C0016000600050008000C000C0000000003040018000000680000000000000000000A0018000C00040008000A000000BC000000100000000300000000000000000000000A0000000000000000000000000000000000000000000000000000001800000000000000180000000000000000000000000000001800000000000000180000000000000030000000000000000000000000000000300000000000000018000000000000004800000000000000000000000000000048000000000000001800000000000000600000000000000000000000000000006000000000000000010000000000000000000000050000000300000000000000000000000000000003000000000000000000000000000000030000000000000000000000000000000300000000000000000000000000000003000000000000000000000000000000EFDE3FC1F24DF40E00D4D426FB36EE48B39A66FEE548CAC3E6110722F2A6286FEC2E9ECA44A22FB06FD69BE44BF701A8020000000000000003000000000000000100000000000000BB054C5767FDA5008F81440F78413A35C7BFDFD060E63AFD0000000000000000FFFFFFFF00000000');
INSERT INTO "setu_checkpoints" VALUES('d987a90cfae37c0e756dc76f','run',CAST('{"format":2,"id":"20261231-143750-4d3643","load":"a1fd26ccb7ea","started_at":"2026-12-31T14:37:50.981992+00:00","signature":{"mode":"append","key":["id"],"cursor":"id","steps":"e9aae92c030d99e1982d0739","--full-refresh":false,"mask key":"acf247e2746fb7357bb05fa5","query":null,"source file":"key (''id'',)"},"group":"a1fd26ccb7ea","status":"closed","identity":"","staged":false,"window":{},"totals":{"filter/in":3,"filter/out":3,"validate/in":3,"validate/out":2,"compute/in":2,"compute/out":2,"mask/in":2,"mask/out":2,"read":3,"bytes":91,"unread":0,"parents":0,"written":2,"rejected":1,"validate/rejected":1},"source":{"system":"517508240fd7f1469a2a998b","instance":"12ae32cb1ec02d01eda3581b","location":"840ea325ea8fe8f5e27469e1","settings":null,"generation":"3781bb77598df3a87cfc20ea"},"finished_at":"2026-12-31T14:37:51.019463+00:00","lost_rows":false,"staged_columns":[],"mirrors":false,"cdc":false,"deferred":false,"parts":1}' AS BLOB));
INSERT INTO "setu_checkpoints" VALUES('d987a90cfae37c0e756dc76f','watermark',CAST('{"format":2,"column":"id","low":"3","high":"3","columns":["id","id"],"identity":"f67a30e9294619ce","memo":null,"baseline":{"reach":null,"behind":0,"counted_at":"2026-12-31T14:37:50.981992+00:00","generation":"3781bb77598df3a87cfc20ea","revisions":{"id":"INTEGER ","amount":"INTEGER ","email":"TEXT "},"compared":["id","amount","email"],"by_cursor":false,"accepted":false}}' AS BLOB));
INSERT INTO "setu_checkpoints" VALUES('d987a90cfae37c0e756dc76f','provenance',CAST('{"format":2,"system":"517508240fd7f1469a2a998b","instance":"12ae32cb1ec02d01eda3581b","location":"840ea325ea8fe8f5e27469e1","steps":"20d5caa0f5fea23a391e7f0d","masks":"e5573c623f77a2a21aedc4d7","secrets":"acf247e2746fb7357bb05fa5","key":null,"landing_table":false,"has_rows":true,"accepted":false,"settings":null}' AS BLOB));
CREATE TABLE setu_clearances (
	connection TEXT NOT NULL, 
	level TEXT, 
	address TEXT, 
	PRIMARY KEY (connection)
);
CREATE TABLE setu_connections (
	name TEXT NOT NULL, 
	options JSON, 
	sealed TEXT, 
	folder TEXT, 
	saved_at TEXT, limited BOOLEAN, 
	PRIMARY KEY (name)
);
INSERT INTO "setu_connections" VALUES('shop','{"url": "postgresql://app:***@db.invalid/shop"}','gAAAAABrNmi_L-rfi3w9LOje8YRNmbg2aARnGbiAQbrVwvXhU7zKlf-Ge-eXwdpxwSz8S3_N5YC66q8UcDXDGVADQ7TKZIr4XFe_49xWOCQt5YLApPDg1oOUECJjJ22rruuuPShu0KBgHNA-EaPpXsma-b_wJPztjA==','/tmp/setu-fixture/home/files','2026-12-31T14:37:51.094977+00:00',1);
CREATE TABLE setu_differences (
	verification TEXT NOT NULL, 
	number INTEGER NOT NULL, 
	stream TEXT, 
	sample JSON, 
	PRIMARY KEY (verification, number)
);
CREATE TABLE setu_drafts (
	owner TEXT NOT NULL, 
	id TEXT NOT NULL, 
	pipeline TEXT, 
	sealed TEXT, 
	saved_at TEXT, 
	PRIMARY KEY (owner, id)
);
CREATE TABLE setu_jobs (
	id TEXT NOT NULL, 
	kind TEXT, 
	pipeline TEXT, 
	version INTEGER, 
	params JSON, 
	options JSON, 
	"trigger" TEXT, 
	actor TEXT, 
	permissions JSON, 
	workload TEXT, 
	priority INTEGER, 
	agent TEXT, 
	parent TEXT, 
	status TEXT, 
	due_at TEXT, 
	queued_at TEXT, 
	not_before TEXT, 
	started_at TEXT, 
	finished_at TEXT, 
	attempts INTEGER, 
	failures INTEGER, 
	worker TEXT, 
	lease_until TEXT, 
	cancelling BOOLEAN, 
	error TEXT, 
	result JSON, 
	PRIMARY KEY (id)
);
INSERT INTO "setu_jobs" VALUES('20261231T143751-f08f1841','run','orders',NULL,'{"LEAST": "1"}','{"full_refresh": false, "restart": false, "follow": false}','manual','someone','[]','default',0,NULL,NULL,'queued','2026-12-31T14:37:51.119225+00:00','2026-12-31T14:37:51.119243+00:00','',NULL,NULL,0,0,NULL,NULL,0,NULL,NULL);
CREATE TABLE setu_lag (
	pipeline TEXT NOT NULL, 
	at BIGINT NOT NULL, 
	seconds DOUBLE, 
	retained_bytes BIGINT, 
	PRIMARY KEY (pipeline, at)
);
CREATE TABLE setu_links (
	digest TEXT NOT NULL, 
	token TEXT, 
	expires_at TEXT, 
	PRIMARY KEY (digest)
);
CREATE TABLE setu_metrics (
	name TEXT NOT NULL, 
	pipeline TEXT NOT NULL, 
	label TEXT NOT NULL, 
	value DOUBLE, 
	PRIMARY KEY (name, pipeline, label)
);
INSERT INTO "setu_metrics" VALUES('behind_since','orders','',0.0);
INSERT INTO "setu_metrics" VALUES('last_success_timestamp_seconds','orders','',1.79872787107298398017e+09);
INSERT INTO "setu_metrics" VALUES('read_bytes','orders','',91.0);
INSERT INTO "setu_metrics" VALUES('rows_quarantined','orders','',1.0);
INSERT INTO "setu_metrics" VALUES('rows_read','orders','',3.0);
INSERT INTO "setu_metrics" VALUES('rows_written','orders','',2.0);
INSERT INTO "setu_metrics" VALUES('run_duration_seconds','orders','1',1.0);
INSERT INTO "setu_metrics" VALUES('run_duration_seconds','orders','sum',0.120989611998084);
INSERT INTO "setu_metrics" VALUES('run_rows','orders','100',1.0);
INSERT INTO "setu_metrics" VALUES('run_rows','orders','sum',2.0);
INSERT INTO "setu_metrics" VALUES('runs','orders','succeeded',1.0);
CREATE TABLE setu_notifiers (
	name TEXT NOT NULL, 
	url TEXT, 
	"default" BOOLEAN, sealed TEXT, 
	PRIMARY KEY (name)
);
CREATE TABLE setu_pipeline_tags (
	name TEXT NOT NULL, 
	tag TEXT NOT NULL, 
	PRIMARY KEY (name, tag)
);
CREATE TABLE setu_pipeline_versions (
	name TEXT NOT NULL, 
	version INTEGER NOT NULL, 
	text TEXT, 
	limited BOOLEAN, 
	folder TEXT, 
	saved_at TEXT, sealed TEXT, author TEXT, 
	PRIMARY KEY (name, version)
);
INSERT INTO "setu_pipeline_versions" VALUES('orders',1,'version: 1
name: orders
source: sqlite:///in.db
destination: {url: "sqlite:///out.db", checkpoints: local}
rejects: rejects.jsonl
params: {LEAST: "0"}
defaults: {mode: append}
streams:
  orders:
    cursor: id
    steps:
      - filter: {where: "id > 0"}
      - validate: {checks: ["amount >= ${LEAST}"]}
      - compute: {columns: {doubled: "amount * 2"}}
      - mask: {columns: {email: hash}}
schedule: {cron: "0 3 * * *", timezone: Europe/Berlin}
',0,'/tmp/setu-fixture','2026-12-31T14:37:50.901125+00:00',NULL,'someone');
CREATE TABLE setu_pipelines (
	name TEXT NOT NULL, 
	version INTEGER, 
	description TEXT, 
	category TEXT, 
	enabled BOOLEAN, 
	saved_at TEXT, 
	PRIMARY KEY (name)
);
INSERT INTO "setu_pipelines" VALUES('orders',1,'','',1,'2026-12-31T14:37:50.901125+00:00');
CREATE TABLE setu_rejects_kept (
	id INTEGER NOT NULL, 
	run_id TEXT, 
	pipeline TEXT, 
	flow TEXT, 
	load TEXT, 
	edition TEXT, 
	confirmed BOOLEAN, 
	stream TEXT, 
	part TEXT, 
	number BIGINT, 
	stage TEXT, 
	reasons JSON, 
	"row" JSON, 
	raw BOOLEAN, 
	status TEXT, 
	outbox TEXT, 
	delivery TEXT, 
	replay TEXT, origin TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "setu_rejects_kept" VALUES(1,'20261231-143750-4d3643','orders','ab53eec4dd384c2f4beba43c','a1fd26ccb7ea','512bcd7b2b042f400cf6fee0',1,'orders','a1fd26ccb7ea/d987a90cfae37c0e756dc76f/0',0,'validate','["amount: fails the check amount >= 0"]','{"id": "2", "amount": "-5", "email": "***"}',0,'open',NULL,'rejects-a6ed66863a23d0fb',NULL,NULL);
CREATE TABLE "setu_runs" (
	run_id TEXT NOT NULL, 
	pipeline TEXT, 
	version INTEGER, 
	status TEXT, 
	source TEXT, 
	destination TEXT, 
	started_at TEXT, 
	updated_at TEXT, 
	attempt TEXT, 
	attempts INTEGER, 
	seconds FLOAT, 
	rows_read BIGINT, 
	rows_written BIGINT, 
	rows_quarantined BIGINT, 
	error TEXT, 
	streams JSON, 
	recipe JSON, 
	number INTEGER DEFAULT '1' NOT NULL, kind TEXT DEFAULT 'run', 
	CONSTRAINT setu_runs_pkey PRIMARY KEY (run_id, number)
);
INSERT INTO "setu_runs" VALUES('20261231-143750-4d3643','orders',1,'succeeded','sqlite /tmp/setu-fixture/in.db','sqlite /tmp/setu-fixture/out.db','2026-12-31T14:37:50.941740+00:00','2026-12-31T14:37:51.079454+00:00','b4836190e699fa853689cb9f',1,0.138,3,2,1,NULL,'[{"stream": "orders", "target": "orders", "mode": "append", "guarantee": "at-least-once", "status": "succeeded", "rows_read": 3, "rows_written": 2, "rows_quarantined": 1, "rows_filtered": 0, "bytes_read": 91, "rows_expected": 3, "rows_resumed": 0, "watermark": "3", "seconds": 0.04597411799477413, "stages": [{"stage": "read", "rows_in": 3, "rows_out": 3, "rows_rejected": 0}, {"stage": "filter", "rows_in": 3, "rows_out": 3, "rows_rejected": 0}, {"stage": "validate", "rows_in": 3, "rows_out": 2, "rows_rejected": 1}, {"stage": "compute", "rows_in": 2, "rows_out": 2, "rows_rejected": 0}, {"stage": "mask", "rows_in": 2, "rows_out": 2, "rows_rejected": 0}, {"stage": "write", "rows_in": 2, "rows_out": 2, "rows_rejected": 0}], "rows_set_aside": 0, "child_rows": {}, "state_key": "ab53eec4dd384c2f4beba43c", "target_key": "d55c52f57d746e168065222f/6b93dcf0ea82370276a861dd", "key": ["id"], "cursor": "id", "cdc": false, "mirrors": false, "filtered": true, "finished_at": "2026-12-31T14:37:51.024631+00:00", "lineage": {"id": {"sources": ["id"], "stages": [], "unchanged": true, "references": []}, "amount": {"sources": ["amount"], "stages": [], "unchanged": true, "references": []}, "email": {"sources": ["email"], "stages": ["mask"], "unchanged": false, "references": []}, "doubled": {"sources": ["amount"], "stages": ["compute"], "unchanged": false, "references": []}}, "sensitive": ["email"], "state": {"scope": "d987a90cfae37c0e756dc76f", "stream": "orders", "target": "orders", "run_id": "20261231-143750-4d3643", "status": "finished", "parts": 0, "parts_done": 0, "rows_written": 2, "rows_quarantined": 1, "cursor": "id", "watermark": "3", "masks_changed": false, "state_key": "ab53eec4dd384c2f4beba43c", "window_start": "3"}}]','{"data": {"version": 1, "name": "orders", "source": "sqlite:///in.db", "destination": {"url": "sqlite:///out.db", "checkpoints": "local"}, "rejects": "rejects.jsonl", "params": {"LEAST": "0"}, "defaults": {"mode": "append"}, "streams": {"orders": {"cursor": "id", "steps": [{"filter": {"where": "id > 0"}}, {"validate": {"checks": ["amount >= ${LEAST}"]}}, {"compute": {"columns": {"doubled": "amount * 2"}}}, {"mask": {"columns": {"email": "hash"}}}]}}, "schedule": {"cron": "0 3 * * *", "timezone": "Europe/Berlin"}}, "params": {}, "folder": "/tmp/setu-fixture", "path": null, "saved_as": "orders", "limited": false, "traced": false, "hidden": [], "full_refresh": false, "follow": false, "replay_of": null}',1,'run');
CREATE TABLE setu_schedules (
	pipeline TEXT NOT NULL, 
	version INTEGER, 
	settings JSON, 
	job JSON, 
	memory JSON, 
	next_at TEXT, 
	fired_at TEXT, 
	paused BOOLEAN, 
	failures INTEGER, 
	tripped_at TEXT, 
	skipped INTEGER, 
	error TEXT, 
	PRIMARY KEY (pipeline)
);
INSERT INTO "setu_schedules" VALUES('orders',1,'{"params": {}, "missed": "once", "overlap": "wait", "breaker": 5, "cron": "0 3 * * *", "timezone": "Europe/Berlin"}','{"workload": "default", "priority": 0}','null','2027-01-01T02:00:00.000000+00:00',NULL,0,0,NULL,0,NULL);
CREATE TABLE setu_scopes (
	scope TEXT NOT NULL, 
	token BIGINT, 
	saved_at TEXT, 
	PRIMARY KEY (scope)
);
INSERT INTO "setu_scopes" VALUES('d987a90cfae37c0e756dc76f',1,'2026-12-31T14:37:51.031599+00:00');
CREATE TABLE setu_sessions (
	digest TEXT NOT NULL, 
	token TEXT, 
	expires_at TEXT, 
	PRIMARY KEY (digest)
);
CREATE TABLE setu_staging (
	folder TEXT NOT NULL, 
	job TEXT, 
	"key" TEXT, 
	look_at TEXT, 
	PRIMARY KEY (folder)
);
CREATE TABLE setu_states (
	state_key TEXT NOT NULL, 
	pipeline TEXT, 
	updated_at TEXT, 
	state JSON, destination TEXT, 
	PRIMARY KEY (state_key)
);
INSERT INTO "setu_states" VALUES('ab53eec4dd384c2f4beba43c','orders','2026-12-31T14:37:51.079454+00:00','{"scope": "d987a90cfae37c0e756dc76f", "stream": "orders", "target": "orders", "run_id": "20261231-143750-4d3643", "status": "finished", "parts": 0, "parts_done": 0, "rows_written": 2, "rows_quarantined": 1, "cursor": "id", "watermark": "3", "masks_changed": false, "state_key": "ab53eec4dd384c2f4beba43c", "window_start": "3"}','sqlite /tmp/setu-fixture/out.db');
CREATE TABLE setu_tokens (
	name TEXT NOT NULL, 
	digest TEXT, 
	role TEXT, 
	permissions JSON, 
	created_at TEXT, 
	revoked_at TEXT, 
	PRIMARY KEY (name), 
	UNIQUE (digest)
);
INSERT INTO "setu_tokens" VALUES('reader','126632e4833cb8e11f302f904f812034d778f12cef11fefb28aaa74c01d329b1','viewer','[]','2026-12-31T14:37:51.083226+00:00',NULL);
CREATE TABLE setu_traces (
	id INTEGER NOT NULL, 
	run_id TEXT, 
	stream TEXT, 
	source TEXT, 
	target TEXT, state_key TEXT, 
	PRIMARY KEY (id)
);
CREATE TABLE setu_trials (
	pipeline TEXT NOT NULL, 
	version INTEGER NOT NULL, 
	status TEXT, 
	summary TEXT, 
	report JSON, 
	decided_at TEXT, 
	PRIMARY KEY (pipeline, version)
);
CREATE TABLE setu_uploads (
	name TEXT NOT NULL, 
	location TEXT, 
	size BIGINT, 
	sha256 TEXT, 
	uploaded_by TEXT, 
	uploaded_at TEXT, 
	PRIMARY KEY (name)
);
CREATE TABLE setu_verifications (
	id TEXT NOT NULL, 
	pipeline TEXT, 
	status TEXT, 
	started_at TEXT, 
	totals JSON, 
	streams JSON, 
	PRIMARY KEY (id)
);
CREATE TABLE setu_version_pipelines (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT setu_version_pipelines_pkc PRIMARY KEY (version_num)
);
INSERT INTO "setu_version_pipelines" VALUES('0003');
CREATE TABLE setu_version_server (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT setu_version_server_pkc PRIMARY KEY (version_num)
);
INSERT INTO "setu_version_server" VALUES('0002');
CREATE TABLE setu_workers (
	name TEXT NOT NULL, 
	role TEXT, 
	started_at TEXT, 
	seen_at TEXT, 
	slots INTEGER, 
	workloads JSON, 
	stopped BOOLEAN, 
	PRIMARY KEY (name)
);
CREATE TABLE setu_workloads (
	name TEXT NOT NULL, 
	concurrency INTEGER, 
	PRIMARY KEY (name)
);
CREATE INDEX setu_rejects_by_flow ON setu_rejects_kept (flow, status);
CREATE INDEX setu_rejects_by_run ON setu_rejects_kept (run_id, status, id);
CREATE INDEX setu_rejects_by_outbox ON setu_rejects_kept (outbox, id);
CREATE INDEX setu_rejects_by_part ON setu_rejects_kept (part, number);
CREATE INDEX setu_rejects_by_pipeline ON setu_rejects_kept (pipeline, status, id);
CREATE INDEX setu_rejects_by_status ON setu_rejects_kept (status, id);
CREATE INDEX setu_traces_by_run ON setu_traces (run_id, id);
CREATE INDEX setu_verifications_by_time ON setu_verifications (started_at, id);
CREATE INDEX setu_verifications_by_pipeline ON setu_verifications (pipeline, started_at, id);
CREATE INDEX setu_runs_by_pipeline ON setu_runs (pipeline, started_at, run_id);
CREATE INDEX setu_runs_by_time ON setu_runs (started_at, run_id);
CREATE INDEX setu_runs_by_status ON setu_runs (status, started_at, run_id);
CREATE INDEX setu_rejects_by_origin ON setu_rejects_kept (origin);
CREATE INDEX setu_runs_by_kind ON setu_runs (pipeline, kind, updated_at);
CREATE INDEX setu_audit_by_subject ON setu_audit (subject, id);
CREATE INDEX setu_jobs_by_parent ON setu_jobs (parent);
CREATE INDEX setu_jobs_by_pipeline ON setu_jobs (pipeline, status);
CREATE INDEX setu_jobs_by_status ON setu_jobs (status, queued_at, id);
CREATE INDEX setu_jobs_by_time ON setu_jobs (queued_at, id);
CREATE INDEX setu_schedules_by_time ON setu_schedules (next_at);
CREATE INDEX setu_alerts_by_pipeline ON setu_alerts (pipeline, status);
CREATE INDEX setu_alerts_by_status ON setu_alerts (status, id);
CREATE INDEX setu_alerts_to_send ON setu_alerts (send_at);
CREATE INDEX setu_staging_by_job ON setu_staging (job);
CREATE INDEX setu_audit_by_action ON setu_audit (action, id);
CREATE INDEX setu_attempts_by_job ON setu_attempts (job);
COMMIT;
