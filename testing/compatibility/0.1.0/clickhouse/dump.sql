CREATE TABLE _setu_@scope_swapped@
(
    `id` Int64,
    `version` Nullable(Int64),
    `note` Nullable(String),
    `ratio` Nullable(Float64),
    `price` Nullable(Decimal(9, 2)),
    `seen` Nullable(DateTime64(6, 'UTC')) COMMENT 'setu:naive',
    `raw` Nullable(String) COMMENT 'setu:bytes',
    `absent` Nullable(String)
)
ENGINE = MergeTree
ORDER BY (id)
SETTINGS index_granularity = 8192, auto_statistics_types = '', default_compression_codec = 'LZ4'
COMMENT 'Made by Setu (v1, id 4f87b517cd6d8cb6)';
INSERT INTO _setu_@scope_swapped@ VALUES (1,1,'na\xc3\xafve',0.1,2.5,'2025-01-02 03:04:05.600000','\0\xff',NULL),(2,2,'na\xc3\xafve',0.1,2.5,'2025-01-02 03:04:05.600000','\0\xff',NULL),(3,4,'na\xc3\xafve',0.1,2.5,'2025-01-02 03:04:05.600000','\0\xff',NULL),(4,2,'na\xc3\xafve',0.1,2.5,'2025-01-02 03:04:05.600000','\0\xff',NULL);
CREATE TABLE _setu_checkpoints
(
    `scope` String,
    `kind` Enum8('claim' = 1, 'entry' = 2, 'step' = 3),
    `name` String,
    `content` Nullable(String),
    `version` UInt64,
    `saved` DateTime64(3, 'UTC') DEFAULT now64(3)
)
ENGINE = ReplacingMergeTree(version)
ORDER BY (scope, kind, name)
TTL toDateTime(saved) + toIntervalDay(1) WHERE (kind = 'step') AND (content IS NULL)
SETTINGS index_granularity = 8192, auto_statistics_types = '', default_compression_codec = 'LZ4'
COMMENT 'Setu\'s checkpoints (v1)';
INSERT INTO _setu_checkpoints VALUES ('@scope_tail@','claim','',NULL,1798275521564251,'2026-12-26 08:58:41.590'),('@scope_tail@','entry','ledger/0','\xff\xff\xff\xff\xd8\0\0\0\x10\0\0\0\0\0\n\0\f\0\x06\0\x05\0\b\0\n\0\0\0\0\x01\x04\0\f\0\0\0\b\0\b\0\0\0\x04\0\b\0\0\0\x04\0\0\0\x03\0\0\0|\0\0\0@\0\0\0\x04\0\0\0\xa0\xff\xff\xff\0\0\x01\x02\x10\0\0\0 \0\0\0\x04\0\0\0\0\0\0\0\x06\0\0\0cursor\0\0\b\0\f\0\b\0\x07\0\b\0\0\0\0\0\0\x01@\0\0\0\xd8\xff\xff\xff\0\0\x01\x02\x10\0\0\0\x14\0\0\0\x04\0\0\0\0\0\0\0\x01\0\0\0b\0\0\0\xca\xff\xff\xff@\0\0\0\x10\0\x14\0\b\0\x06\0\x07\0\f\0\0\0\x10\0\x10\0\0\0\0\0\x01\x02\x10\0\0\0\x18\0\0\0\x04\0\0\0\0\0\0\0\x01\0\0\0a\0\x06\0\b\0\x04\0\x06\0\0\0@\0\0\0\xff\xff\xff\xff\xe8\0\0\0\x14\0\0\0\0\0\0\0\f\0\x16\0\x06\0\x05\0\b\0\f\0\f\0\0\0\0\x03\x04\0\x18\0\0\00\0\0\0\0\0\0\0\0\0\n\0\x18\0\f\0\x04\0\b\0\n\0\0\0|\0\0\0\x10\0\0\0\x02\0\0\0\0\0\0\0\0\0\0\0\x06\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x10\0\0\0\0\0\0\0\x10\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x10\0\0\0\0\0\0\0\x10\0\0\0\0\0\0\0 \0\0\0\0\0\0\0\0\0\0\0\0\0\0\0 \0\0\0\0\0\0\0\x10\0\0\0\0\0\0\0\0\0\0\0\x03\0\0\0\x02\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\xef\xde?\xc1\xf2M\xf4\x0e\xb3c\x89\xcd\x1d\xcb\xb0\xd7\xe6\x11\x07"\xf2\xa6(o\x14\xbd\xa5%\xdb7\xe8\xb0\x02\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\xff\xff\xff\xff\0\0\0\0',1798275518361239,'2026-12-26 08:58:39.589'),('@scope_tail@','entry','part/0','{"format":1,"position":[{"after":[5],"upto":null,"part":0,"parts":1},1],"done":false,"epochs":2,"counts":{"read":3,"bytes":232,"written":3}}',1798275521564255,'2026-12-26 08:58:42.263'),('@scope_tail@','entry','run','{"format":1,"id":"20261226-085841-4ba219","load":"78984dfcd9bf","started_at":"2026-12-26T08:58:41.771981+00:00","signature":{"mode":"append","key":[],"cursor":"version","steps":"4f53cda18c2baa0c0354bb5f","--full-refresh":false,"query":null,"source file":"key (\'id\',)"},"group":"78984dfcd9bf","status":"open","identity":"29ae3956a6cd85b2","staged":false,"window":{"low":"2","high":"4","settled":"4","hold":false,"limited":false,"watermark":"2","afresh":false,"columns":["id","version"],"memo":null},"totals":{}}',1798275521564253,'2026-12-26 08:58:41.938'),('@scope_tail@','entry','seen/0/1/0','\xff\xff\xff\xff\xd8\0\0\0\x10\0\0\0\0\0\n\0\f\0\x06\0\x05\0\b\0\n\0\0\0\0\x01\x04\0\f\0\0\0\b\0\b\0\0\0\x04\0\b\0\0\0\x04\0\0\0\x03\0\0\0|\0\0\0@\0\0\0\x04\0\0\0\xa0\xff\xff\xff\0\0\x01\x02\x10\0\0\0 \0\0\0\x04\0\0\0\0\0\0\0\x06\0\0\0cursor\0\0\b\0\f\0\b\0\x07\0\b\0\0\0\0\0\0\x01@\0\0\0\xd8\xff\xff\xff\0\0\x01\x02\x10\0\0\0\x14\0\0\0\x04\0\0\0\0\0\0\0\x01\0\0\0b\0\0\0\xca\xff\xff\xff@\0\0\0\x10\0\x14\0\b\0\x06\0\x07\0\f\0\0\0\x10\0\x10\0\0\0\0\0\x01\x02\x10\0\0\0\x18\0\0\0\x04\0\0\0\0\0\0\0\x01\0\0\0a\0\x06\0\b\0\x04\0\x06\0\0\0@\0\0\0\xff\xff\xff\xff\xe8\0\0\0\x14\0\0\0\0\0\0\0\f\0\x16\0\x06\0\x05\0\b\0\f\0\f\0\0\0\0\x03\x04\0\x18\0\0\00\0\0\0\0\0\0\0\0\0\n\0\x18\0\f\0\x04\0\b\0\n\0\0\0|\0\0\0\x10\0\0\0\x02\0\0\0\0\0\0\0\0\0\0\0\x06\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x10\0\0\0\0\0\0\0\x10\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x10\0\0\0\0\0\0\0\x10\0\0\0\0\0\0\0 \0\0\0\0\0\0\0\0\0\0\0\0\0\0\0 \0\0\0\0\0\0\0\x10\0\0\0\0\0\0\0\0\0\0\0\x03\0\0\0\x02\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\xef\xde?\xc1\xf2M\xf4\x0e\x9f\xc9\xfafc\x18b\x97\xe6\x11\x07"\xf2\xa6(oP\x1d\xce,\x11\xb9\xac\xc5\x02\0\0\0\0\0\0\0\x04\0\0\0\0\0\0\0\xff\xff\xff\xff\0\0\0\0',1798275521564254,'2026-12-26 08:58:42.074'),('@scope_tail@','entry','seen/0/2/0','\xff\xff\xff\xff\xd8\0\0\0\x10\0\0\0\0\0\n\0\f\0\x06\0\x05\0\b\0\n\0\0\0\0\x01\x04\0\f\0\0\0\b\0\b\0\0\0\x04\0\b\0\0\0\x04\0\0\0\x03\0\0\0|\0\0\0@\0\0\0\x04\0\0\0\xa0\xff\xff\xff\0\0\x01\x02\x10\0\0\0 \0\0\0\x04\0\0\0\0\0\0\0\x06\0\0\0cursor\0\0\b\0\f\0\b\0\x07\0\b\0\0\0\0\0\0\x01@\0\0\0\xd8\xff\xff\xff\0\0\x01\x02\x10\0\0\0\x14\0\0\0\x04\0\0\0\0\0\0\0\x01\0\0\0b\0\0\0\xca\xff\xff\xff@\0\0\0\x10\0\x14\0\b\0\x06\0\x07\0\f\0\0\0\x10\0\x10\0\0\0\0\0\x01\x02\x10\0\0\0\x18\0\0\0\x04\0\0\0\0\0\0\0\x01\0\0\0a\0\x06\0\b\0\x04\0\x06\0\0\0@\0\0\0\xff\xff\xff\xff\xe8\0\0\0\x14\0\0\0\0\0\0\0\f\0\x16\0\x06\0\x05\0\b\0\f\0\f\0\0\0\0\x03\x04\0\x18\0\0\00\0\0\0\0\0\0\0\0\0\n\0\x18\0\f\0\x04\0\b\0\n\0\0\0|\0\0\0\x10\0\0\0\x02\0\0\0\0\0\0\0\0\0\0\0\x06\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x10\0\0\0\0\0\0\0\x10\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x10\0\0\0\0\0\0\0\x10\0\0\0\0\0\0\0 \0\0\0\0\0\0\0\0\0\0\0\0\0\0\0 \0\0\0\0\0\0\0\x10\0\0\0\0\0\0\0\0\0\0\0\x03\0\0\0\x02\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\xbf\xab\x15B\xf9y\x93\xc1\x174DNpx\xda<\xfb\x9df\xf7\xb6h\xf4\xb6d\xef\xbf\x0b\xac}Z\x91\x02\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0\xff\xff\xff\xff\0\0\0\0',1798275521564255,'2026-12-26 08:58:42.263'),('@scope_tail@','entry','watermark','{"format":1,"column":"version","low":"2","high":"2","columns":["id","version"],"identity":"29ae3956a6cd85b2","memo":null}',1798275518361240,'2026-12-26 08:58:39.740'),('@scope_tail@','step','2479519a655b',NULL,1798275521564252,'2026-12-26 08:58:41.707'),('@scope_tail@','step','ab890cdb7714','{"uuid": "99efbda0-56bb-42fb-8d82-0dc56184031c", "action": "add", "target": ["t7d261102bbe24e0d", "tail"], "key": [], "staging": null, "slot": "ab890cdb7714"}',1798275521564255,'2026-12-26 08:58:42.263'),('@scope_swapped@','claim','',NULL,1798275522540906,'2026-12-26 08:58:42.558'),('@scope_swapped@','entry','part/0','{"format":1,"position":[{"after":[4],"upto":null,"part":0,"parts":1},1],"done":false,"epochs":2,"counts":{"read":4,"bytes":298,"written":4}}',1798275522540910,'2026-12-26 08:58:43.246'),('@scope_swapped@','entry','run','{"format":1,"id":"20261226-085842-232775","load":"31cc47ab3773","started_at":"2026-12-26T08:58:42.719013+00:00","signature":{"mode":"overwrite","key":["id"],"cursor":null,"steps":"4f53cda18c2baa0c0354bb5f","--full-refresh":false,"query":null,"source file":"key (\'id\',)"},"group":"31cc47ab3773","status":"open","identity":"4f87b517cd6d8cb6","staged":true,"window":{},"totals":{}}',1798275522540908,'2026-12-26 08:58:42.979'),('@scope_swapped@','step','53168cf1fc65','{"uuid": "1a8a879d-a431-458f-88a8-9e011558d4e1", "action": "add", "target": ["t7d261102bbe24e0d", "_setu_@scope_swapped@"], "key": [], "staging": null, "slot": "53168cf1fc65"}',1798275522540910,'2026-12-26 08:58:43.246'),('@scope_swapped@','step','f5147576059d',NULL,1798275522540907,'2026-12-26 08:58:42.642'),('@scope_swapped@','step','last',NULL,1798275522540907,'2026-12-26 08:58:42.642'),('@scope_begun@','claim','',NULL,1798275523417790,'2026-12-26 08:58:43.432'),('@scope_begun@','entry','part/0','{"format":1,"position":[{"after":null,"upto":null,"part":0,"parts":1},1],"done":false,"epochs":0,"counts":{}}',1798275523417791,'2026-12-26 08:58:43.704'),('@scope_begun@','entry','run','{"format":1,"id":"20261226-085843-4a370c","load":"db581a66b8fa","started_at":"2026-12-26T08:58:43.561826+00:00","signature":{"mode":"append","key":["id"],"cursor":null,"steps":"dbe53f2130b80a88f90c0be9","--full-refresh":false,"query":null,"source file":"key (\'id\',)"},"group":"db581a66b8fa","status":"open","identity":"de7ee4362c2e06f5","staged":false,"window":{},"totals":{}}',1798275523417791,'2026-12-26 08:58:43.704'),('@scope_begun@','entry','part/0','{"format":1,"position":[{"after":[2],"upto":null,"part":0,"parts":1},1],"done":false,"epochs":1,"counts":{"filter/in":2,"filter/out":2,"read":2,"bytes":149,"written":2}}',1798275523417792,'2026-12-26 08:58:43.818'),('@scope_begun@','step','fa691714b9ea','{"uuid": "6dd7fba0-655e-4260-8a50-43303cddf1a4", "action": "add", "target": ["t7d261102bbe24e0d", "begun"], "key": [], "staging": null, "slot": "fa691714b9ea"}',1798275523417792,'2026-12-26 08:58:43.818'),('@scope_begun@','entry','part/0','{"format":1,"position":[{"after":[4],"upto":null,"part":0,"parts":1},1],"done":false,"epochs":2,"counts":{"filter/in":4,"filter/out":4,"read":4,"bytes":298,"written":4}}',1798275523417793,'2026-12-26 08:58:44.049'),('@scope_begun@','step','fa691714b9ea','{"uuid": "d5c5ba3f-e585-4d69-abad-41d811665711", "action": "add", "target": ["t7d261102bbe24e0d", "begun"], "key": [], "staging": null, "slot": "fa691714b9ea"}',1798275523417793,'2026-12-26 08:58:44.049');
CREATE TABLE begun
(
    `id` Int64,
    `version` Nullable(Int64),
    `note` Nullable(String),
    `ratio` Nullable(Float64),
    `price` Nullable(Decimal(9, 2)),
    `seen` Nullable(DateTime64(6, 'UTC')) COMMENT 'setu:naive',
    `raw` Nullable(String) COMMENT 'setu:bytes',
    `absent` Nullable(String)
)
ENGINE = MergeTree
ORDER BY (id)
SETTINGS index_granularity = 8192, auto_statistics_types = '', default_compression_codec = 'LZ4'
COMMENT 'Made by Setu (v1, id de7ee4362c2e06f5)';
INSERT INTO begun VALUES (1,1,'na\xc3\xafve',0.1,2.5,'2025-01-02 03:04:05.600000','\0\xff',NULL),(2,2,'na\xc3\xafve',0.1,2.5,'2025-01-02 03:04:05.600000','\0\xff',NULL),(3,4,'na\xc3\xafve',0.1,2.5,'2025-01-02 03:04:05.600000','\0\xff',NULL),(4,2,'na\xc3\xafve',0.1,2.5,'2025-01-02 03:04:05.600000','\0\xff',NULL);
CREATE TABLE swapped
(
    `id` Int64,
    `version` Nullable(Int64),
    `note` Nullable(String),
    `ratio` Nullable(Float64),
    `price` Nullable(Decimal(9, 2)),
    `seen` Nullable(DateTime64(6, 'UTC')) COMMENT 'setu:naive',
    `raw` Nullable(String) COMMENT 'setu:bytes',
    `absent` Nullable(String)
)
ENGINE = MergeTree
ORDER BY (id)
SETTINGS index_granularity = 8192, auto_statistics_types = '', default_compression_codec = 'LZ4'
COMMENT 'Made by Setu (v1, id 4f87b517cd6d8cb6)';
INSERT INTO swapped VALUES (1,1,'na\xc3\xafve',0.1,2.5,'2025-01-02 03:04:05.600000','\0\xff',NULL),(2,2,'na\xc3\xafve',0.1,2.5,'2025-01-02 03:04:05.600000','\0\xff',NULL),(9,1,'na\xc3\xafve',0.1,2.5,'2025-01-02 03:04:05.600000','\0\xff',NULL),(10,2,'na\xc3\xafve',0.1,2.5,'2025-01-02 03:04:05.600000','\0\xff',NULL);
CREATE TABLE tail
(
    `id` Int64,
    `version` Nullable(Int64),
    `note` Nullable(String),
    `ratio` Nullable(Float64),
    `price` Nullable(Decimal(9, 2)),
    `seen` Nullable(DateTime64(6, 'UTC')) COMMENT 'setu:naive',
    `raw` Nullable(String) COMMENT 'setu:bytes',
    `absent` Nullable(String)
)
ENGINE = MergeTree
ORDER BY tuple()
SETTINGS index_granularity = 8192, auto_statistics_types = '', default_compression_codec = 'LZ4'
COMMENT 'Made by Setu (v1, id 29ae3956a6cd85b2)';
INSERT INTO tail VALUES (1,1,'na\xc3\xafve',0.1,2.5,'2025-01-02 03:04:05.600000','\0\xff',NULL),(2,2,'na\xc3\xafve',0.1,2.5,'2025-01-02 03:04:05.600000','\0\xff',NULL),(9,1,'na\xc3\xafve',0.1,2.5,'2025-01-02 03:04:05.600000','\0\xff',NULL),(10,2,'na\xc3\xafve',0.1,2.5,'2025-01-02 03:04:05.600000','\0\xff',NULL),(3,4,'na\xc3\xafve',0.1,2.5,'2025-01-02 03:04:05.600000','\0\xff',NULL),(4,2,'na\xc3\xafve',0.1,2.5,'2025-01-02 03:04:05.600000','\0\xff',NULL),(5,3,'na\xc3\xafve',0.1,2.5,'2025-01-02 03:04:05.600000','\0\xff',NULL);
