"""A release's own Domain Pack template and doc examples run on today's code."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
import tomllib
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pyarrow.parquet as pq
import pytest

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def folder(release_tree, tmp_path, monkeypatch):
    shutil.copy(release_tree / "examples/data/orders.csv", tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def blocks(release_tree):
    def blocks(page, language):
        text = (release_tree / "docs" / page).read_text("utf-8")
        found = re.findall(rf"^```(?:{language})\n(.*?)^```", text, re.M | re.S)
        assert found, f"{page} has no {language} block"
        return found

    return blocks


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a distribution before all others on the path of the processes that a test starts."""

    def install(pyproject, source):
        project = tomllib.loads(pyproject)["project"]
        info = tmp_path / "site" / f"{project['name'].replace('-', '_')}-0.dist-info"
        info.mkdir(parents=True)
        lines = ["Metadata-Version: 2.1", f"Name: {project['name']}", "Version: 0"]
        lines += [f"Requires-Dist: {each}" for each in project.get("dependencies", ())]
        (info / "METADATA").write_text("\n".join(lines))
        [(group, entries)] = project["entry-points"].items()
        lines = [f"[{group}]", *(f"{name} = {module}" for name, module in entries.items())]
        (info / "entry_points.txt").write_text("\n".join(lines))
        monkeypatch.setenv("PYTHONPATH", f"{info.parent}{os.pathsep}{source}", prepend=os.pathsep)

    return install


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def setu(line):
    return python("-m", "setu_pipelines", *shlex.split(line))


def passed(tests):
    return int(re.search(r"(\d+) passed", python("-m", "pytest", "-q", "--tb=short", tests))[1])


def test_the_template_passes_its_tests_and_its_pipeline_runs(release_tree, install):
    pack = Path(
        shutil.copytree(release_tree / "packages/setu-domainpack-template", "pack")
    ).resolve()
    install((pack / "pyproject.toml").read_text(), pack / "src")
    assert python("-c", "import setu_samplepack as p; print(p.__file__)").startswith(str(pack))
    assert passed(pack) > 100
    (pack / "payments.yaml").write_text(setu("plugins templates samplepack-payments"))
    setu("run pack/payments.yaml")
    sent = b"".join(file.read_bytes() for file in (pack / "outbox/payments").iterdir())
    assert len(sent.splitlines()) == 4


def test_the_plugin_guide_passes_its_tests(blocks, install):
    for block in blocks("plugins.md", "python|toml"):
        file = Path(block.partition("\n")[0].removeprefix("# "))
        file.parent.mkdir(exist_ok=True)
        file.write_text(block)
    install(Path("pyproject.toml").read_text(), Path.cwd())
    assert passed("tests") > 100


def test_the_python_page_runs(blocks, sql):
    assert python("-c", "\n".join(blocks("python.md", "python"))).startswith("12\n")
    assert sql("shop.db", "SELECT min(quantity) > 1 FROM large_orders") == [(1,)]


def test_the_tutorial_runs_and_its_document_is_verified_from_python(blocks, sql):
    Path("orders.yaml").write_text(*blocks("tutorial.md", "yaml"))
    for line in "".join(blocks("tutorial.md", "sh")).splitlines():
        setu(line.removeprefix("setu "))
    counts = [sql(f"{name}.db", "SELECT count(*) FROM orders") for name in ("mirror", "warehouse")]
    assert counts == [[(12,)], [(10,)]]
    assert python("-c", *blocks("verify.md", "python")) == "True 0\n"


def test_the_pipelines_page_runs(blocks, postgres_url, sql, monkeypatch):
    monkeypatch.setenv("SHOP_URL", postgres_url)
    sql(
        postgres_url,
        "CREATE TABLE orders (id int PRIMARY KEY, email text, price int, quantity int,"
        " ordered_on date, updated_at timestamptz DEFAULT now())",
        "INSERT INTO orders VALUES (1, 'a@b.c', 2, 3, '2025-05-01')",
        "INSERT INTO orders VALUES (2, 'a@b.c', 4, 5, '2025-07-01')",
        "CREATE TABLE customers (id int PRIMARY KEY); INSERT INTO customers VALUES (1)",
    )
    Path("orders.yaml").write_text(*blocks("pipelines.md", "yaml"))
    assert python("-c", *blocks("pipelines.md", "python")) == "2\n"
    assert sql("warehouse.db", "SELECT id, total, length(email) FROM orders") == [(2, 20, 64)]


