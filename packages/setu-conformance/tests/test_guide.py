"""The files in the author's guide make a distribution that passes the kit."""

import re
import tomllib
from pathlib import Path

GUIDE = Path(__file__).parents[3] / "docs/reference/plugins.md"
BLOCKS = re.findall(r"^```(?:python|toml)\n(.*?)\n(.*?)^```", GUIDE.read_text(), re.M | re.S)
FILES = {heading.removeprefix("# "): code for heading, code in BLOCKS}


def test_the_source_takes_thirty_lines():
    assert len([line for line in FILES["setu_cards/source.py"].splitlines() if line]) <= 30


def test_the_guide_passes_the_kit(pytester):
    project = tomllib.loads(FILES["pyproject.toml"])["project"]
    metadata = {"Metadata-Version": "2.1", "Name": project["name"], "Version": project["version"]}
    lines = [*metadata.items(), *(("Requires-Dist", each) for each in project["dependencies"])]
    entries = [f"{name} = {module}" for name, module in project["entry-points"]["setu"].items()]
    installed = {
        "setu_cards.dist-info/METADATA": "".join(f"{key}: {value}\n" for key, value in lines),
        "setu_cards.dist-info/entry_points.txt": "\n".join(["[setu]", *entries]),
    }
    for name, text in (FILES | installed).items():
        (pytester.path / name).parent.mkdir(exist_ok=True)
        (pytester.path / name).write_text(text)
    result = pytester.runpytest_subprocess("-q", "--tb=short")
    assert result.ret == 0
    assert result.parseoutcomes()["passed"] > 100
