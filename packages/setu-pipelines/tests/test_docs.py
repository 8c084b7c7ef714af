import re
import shutil
from pathlib import Path

ROOT = Path(__file__).parents[3]


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def test_the_python_page_runs(folder, sql):
    shutil.copy(ROOT / "examples/data/orders.csv", folder)
    exec("\n".join(blocks("reference/python.md", "python")), {})
    assert sql("shop.db", "SELECT min(quantity) > 1 FROM large_orders") == [(1,)]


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
