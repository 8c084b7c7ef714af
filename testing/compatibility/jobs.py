"""Jobs with state of their own: `write` begins each, and `test_jobs` goes on with it."""

import json
import os
import sys
import threading
from datetime import date, timedelta
from uuid import UUID

import pyarrow as pa

import setu
from compatibility import scenes
from compatibility.folders import sql
from setu_migrate import MigrateRequest, migrate_pipeline
from setu_pipelines import Definition, RunRequest, Workspace, build

TAP = """
import json, sys

columns = {"type": "object", "properties": {"id": {"type": "integer"}}}
stream = {"stream": "items", "schema": columns, "key_properties": ["id"]}
if "--discover" in sys.argv:
    print(json.dumps({"streams": [stream | {"tap_stream_id": "items", "metadata": []}]}))
    sys.exit()
state = json.load(open(sys.argv[sys.argv.index("--state") + 1])) if "--state" in sys.argv else {}
print(json.dumps(stream | {"type": "SCHEMA"}))
for id in range(state.get("after", 0) + 1, LAST + 1):
    print(json.dumps({"type": "RECORD", "stream": "items", "record": {"id": id}, "version": 7}))
print(json.dumps({"type": "ACTIVATE_VERSION", "stream": "items", "version": 7}))
print(json.dumps({"type": "STATE", "value": {"after": LAST}}))
"""


def copy_tap(folder, last=3):
    (tap := folder / "tap").write_text(f"#!{sys.executable}\nLAST = {last}\n{TAP}")
    tap.chmod(0o700)
    return scenes.copy(f"singer:{tap}", f"sqlite:///{folder}/out.db")


def copy_function(folder, rows=({"id": 1, "note": "a"}, {"id": 2, "note": "b"})):
    """Gives the watermarks that the function was called with."""
    asked, file = [], folder / "rows.json"  # a function that is bound to other rows is another
    file.write_text(json.dumps(rows))

    def fetch(since):
        asked.append(since)
        return json.loads(file.read_text())

    setu.copy(fetch, f"sqlite:///{folder}/out.db", to="items", key="id", cursor="id")
    return asked


def copy_drop_folder(folder, files=(("a.csv", "id,note\n1,a\n2,b\n"),)):
    (folder / "drop").mkdir(exist_ok=True)
    for name, text in files:
        (folder / "drop" / name).write_text(text)
        os.utime(folder / "drop" / name, (1_700_000_000, 1_700_000_000))
    return setu.copy(f"{folder}/drop/*", f"sqlite:///{folder}/out.db", to="items", new_files=True)


ORDERS = (
    {"id": 1, "address": {"city": "Pune"}, "items": [{"sku": "a", "taxes": [5, 18]}]},
    {"id": 2, "address": {"city": "Oslo"}, "items": [{"sku": "b", "taxes": [25]}]},
)


def copy_nested(folder, orders=ORDERS):
    """Into `keyed`, and into `keyless`, whose children are linked by `_setu_id`."""
    (file := folder / "orders.jsonl").write_text("".join(f"{json.dumps(o)}\n" for o in orders))
    for to, options in ("keyed", {"mode": "upsert", "key": "id"}), ("keyless", {"mode": "append"}):
        setu.copy(str(file), f"sqlite:///{folder}/out.db", to=to, nested="tables", **options)


PERSON = {
    "id": 12345,
    "email": "ann@example.org",
    "name": "Ann Lee",
    "phone": "+47 22 33 44 55",
    "born": date(1990, 1, 31),
    "note": "private",
}


def copy_masked(folder, to="earlier"):
    methods = "hash", "fake_email", "fake_name", "fake_phone", "shift", "hash"
    mask = {"columns": dict(zip(PERSON, methods, strict=True)), "key": "an example mask key"}
    setu.copy([PERSON], f"sqlite:///{folder}/out.db", to=to, steps=[{"mask": mask}])


UNUSUAL = pa.table(
    {
        "count": pa.array([2**64 - 1], pa.uint64()),
        "took": [timedelta(seconds=1.5)],
        "tag": pa.array([UUID(int=7).bytes], pa.binary(16)),
    }
)
"""Types that neither lake format has."""


def lake(folder, kind):
    return {"kind": kind, "path": f"{folder}/{kind}/"}


def copy_unusual_types(folder):
    for kind in "delta", "iceberg":
        setu.copy(UNUSUAL, lake(folder, kind), to="unusual")


SHOP = """
CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT NOT NULL DEFAULT 'new');
CREATE TABLE orders (id INTEGER PRIMARY KEY, user_id INTEGER REFERENCES users CHECK (user_id > 0));
CREATE INDEX orders_user ON orders (user_id);
INSERT INTO users VALUES (1, 'Ann'), (2, 'Bo');
INSERT INTO orders VALUES (1, 1), (2, 1), (3, 2);
"""


def migrate(folder, interrupt=False):
    cancel = threading.Event()

    def observe(event):
        if interrupt and isinstance(event, setu.Committed):
            cancel.set()

    ends = {"source": f"sqlite:///{folder}/in.db", "destination": f"sqlite:///{folder}/out.db"}
    request = MigrateRequest(run=RunRequest(observe=observe, cancel=cancel))
    with Workspace() as workspace:
        pipeline = build(workspace, Definition(data=ends | {"migrate": {}}))
        return migrate_pipeline(workspace, pipeline, request)


def begin_migration(folder):
    sql(folder / "in.db", SHOP, "SELECT 1")
    assert migrate(folder, interrupt=True).status == "cancelled"


JOB_KEY = "00" * 32
STAGED = setu.Batch(
    pa.record_batch({"id": [1, 2]}),
    setu.Position([2]),
    (setu.Rejected(row={"id": "x"}, reasons=("id: not a number",)),),
)

BEGUN = {
    "singer": copy_tap,
    "function": copy_function,
    "drop-folder": copy_drop_folder,
    "nested": copy_nested,
    "masks": copy_masked,
    "lake-types": copy_unusual_types,
    "migration": begin_migration,
}
