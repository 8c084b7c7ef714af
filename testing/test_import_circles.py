import pytest

from import_circles import circles_in

TYPE_ONLY = "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import shop.a"


@pytest.mark.parametrize(
    ("files", "circle"),
    [
        ({"a.py": "import shop.b", "b.py": "import json"}, None),
        ({"a.py": "import shop.b", "b.py": TYPE_ONLY}, "shop.a -> shop.b -> shop.a"),
        (
            {"a.py": "import shop.b", "b.py": "def f():\n  import shop.a"},
            "shop.a -> shop.b -> shop.a",
        ),
        ({"__init__.py": "import shop.a", "a.py": "import shop"}, "shop -> shop.a -> shop"),
        ({"__init__.pyi": "from .a import f", "a.py": "import shop"}, "shop -> shop.a -> shop"),
        (
            {
                "a.py": "import shop.b.y",
                "b/__init__.py": "",
                "b/x.py": "import shop.a",
                "b/y.py": "",
            },
            "shop.a -> shop.b -> shop.a",
        ),
    ],
    ids=["none", "type-only", "in a function", "through __init__", "through a stub", "of folders"],
)
def test_every_kind_of_circle_is_found(files, circle, tmp_path, monkeypatch):
    for name, text in {"__init__.py": "", **files}.items():
        (tmp_path / "shop" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "shop" / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    assert circles_in("shop") == ([circle] if circle else [])
