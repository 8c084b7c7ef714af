import re
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

ROOT = Path(__file__).parents[3]


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def test_the_tutorial_runs(cli, folder, write, sql):
    shutil.copy(ROOT / "examples/data/orders.csv", folder)
    write("orders.yaml", *blocks("tutorial.md", "yaml"))
    for line in "".join(blocks("tutorial.md", "sh")).splitlines():
        cli(line.removeprefix("setu "))
    counts = [sql(f"{name}.db", "SELECT count(*) FROM orders") for name in ("mirror", "warehouse")]
    assert counts == [[(12,)], [(10,)]]


def test_the_staging_page_runs_and_shows_its_output(cli, write):
    with closing(sqlite3.connect("prod.db")) as connection:
        connection.executescript((ROOT / "examples/data/shop.sql").read_text())
    for shown in blocks("how-to/refresh-staging.md", "console")[0].split("$ setu ")[1:]:
        line, *tables, _ = shown.splitlines()
        assert set(tables) <= set(cli(line).stderr.splitlines())
    write("p.yaml", *blocks("how-to/refresh-staging.md", "yaml"))
    assert "products: 400 rows" in cli("run p.yaml").stderr


def test_the_python_page_runs(folder, sql):
    shutil.copy(ROOT / "examples/data/orders.csv", folder)
    exec("\n".join(blocks("reference/python.md", "python")), {})
    assert sql("shop.db", "SELECT min(quantity) > 1 FROM large_orders") == [(1,)]


def test_the_drop_folder_page_runs(cli, folder, write, sql):
    *setup, copy = blocks("how-to/load-files.md", "sh")[0].splitlines()
    subprocess.run(["sh", "-c", "\n".join(setup)], check=True)
    shown = cli(copy.removeprefix("setu ") + " --source-option settle_seconds=0").output
    assert shown.splitlines()[0] in (ROOT / "docs/how-to/load-files.md").read_text()
    write(
        "drop.yaml",
        blocks("how-to/load-files.md", "yaml")[0].replace("/\n", "/\n  settle_seconds: 0\n", 1),
    )
    cli("run drop.yaml")
    for table in "sales", "orders":
        rows = sql("shop.db", f"SELECT order_id, amount FROM {table} ORDER BY 1")
        assert rows == [(1, "3.50"), (2, "1234.50")]


def test_every_link_in_the_docs_leads_to_a_file():
    links = [
        (page, link)
        for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
        for link in re.findall(r"\]\((?!\w+:)([^)#\s]+)", page.read_text(encoding="utf-8"))
    ]
    assert len(links) > 50
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_every_anchor_in_the_docs_is_a_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
        return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}

    links = [
        (page.parent / name if name else page, anchor)
        for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
        for name, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#([^)]+)", page.read_text("utf-8"))
    ]
    assert len(links) > 20
    assert [(page.name, anchor) for page, anchor in links if anchor not in anchors(page)] == []
