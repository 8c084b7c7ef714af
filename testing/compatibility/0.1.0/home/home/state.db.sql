BEGIN TRANSACTION;
CREATE TABLE setu_agents (
	name TEXT NOT NULL, 
	digest TEXT, 
	created_at TEXT, 
	seen_at TEXT, 
	revoked_at TEXT, 
	PRIMARY KEY (name)
);
INSERT INTO "setu_agents" VALUES('branch','e4bc6cc53e1cb79d3eb1f18c80d9d01354771251689497237c353af2817dc229','2026-12-26T08:59:00.102668+00:00',NULL,NULL);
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
INSERT INTO "setu_audit" VALUES(1,'2026-12-26T08:59:00.095963+00:00','someone','token.add','reader','','{"role": "viewer", "permissions": []}');
INSERT INTO "setu_audit" VALUES(2,'2026-12-26T08:59:00.110621+00:00','someone','agent.add','branch','','{}');
INSERT INTO "setu_audit" VALUES(3,'2026-12-26T08:59:00.199631+00:00','someone','run.start','orders','','{"job": "20261226T085900-06d638d4", "params": {"LEAST": "1"}, "full_refresh": false, "restart": false, "follow": false}');
CREATE TABLE setu_checkpoints (
	scope TEXT NOT NULL, 
	entry TEXT NOT NULL, 
	value BLOB, 
	PRIMARY KEY (scope, entry)
);
INSERT INTO "setu_checkpoints" VALUES('@scope@','ledger/0',X'FFFFFFFFD80000001000000000000A000C000600050008000A000000000104000C00000008000800000004000800000004000000030000007C0000004000000004000000A0FFFFFF000001021000000020000000040000000000000006000000637572736F72000008000C0008000700080000000000000140000000D8FFFFFF00000102100000001400000004000000000000000100000062000000CAFFFFFF40000000100014000800060007000C00000010001000000000000102100000001800000004000000000000000100000061000600080004000600000040000000FFFFFFFFE800000014000000000000000C0016000600050008000C000C0000000003040018000000180000000000000000000A0018000C00040008000A0000007C0000001000000001000000000000000000000006000000000000000000000000000000000000000000000000000000080000000000000008000000000000000000000000000000080000000000000008000000000000001000000000000000000000000000000010000000000000000800000000000000000000000300000001000000000000000000000000000000010000000000000000000000000000000100000000000000000000000000000000D4D426FB36EE48EC2E9ECA44A22FB00300000000000000FFFFFFFF00000000');
INSERT INTO "setu_checkpoints" VALUES('@scope@','run',CAST('{"format":1,"id":"20261226-085859-db2fab","load":"be59fc01e6b7","started_at":"2026-12-26T08:58:59.534232+00:00","signature":{"mode":"append","key":["id"],"cursor":"id","steps":"e9aae92c030d99e1982d0739","--full-refresh":false,"query":null,"source file":"key (''id'',)"},"group":"be59fc01e6b7","status":"closed","identity":"","staged":false,"window":{},"totals":{"filter/in":3,"filter/out":3,"validate/in":3,"validate/out":2,"compute/in":2,"compute/out":2,"mask/in":2,"mask/out":2,"read":3,"bytes":91,"written":2,"rejected":1,"validate/rejected":1}}' AS BLOB));
INSERT INTO "setu_checkpoints" VALUES('@scope@','watermark',CAST('{"format":1,"column":"id","low":"3","high":"3","columns":["id","id"],"identity":"fb947e436b5ef4eb","memo":null}' AS BLOB));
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
	saved_at TEXT, 
	PRIMARY KEY (name)
);
INSERT INTO "setu_connections" VALUES('shop','{"url": "postgresql://app:***@db.invalid/shop"}','gAAAAABrL4HUpUJ8LBAfLIkhL_1WeHuHw9yCS2x75UzJhvjhiOM_H3iQrnyz1hiNdOug0WRFVhhHsT8SRupYoOwWY40bXsYkkFS75lV3UJAo2Vxcv_J7gchhAQy_Ytj2nYuBuFsPQx9yjRakb3K4VKh3wvstIn32Bg==','@folder@/home/files','2026-12-26T08:59:00.135602+00:00');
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
INSERT INTO "setu_jobs" VALUES('20261226T085900-06d638d4','run','orders',NULL,'{"LEAST": "1"}','{"full_refresh": false, "restart": false, "follow": false}','manual','someone','null','default',0,NULL,NULL,'queued','2026-12-26T08:59:00.186963+00:00','2026-12-26T08:59:00.186988+00:00','',NULL,NULL,0,0,NULL,NULL,0,NULL,NULL);
CREATE TABLE setu_metrics (
	name TEXT NOT NULL, 
	pipeline TEXT NOT NULL, 
	label TEXT NOT NULL, 
	value DOUBLE, 
	PRIMARY KEY (name, pipeline, label)
);
INSERT INTO "setu_metrics" VALUES('last_success_timestamp_seconds','orders','',1.79827554001375889778e+09);
INSERT INTO "setu_metrics" VALUES('read_bytes','orders','',91.0);
INSERT INTO "setu_metrics" VALUES('rows_quarantined','orders','',1.0);
INSERT INTO "setu_metrics" VALUES('rows_read','orders','',3.0);
INSERT INTO "setu_metrics" VALUES('rows_written','orders','',2.0);
INSERT INTO "setu_metrics" VALUES('run_duration_seconds','orders','1',1.0);
INSERT INTO "setu_metrics" VALUES('run_duration_seconds','orders','sum',5.30582890000005136243e-01);
INSERT INTO "setu_metrics" VALUES('run_rows','orders','100',1.0);
INSERT INTO "setu_metrics" VALUES('run_rows','orders','sum',2.0);
INSERT INTO "setu_metrics" VALUES('runs','orders','succeeded',1.0);
CREATE TABLE setu_notifiers (
	name TEXT NOT NULL, 
	url TEXT, 
	"default" BOOLEAN, 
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
	saved_at TEXT, 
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
',0,'@folder@','2026-12-26T08:58:59.427418+00:00');
CREATE TABLE setu_pipelines (
	name TEXT NOT NULL, 
	version INTEGER, 
	description TEXT, 
	category TEXT, 
	enabled BOOLEAN, 
	saved_at TEXT, 
	PRIMARY KEY (name)
);
INSERT INTO "setu_pipelines" VALUES('orders',1,'','',1,'2026-12-26T08:58:59.427418+00:00');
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
	replay TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "setu_rejects_kept" VALUES(1,'20261226-085859-db2fab','orders','@flow@','be59fc01e6b7','@edition@',1,'orders','be59fc01e6b7/@scope@/0',0,'validate','["amount: fails the check amount >= 0"]','{"id": "2", "amount": "-5", "email": "***"}',0,'open',NULL,'rejects-60dedbb18d2b2815',NULL);
CREATE TABLE setu_runs (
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
	PRIMARY KEY (run_id)
);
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
INSERT INTO "setu_schedules" VALUES('orders',1,'{"params": {}, "missed": "once", "overlap": "wait", "breaker": 5, "cron": "0 3 * * *", "timezone": "Europe/Berlin"}','{"workload": "default", "priority": 0}','null','2026-12-27T02:00:00.000000+00:00',NULL,0,0,NULL,0,NULL);
CREATE TABLE setu_scopes (
	scope TEXT NOT NULL, 
	token BIGINT, 
	saved_at TEXT, 
	PRIMARY KEY (scope)
);
INSERT INTO "setu_scopes" VALUES('@scope@',1,'2026-12-26T08:58:59.793547+00:00');
CREATE TABLE setu_sessions (
	digest TEXT NOT NULL, 
	token TEXT, 
	expires_at TEXT, 
	PRIMARY KEY (digest)
);
CREATE TABLE setu_states (
	scope TEXT NOT NULL, 
	pipeline TEXT, 
	updated_at TEXT, 
	state JSON, 
	PRIMARY KEY (scope)
);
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
INSERT INTO "setu_tokens" VALUES('reader','126632e4833cb8e11f302f904f812034d778f12cef11fefb28aaa74c01d329b1','viewer','[]','2026-12-26T08:59:00.088507+00:00',NULL);
CREATE TABLE setu_traces (
	id INTEGER NOT NULL, 
	run_id TEXT, 
	stream TEXT, 
	source TEXT, 
	target TEXT, 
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
INSERT INTO "setu_version_pipelines" VALUES('0001');
CREATE TABLE setu_version_server (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT setu_version_server_pkc PRIMARY KEY (version_num)
);
INSERT INTO "setu_version_server" VALUES('0001');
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
CREATE INDEX setu_runs_by_pipeline ON setu_runs (pipeline, started_at, run_id);
CREATE INDEX setu_runs_by_status ON setu_runs (status, started_at, run_id);
CREATE INDEX setu_runs_by_time ON setu_runs (started_at, run_id);
CREATE INDEX setu_traces_by_run ON setu_traces (run_id, id);
CREATE INDEX setu_verifications_by_time ON setu_verifications (started_at, id);
CREATE INDEX setu_verifications_by_pipeline ON setu_verifications (pipeline, started_at, id);
CREATE INDEX setu_audit_by_subject ON setu_audit (subject, id);
CREATE INDEX setu_jobs_by_parent ON setu_jobs (parent);
CREATE INDEX setu_jobs_by_pipeline ON setu_jobs (pipeline, status);
CREATE INDEX setu_jobs_by_status ON setu_jobs (status, queued_at, id);
CREATE INDEX setu_jobs_by_time ON setu_jobs (queued_at, id);
CREATE INDEX setu_schedules_by_time ON setu_schedules (next_at);
CREATE INDEX setu_alerts_by_pipeline ON setu_alerts (pipeline, status);
CREATE INDEX setu_alerts_by_status ON setu_alerts (status, id);
CREATE INDEX setu_alerts_to_send ON setu_alerts (send_at);
COMMIT;
