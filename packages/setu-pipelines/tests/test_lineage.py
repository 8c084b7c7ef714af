import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pyarrow as pa
import pytest

import setu
from setu_pipelines.lineage.datasets import input_of, output_of


@pytest.fixture
def traced(write):
    write("a.csv", "id,price,quantity,tags\n1,2,3,x y\n2,4,5,z\n")
    write(
        "p.yaml",
        """
        source: a.csv
        destination: sqlite:///out.db
        defaults:
          mode: overwrite
          steps:
            - compute: {columns: {total: price * quantity}}
            - split: {column: tags, separator: " ", rows: tag}
            - select: {columns: [id, total, tag]}
        """,
    )


def test_a_pipeline_and_its_past_run_name_each_column_s_sources(cli, traced, folder):
    planned = cli("lineage p.yaml --json").json
    total = planned["streams"][0]["columns"]["total"]
    assert (total["sources"], total["stages"]) == (["price", "quantity"], ["compute"])
    cli("run p.yaml --run-id r")
    (folder / "p.yaml").unlink()
    assert cli("lineage --run r --json").json == planned
    assert "price, quantity" in cli("lineage r").stdout


def test_a_target_row_is_traced_through_a_split(cli, traced):
    cli("run p.yaml")
    assert "record_lineage" in cli("lineage p.yaml --row tag=y", code=2).stderr
    cli("run p.yaml --record-lineage")
    [row] = cli("lineage p.yaml --row tag=y --json").json["rows"]
    assert (row["source"]["tags"], row["target"]["total"]) == ("x y", "6")
    assert "did you mean 'tag'" in cli("lineage p.yaml --row tagg=y", code=2).stderr


def test_openlineage_events_carry_column_lineage(cli, traced, folder):
    cli("run p.yaml --openlineage events.jsonl")
    start, end = map(json.loads, (folder / "events.jsonl").read_text().splitlines())
    assert (start["eventType"], end["eventType"], start["run"]) == ("START", "COMPLETE", end["run"])
    [output] = end["outputs"]
    inputs = output["facets"]["columnLineage"]["fields"]["total"]["inputFields"]
    assert [(each["name"], each["field"]) for each in inputs] == [
        (str(folder / "a.csv"), "price"),
        (str(folder / "a.csv"), "quantity"),
    ]
    assert output["outputFacets"]["outputStatistics"]["rowCount"] == 3


def test_events_are_posted_and_a_failing_collector_only_warns(cli, checked, monkeypatch):
    got = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            got.append((self.path, self.headers["Authorization"], event["eventType"]))
            self.send_response(500 if len(got) == 1 else 201)
            self.end_headers()

    checked()
    monkeypatch.setenv("OPENLINEAGE_API_KEY", "k")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}"
            said = cli(f"run p.yaml --max-rejects 3 --openlineage {url}", code=1).stderr
        finally:
            server.shutdown()
    assert "no START event reached" in said
    assert got == [("/api/v1/lineage", "Bearer k", kind) for kind in ("START", "FAIL")]


def test_openlineage_marks_what_a_step_masks_and_gives_sql_type_names(cli, write, folder):
    write("a.csv", "id,card,day\n1,abcdef,2026-01-02\n")
    steps = "[mask: {columns: {card: redact}}, cast: {columns: {id: text}}]"
    write("p.yaml", f"source: a.csv\ndestination: b.csv\ndefaults: {{steps: {steps}}}")
    cli("run p.yaml --openlineage events.jsonl")
    end = json.loads((folder / "events.jsonl").read_text().splitlines()[-1])
    facets = end["outputs"][0]["facets"]
    masked = {
        name: of["inputFields"][0]["transformations"][0]["masking"]
        for name, of in facets["columnLineage"]["fields"].items()
    }
    assert masked == {"id": False, "card": True, "day": False}
    assert [each["type"] for each in facets["schema"]["fields"]] == ["text", "text", "date"]


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_redirected_event_is_posted_again(cli, traced, monkeypatch, status):
    got = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path == "/new":
                got.append((self.headers["Authorization"], event["eventType"]))
            self.send_response(201 if self.path == "/new" else status)
            other_name = f"http://localhost:{self.server.server_port}" * bool(got)
            self.send_header("Location", f"{other_name}/new")
            self.end_headers()

    monkeypatch.setenv("OPENLINEAGE_API_KEY", "k")
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            said = cli(f"run p.yaml --openlineage http://127.0.0.1:{server.server_port}").stderr
        finally:
            server.shutdown()
    assert got == [("Bearer k", "START")]
    assert f"redirects to http://localhost:{server.server_port}/new" in " ".join(said.split())


def test_what_one_copy_writes_has_the_same_name_when_the_next_reads_it(cli, write, folder):
    (folder / "in/b").mkdir(parents=True)
    write("in/a.csv", "id\n1\n2\n")
    write("in/b/1.csv", "id\n3\n")
    for copy in "in/ sqlite:///x.db", "sqlite:///x.db out/*.csv --destination-option max_rows=1":
        cli(f"copy {copy} --openlineage events.jsonl")
    cli("copy out/ sqlite:///y.db --openlineage events.jsonl")
    events = map(json.loads, (folder / "events.jsonl").read_text().splitlines()[1::2])
    names = [
        sorted((each["namespace"], each["name"]) for each in event[side])
        for event in events
        for side in ("inputs", "outputs")
    ]
    tables, files = ("x.db/a", "x.db/b"), ("out/a.csv", "out/b.csv")
    paths = ("in/a.csv", "in/b"), tables, tables, files, files, ("y.db/a", "y.db/b")
    assert names == [[("file", str(folder / path)) for path in pair] for pair in paths]


AZURE = "wasbs://lake@acme.dfs.core.windows.net"


@pytest.mark.parametrize(
    ("url", "schema", "location", "namespace", "name"),
    [
        ("postgresql://u:p@Db/shop", "app", "app.T", "postgres://db:5432", "shop.app.T"),
        ("mysql://u:p@db:7/shop", "shop", "shop.T", "mysql://db:7", "shop.T"),
        ("sqlserver://u:p@db/shop", "dbo", "dbo.t", "mssql://db:1433", "shop.dbo.T"),
        ("oracle://u:p@db/pdb", "APP", "APP.T", "oracle://db:1521", "pdb.APP.T"),
        ("snowflake://u:p@org-acc/shop/raw", "RAW", "raw.T", "snowflake://org-acc", "SHOP.RAW.T"),
        ("clickhouses://u:p@db/shop", None, "shop.T", "clickhouse://db:8443", "shop.T"),
        ("mongodb://a:1,b:2/shop", None, "shop.T", "mongodb://a:1", "shop.T"),
        ("s3://lake/in/T.csv", None, "s3://lake/in/T.csv", "s3://lake", "in/T.csv"),
        ("az://lake/T.xlsx", None, "az://lake/T.xlsx (sheet T)", AZURE, "T.xlsx"),
    ],
)
def test_datasets_are_named_by_the_conventions(url, schema, location, namespace, name, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", "AccountName=acme;AccountKey=a2V5")
    registry = setu.Registry.discover()
    source, sink = (
        kind(*registry.configure(role, url, {}), plugin=None)
        for kind, role in ((setu.ConfiguredSource, "source"), (setu.ConfiguredSink, "sink"))
    )
    stream = setu.Stream("T", pa.schema([]), schema, type="file" if "//lake" in url else "table")
    plan = SimpleNamespace(source=stream, target=stream, location=location)
    assert input_of(source, plan) == output_of(sink, plan) == (namespace, name)
