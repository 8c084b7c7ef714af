"""Two functions of one name never share a watermark, and a rerun or an edit keeps it."""

import sqlite3
from contextlib import closing
from textwrap import dedent

import pytest

import setu
from setu_pipelines.python.inputs import Inputs

DB = "sqlite:///out.db"
IDS = {"eu": [8, 9], "us": [1, 2]}
pytestmark = pytest.mark.usefixtures("folder")


def script(text, file="sync.py", **known):
    """The function `t` of a script, as a new process would have it."""
    known |= {"__name__": "__main__", "__file__": file}
    exec(compile(dedent(text), file, "exec"), known)
    return known["t"]


def stored(function):
    before = Inputs(function)
    function(None)
    return before.to_store(Inputs(function))


READS = {
    "global": "R = X\ndef t(since): return R",
    "helper": "R = X\ndef get(): return R\ndef t(since): return get()",
    "comprehension": "R = X\ndef t(since): return [R for _ in 'a']",
    "dict": "C = {'shop': len(X)}\ndef t(since): return C['shop']",
    "dict's key": "C = {X: 1}\ndef t(since): return C",
    "list": "L = ['a', X]\ndef t(since): return L",
    "rows": "L = [{'id': 1, 'of': X}]\ndef t(since): return L",
    "closure's dict": "def make(c):\n def t(since): return c\n return t\nt = make({'r': X})",
    "private": "class A:\n def f(s, since): return s._r\na = A()\na._r = X\nt = a.f",
    "class": "class A: R = X\ndef t(since): return A.R",
    "method": "R = X\nclass A:\n def f(s): return R\na = A()\ndef t(since): return a.f()",
    "token": "TOKEN = X\ndef t(since): return TOKEN",
    "password": "URL = f'postgresql://u:{X}@h/d'\ndef t(since): return URL",
    "arguments": "import argparse\na = argparse.Namespace(r=X)\ndef t(since): return a.r",
    "environment": "import os\nos.environ['SHOP'] = X\ndef t(since): return os.getenv('SHOP')",
    "decorated": "import functools\nR = X\n@functools.cache\ndef t(since): return R",
    "frame": "import pyarrow\nT = pyarrow.table({'r': [X]})\ndef t(since): return T",
    "client": "import httpx\nc = httpx.Client(base_url=f'http://{X}', verify=False)\n"
    "def t(since): return c",
}


@pytest.mark.parametrize("text", READS.values(), ids=READS)
def test_what_a_function_reads_tells_it_from_another(text, monkeypatch):
    monkeypatch.setenv("SHOP", "")
    first = stored(script(text, X="europe"))
    assert Inputs(script(text, X="europe")).differing(first) is None
    assert Inputs(script(text, X="america")).differing(first)


def test_a_connection_goes_by_its_file():
    text = "def t(since): return db"
    with closing(sqlite3.connect("a.db")) as one, closing(sqlite3.connect("b.db")) as two:
        assert Inputs(script(text, db=two)).differing(stored(script(text, db=one))) == "db.file"


def test_clocks_counts_caches_and_growth_are_no_difference():
    text = """
        import datetime, logging, time, uuid
        BEGAN, RUN_ID = datetime.datetime.now().replace(microsecond=N), str(uuid.uuid4())
        T0, PAGE_SIZE, log = time.time(), N, logging.getLogger(str(N))
        ROWS, seen, pages = [{"id": n} for n in range(N)], {"n": 0}, N
        def t(since):
            global pages
            pages += 1
            seen["n"] += 1
            return BEGAN, RUN_ID, T0, PAGE_SIZE, ROWS, log
    """
    function = script(text, N=1)
    first = stored(function)
    assert Inputs(function).differing(first) is Inputs(script(text, N=2)).differing(first) is None


def test_a_script_may_be_edited_or_moved_but_another_is_noticed():
    one, two = (f"def t(since): return {name!r}" for name in IDS)
    first = stored(script(one))
    assert Inputs(script(two)).differing(first) is None
    assert Inputs(script(one, "moved.py")).differing(first) is None
    assert Inputs(script(two, "other.py")).differing(first) == "its file"


def fetch(region, more=""):
    text = f"""
        def t(since):
            asked.append(since)
            return [{{"id": n{more}}} for n in ids(REGION) if since is None or n >= since]
    """
    asked = []
    return script(text, REGION=region, ids=IDS.get, asked=asked, EXTRA=1), asked


def test_an_upsert_takes_every_row_of_the_second(sql, caplog):
    for region in IDS:
        setu.copy(fetch(region)[0], DB, cursor="id", key="id")
    assert sql("out.db", "SELECT id FROM t ORDER BY id") == [(1,), (2,), (8,), (9,)]
    assert "what the function reads changed (REGION)" in caplog.text
    edited, asked = fetch("us", ", 'more': EXTRA")
    setu.copy(edited, DB, cursor="id", key="id")
    assert asked == [2]


def test_an_append_stops_until_it_is_told_which_it_is(sql, monkeypatch):
    setu.copy(fetch("eu")[0], DB, cursor="id")
    with pytest.raises(setu.ConfigError, match=r"changed \(REGION\).*same_source=True.*name="):
        setu.copy(fetch("us")[0], DB, cursor="id")
    monkeypatch.setitem(IDS, "europe", [8, 9, 10])
    for keywords in {"same_source": True}, {}:
        setu.copy(fetch("europe")[0], DB, cursor="id", **keywords)
    with pytest.raises(setu.ConfigError, match="REGION"):
        setu.copy(fetch("us")[0], DB, cursor="id")
    setu.copy(fetch("us")[0], DB, cursor="id", name="us", mode="append")
    assert sql("out.db", "SELECT id FROM t ORDER BY id") == [(1,), (2,), (8,), (9,), (10,)]


def test_the_call_that_vouches_for_a_function_is_the_one_remembered():
    setu.copy(fetch("eu")[0], DB, cursor="id")
    setu.copy(fetch("us")[0], DB, cursor="id", same_source=True)
    with pytest.raises(setu.ConfigError, match="REGION"):
        setu.copy(fetch("eu")[0], DB, cursor="id")