def test_the_steps_page_runs(blocks, sql):
    Path("carts.jsonl").write_text(
        '{"id": 1, "items": [{"sku": "a", "price": 1.25}, {"sku": "b"}]}'
    )
    [steps] = blocks("steps.md", "yaml")
    document = "source: carts.jsonl\ndestination: sqlite:///out.db\ndefaults:\n"
    Path("carts.yaml").write_text(document + re.sub(r"(?m)^", "  ", steps))
    setu("run carts.yaml")
    rows = sql("out.db", "SELECT sku, price FROM carts ORDER BY line")
    assert [(sku, price and float(price)) for sku, price in rows] == [("a", 1.25), ("b", None)]


def test_the_example_documents_run(release_tree, sql, new_postgres, monkeypatch):
    for name in "clean-orders", "events", "revenue-by-product":
        setu(f"run {release_tree}/examples/{name}.yaml --param OUT={Path.cwd()}")
    assert sql("warehouse.db", "SELECT count(*) FROM orders") == [(10,)]
    assert sql("warehouse.db", "SELECT country FROM events WHERE id = 2") == [("India",)]
    revenue = {
        row["product"]: row["revenue"] for row in pq.read_table("revenue.parquet").to_pylist()
    }
    assert revenue["Filter papers"] == Decimal("3.00")
    monkeypatch.setenv("SHOP_URL", shop := new_postgres())
    monkeypatch.setenv("WAREHOUSE_URL", warehouse := new_postgres())
    sql(
        shop,
        "CREATE TABLE orders (id int PRIMARY KEY, updated_at timestamptz DEFAULT now())",
        "CREATE TABLE customers (id int PRIMARY KEY, phone text)",
        "INSERT INTO customers VALUES (1, '555-010-1234')",
    )
    setu(f"run {release_tree}/examples/postgres-to-warehouse.yaml")
    assert sql(warehouse, "SELECT * FROM customers") == [(1, "***1234")]


def test_the_documents_for_a_server_are_accepted(blocks):
    agent, _, alerts = blocks("operations.md", "yaml")
    documents = [
        agent,
        *blocks("policies.md", "yaml"),
        f"source: a.csv\ndestination: b.csv\n{alerts}",
    ]
    check = (
        "import sys, yaml, setu_pipelines\n"
        "for each in sys.argv[1:]:\n"
        "    print(setu_pipelines.Workspace().document_model(**yaml.safe_load(each)).source)"
    )
    assert python("-c", check, *documents).split() == ["${ERP_URL}", "shop", "a.csv"]


class Shop(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.headers["Authorization"] == "Bearer a-token" else 401)
        self.end_headers()
        self.wfile.write(b'{"data": [{"id": 7, "line": 1, "updated_at": "2025-01-01T00:00:00Z"}]}')


def test_the_rest_description_is_copied(blocks, sql, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "a-token")
    [description] = blocks("connectors/rest.md", "yaml")
    with HTTPServer(("127.0.0.1", 0), Shop) as shop:
        local = f"http://127.0.0.1:{shop.server_port}"
        Path("shop.yaml").write_text(re.sub(r"https?://[^/\s]+", local, description))
        threading.Thread(target=shop.serve_forever, args=(0.01,), daemon=True).start()
        try:
            setu("copy shop.yaml sqlite:///shop.db --mode upsert")
        finally:
            shop.shutdown()
    assert sql("shop.db", "SELECT orders_id, line FROM order_lines") == [(7, 1)]


def test_the_notifier_is_called(blocks, install):
    [code] = blocks("operations.md", "python")
    page = "def page(url, pipeline, message):\n    open('paged', 'w').write(url)\n"
    Path("pager.py").write_text(code + page)
    project = '[project]\nname = "pager"\nentry-points."setu.server" = {pager = "pager"}'
    install(project, Path.cwd())
    setu("notifiers add ops pager://team")
    setu("notifiers test ops")
    assert Path("paged").read_text() == "pager://team"
