"""ruff makes each import inside a function carry a `noqa`, but cannot ask for its reason."""

import re
from pathlib import Path


def test_an_import_inside_a_function_gives_one_of_two_reasons():
    excused = [
        f"{file}: {line.strip()}"
        for file in Path(__file__).parents[1].glob("packages/*/src/**/*.py")
        for line in file.read_text("utf-8").splitlines()
        if "PLC0415" in line
    ]
    assert excused
    assert [
        each for each in excused if not re.search(r"\((start-up time|optional driver)", each)
    ] == []
