from reference_pages import FOLDER, pages
from setu_pipelines import Workspace


def test_the_reference_pages_are_current():
    for name, text in pages(Workspace()).items():
        page = FOLDER / name
        assert page.read_text(encoding="utf-8") == text, f"{name} is stale; run `nox -s docs`"
