"""A drop folder loads each content once, whatever arrives and wherever a run dies."""

import gzip
import json
import os
import sqlite3
import threading
from contextlib import closing, suppress
from dataclasses import replace

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import setu
from setu_conformance.crash import Crash, CrashError
from setu_conformance.memory import Rejects
from setu_files.drop import ledger, source
from setu_files.drop.columns import header_key
from setu_files.storage import Storage

REGISTRY = setu.Registry.discover()


class Drop:
    def __init__(self, base):
        self.base, self.folder, self.target = base, base / "drop", base / "out.db"
        self.folder.mkdir()
        self.options, self.path = {"settle_seconds": 0}, f"{self.folder}/*"
        self._clock = 1.7e9

    def put(self, name, content, mode="wb"):
        path, self._clock = self.folder / name, self._clock + 1
        if isinstance(content, list):
            book = openpyxl.Workbook()
            for row in content:
                book.active.append(row)
            book.save(path)
        else:
            with path.open(mode) as file:
                file.write(content.encode() if isinstance(content, str) else content)
        os.utime(path, (self._clock, self._clock))

    def run(self, observe=lambda event: None, wrap=None, cancel=None, **options):
        self.rejects, self.notices = Rejects(), []

        def listen(event):
            self.notices += [event.message] if isinstance(event, setu.Notice) else []
            observe(event)

        host = setu.Host(
            observe=listen, quarantine=self.rejects, cancel=cancel or threading.Event()
        )
        with (
            REGISTRY.source(self.path, kind="drop", **self.options) as folder,
            REGISTRY.sink(str(self.target)) as sink,
        ):
            sink = replace(sink, plugin=wrap(sink.plugin)) if wrap else sink
            return setu.copy(folder, sink, setu.Options(to="sales", **options), host)

    def sql(self, query):
        with closing(sqlite3.connect(self.target)) as database, database:
            return database.execute(query).fetchall()

    @property
    def rows(self):
        return self.sql("SELECT * FROM sales ORDER BY 1")

    @property
    def ids(self):
        if self.target.suffix == ".jsonl":
            return sorted(json.loads(line)["id"] for line in self.target.read_text().splitlines())
        return [row[0] for row in self.rows]

    @property
    def reasons(self):
        return {os.path.basename(each.row["file"]): each.reasons[0] for each in self.rejects}

    def names(self, folder):
        return sorted(path.name for path in (self.base / folder).iterdir() if path.is_file())


@pytest.fixture
def drop(tmp_path):
    return Drop(tmp_path)


def table(*ids):
    return "id,name\n" + "".join(f"{n},x\n" for n in ids)


def test_formats_layouts_and_spellings_make_one_table(drop):
    drop.put("a.csv", "Order ID,Amount,Day\n1,3.5,2024-01-31\n")
    drop.put("b.csv", "Umsatz\n\nday;order_id;AMOUNT\n31.01.2024;2;1.234,50\n".encode("utf-16"))
    drop.put("c.xlsx", [["Sales"], [], ["order-id", "Total"], [3, 7.25]])
    drop.put("d.jsonl.gz", gzip.compress(b'{"orderId": 4, "amount": 8}'))
    pq.write_table(pa.table({"Order.Id": pa.array([5], pa.int32())}), drop.folder / "e.parquet")
    drop.options |= {"aliases": "total:amount", "file_column": "file"}
    assert drop.run().status == "succeeded"
    assert drop.sql('SELECT "Order ID", Amount, Day, file FROM sales ORDER BY 1') == [
        (1, "3.50", "2024-01-31", "a.csv"),
        (2, "1234.50", "2024-01-31", "b.csv"),
        (3, "7.25", None, "c.xlsx"),
        (4, "8.00", None, "d.jsonl.gz"),
        (5, None, None, "e.parquet"),
    ]
    drop.put("f.csv", "ORDER ID|note\n6|later\n")
    drop.run()
    assert drop.rows[-1] == (6, None, None, "f.csv", "later")


@pytest.mark.parametrize(
    ("one", "other"), [("q1_1", "q11"), ("Margin %", "Margin"), ("Price €", "Price $"), ("#", "-")]
)
def test_headers_that_differ_in_meaning_stay_apart(one, other):
    assert header_key(one) != header_key(other)


def test_a_file_is_known_by_its_content(drop):
    drop.put("a.csv", table(1))
    drop.run()
    os.utime(drop.folder / "a.csv")
    drop.put("copy of a.csv", table(1))
    assert drop.run().rows_read == 0
    assert drop.notices == ["copy of a.csv: not loaded, as it is the same as a.csv"]
    drop.put("b.csv", table(2))
    drop.put("c.csv", table(2))
    drop.run()
    (drop.folder / "new").write_text(table(3))
    before = (drop.folder / "b.csv").stat()
    os.utime(drop.folder / "new", ns=(before.st_atime_ns, before.st_mtime_ns))
    os.rename(drop.folder / "new", drop.folder / "b.csv")
    drop.run()
    assert drop.ids == [1, 2, 3]


def test_a_run_opens_no_loaded_file_and_rewrites_no_old_record(drop, monkeypatch):
    monkeypatch.setattr(ledger, "_RECORDS_PER_ENTRY", 2)
    for n in range(7):
        drop.put(f"{n}.csv", table(n))
    drop.run()
    opened, receipts = [], []
    open_raw, receipt = Storage.open_raw, source.DropFolder.receipt
    monkeypatch.setattr(Storage, "open_raw", lambda s, p: opened.append(p) or open_raw(s, p))
    monkeypatch.setattr(
        source.DropFolder, "receipt", lambda s: receipts.append(receipt(s)) or receipts[-1]
    )
    drop.put("7.csv", table(7))
    drop.run()
    assert (set(opened), list(receipts[0])) == ({f"{drop.folder}/7.csv"}, ["00000003"])
    assert (drop.run().rows_read, drop.ids) == (0, list(range(8)))


BAD = {
    "cp1252.csv": ("id,name\n7,Zoë\n".encode("cp1252"), "option encoding"),
    "quote.csv": ('id,name\n7,"open\n', "never closed"),
    "cut.xlsx": (b"PK\x03\x04 and no more", "damaged"),
    "cut.parquet": (b"PAR1", "damaged"),
    "empty.csv": ("", "is empty"),
    "scan.pdf": ("%PDF-1.4", "no format"),
    "other.csv": ("city,size\nOslo,7\n", "none of the other files' columns"),
    "twice.csv": ("id,Name,name\n7,a,b\n", "two columns"),
    "note.xlsx": ([["id", "name"], [7, "x"], [], ["Source: a survey"]], "skip_footer=1"),
    "nulls.csv": ("id,name\n7,x\nN/A,y\n", "null_words"),
}


def test_unreadable_files_are_set_aside_until_they_are_mended(drop):
    for name, (content, _) in BAD.items():
        drop.put(name, content)
    drop.put("good.csv", table(1))
    for _ in range(2):
        stats = drop.run()
        assert (stats.status, stats.rows_set_aside, drop.ids) == ("partial", len(BAD), [1])
        assert {name for name, why in drop.reasons.items() if BAD[name][1] in why} == set(BAD)
    for name in BAD:
        (drop.folder / name).unlink()
    drop.put("cp1252.csv", "id,name\n7,Zoë\n")
    assert (drop.run().status, drop.ids) == ("succeeded", [1, 7])


def test_a_folder_with_no_table_yet_is_no_error(drop):
    steps = [REGISTRY.step("filter", where="id > 1")]
    assert drop.run(steps=steps, key=["id"]).status == "succeeded"
    drop.put("a.csv", b"\xff")
    assert drop.run(steps=steps, key=["id"]).status == "partial"
    drop.put("a.csv", table(1, 2))
    assert (drop.run(steps=steps, key=["id"]).status, drop.ids) == ("succeeded", [2])


def test_a_column_keeps_its_type_and_only_a_code_widens_it(drop):
    drop.put("a.csv", "zip,day,price,paid\n10115,31/01/2024,1.5,true\n")
    drop.run()
    drop.put("doubt.csv", "zip,day\n1,01/02/2024\n")
    drop.put("word.csv", "zip,price\n2,free\n")
    drop.put("mark.csv", "zip;price\n3;1.234\n")
    drop.put("quoted.csv", 'zip,day,price,paid\n00501,,"2.25",yes\n')
    drop.run()
    options = {name: why.rpartition(" ")[2] for name, why in drop.reasons.items()}
    assert options == {"doubt.csv": "date_format", "word.csv": "types", "mark.csv": "decimal_mark"}
    drop.put("point.csv", "zip,price\n4,0.25\n")
    (drop.folder / "word.csv").unlink()
    drop.options |= {"date_format": "%d/%m/%Y", "decimal_mark": ","}
    assert drop.run().status == "succeeded"
    assert [(z, day, price and float(price), paid) for z, day, price, paid in drop.rows] == [
        ("00501", None, 2.25, 1),
        ("1", "2024-02-01", None, None),
        ("10115", "2024-01-31", 1.5, 1),
        ("3", None, 1234, None),
        ("4", None, 0.25, None),
    ]


@pytest.mark.parametrize(
    "value", ["2024-01-31", "2024-01-31T00:00:00", "2024-01-31T10:00:00+02:00", "10:30:00"]
)
def test_iso_strings_of_json_join_a_column_of_dates_or_times(drop, value):
    drop.put("a.csv", f"id,at\n1,{value}\n")
    drop.put("b.json", json.dumps([{"id": 2, "at": value}]))
    drop.put("c.json", json.dumps([{"id": 3, "at": value}, {"id": 4, "at": "01/02/2024"}]))
    drop.put("d.csv", f"id,at\n5,{value}\n")
    drop.run()
    assert (drop.ids, list(drop.reasons)) == ([1, 2, 5], ["c.json"])
    assert len({at for _, at in drop.rows}) == 1


def test_a_placeholder_does_not_turn_whole_numbers_into_text(drop):
    drop.put("a.csv", "id,qty\n1,5\n")
    drop.run()
    drop.put("b.csv", "id,qty\n2,n/a\n")
    assert (drop.run().status, drop.rows) == ("partial", [(1, 5)])
    drop.options["null_words"] = "n/a"
    assert (drop.run().status, drop.rows) == ("succeeded", [(1, 5), (2, None)])


def test_a_column_with_no_values_takes_the_type_of_the_others(drop):
    drop.put("a.csv", "id,size\n1,5\n")
    drop.put("b.csv", 'id,size\n2,""\n3, \n')
    assert (drop.run().status, drop.rows) == ("succeeded", [(1, 5), (2, None), (3, None)])


def test_a_reader_that_fails_in_an_unforeseen_way_holds_up_no_other_file(drop, monkeypatch):
    monkeypatch.setattr(openpyxl, "load_workbook", lambda *_, **__: None + 1)
    drop.put("a.xlsx", [["id"], [1]])
    drop.put("b.csv", table(2))
    assert (drop.run().status, drop.ids) == ("partial", [2])
    assert "a.xlsx: cannot be read (TypeError" in drop.reasons["a.xlsx"]


def test_types_follow_a_header_through_its_spellings(drop):
    drop.put("a.csv", "id,Zip Code\n1,10115\n")
    drop.put("b.csv", "id\n2\n")
    drop.options |= {"types": "zip_code:text,zipp:text"}
    drop.run()
    assert drop.rows == [(1, "10115"), (2, None)]
    assert drop.notices == ["types: no file has had a column 'zipp'"]


def test_one_sheet_of_each_workbook_can_be_chosen(drop):
    book = openpyxl.Workbook()
    for name, rows in {"Data": [["id", "name"], [1, "x"]], "Help": [["About"], ["It is"]]}.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(drop.folder / "a.xlsx")
    drop.put("b.csv", table(2))
    drop.run()
    assert "option sheet" in drop.reasons["a.xlsx"]
    drop.options["sheet"] = "data"
    assert (drop.run().status, drop.ids) == ("succeeded", [1, 2])


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="only Linux shows open files")
def test_a_file_that_is_open_for_writing_is_left_for_later(drop):
    drop.put("a.csv", table(1))
    drop.put("c.csv.part", table(4))
    with (drop.folder / "b.csv").open("w") as file:
        print(table(2), end="", file=file, flush=True)
        assert (drop.run().status, drop.ids) == ("succeeded", [1])
        assert "b.csv is still being written" in drop.notices[0]
        file.write("3,x\n")
    drop.run()
    assert drop.ids == [1, 2, 3]


def test_a_file_that_changes_within_the_settling_time_is_left_for_later(drop, monkeypatch):
    waits = []

    class Wait(threading.Event):
        def wait(self, seconds):
            waits.append(seconds)
            drop.put("b.csv", "3,x\n", "ab")

    drop.put("a.csv", table(1))
    drop.put("b.csv", table(2))
    drop.options["settle_seconds"] = 3600
    with monkeypatch.context() as patch:
        patch.setattr("setu_files.drop.folder.Event", Wait)
        assert (drop.run().status, drop.ids) == ("succeeded", [1])
    assert 3000 < waits[0] <= 3600


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("first", "ids", "rejects"),
    [
        ("2,x\n", [1, 2, 3], 0),
        ("2,x", [1, 2, 3], 0),
        ("2", [1, 2, 3], 0),
        ("2,", [1, 2, 2, 3], 1),
    ],
)
def test_only_the_new_lines_of_a_grown_file_are_loaded(drop, encoding, first, ids, rejects):
    drop.put("a.csv", f"id,name\n1,x\n0,too,many\n{first}".encode(encoding))
    drop.run()
    drop.put("a.csv", "id,name\n1,x\n0,too,many\n2,x\n3,x\n".encode(encoding))
    assert (drop.run().rows_quarantined, drop.ids) == (rejects, ids)
    assert all("row 2 was first loaded before it was complete" in r for r in drop.reasons.values())


def test_a_file_that_changes_while_it_is_read_lands_whole_later(drop, monkeypatch):
    monkeypatch.setattr("setu.execute.session.backoff", lambda *_: 0)
    drop.put("a.csv", table(1))
    drop.put("b.csv", table(2))
    slices = source.slices

    def rewriting(piece, *args):
        if piece.data["id"].to_pylist() == [2]:
            drop.put("b.csv", table(3))
        return slices(piece, *args)

    monkeypatch.setattr(source, "slices", rewriting)
    assert (drop.run().status, drop.ids) == ("succeeded", [1])
    drop.run()
    assert drop.ids == [1, 3]


def test_a_file_that_fails_midway_leaves_no_row(drop, monkeypatch):
    monkeypatch.setattr("setu.execute.session.backoff", lambda *_: 0)
    path = drop.folder / "a.parquet"
    pq.write_table(pa.table({"id": [7, 8]}), path, row_group_size=1, write_page_checksum=True)
    chunk, data = pq.read_metadata(path).row_group(1).column(0), bytearray(path.read_bytes())
    data[chunk.data_page_offset - 1] ^= 1
    drop.put("a.parquet", bytes(data))
    drop.put("b.csv", table(1))
    assert (drop.run().status, drop.ids, list(drop.reasons)) == ("partial", [1], ["a.parquet"])


def test_files_move_to_their_folders_and_a_lost_target_is_filled_from_there(drop):
    drop.path = f"{drop.folder}/"
    drop.options |= {"done_folder": f"{drop.folder}/done", "failed_folder": f"{drop.base}/failed"}
    for ids in (1,), (2,), (2, 3):
        drop.put("a.csv", table(*ids))
        drop.put("b.csv", b"\xff")
        assert drop.run().status == "partial"
    (drop.folder / "done" / "stranger.csv").write_text(table(9))
    assert (drop.run().status, drop.ids, drop.names("drop")) == ("succeeded", [1, 2, 3], [])
    assert drop.names("drop/done") == ["a-2.csv", "a-3.csv", "a.csv", "stranger.csv"]
    assert "option encoding" in (drop.base / "failed" / "b-3.csv.reason.txt").read_text()
    drop.sql("DELETE FROM sales")
    with pytest.raises(setu.ConfigError, match="was emptied.*--full-refresh"):
        drop.run()
    drop.run(full_refresh=True)
    assert drop.ids == [1, 2, 3]
    drop.sql("DROP TABLE sales")
    drop.run()
    assert (drop.run().rows_read, drop.ids) == (0, [1, 2, 3])


@pytest.mark.parametrize("done", [False, True], ids=["in place", "moved"])
def test_with_a_key_a_file_that_goes_back_to_an_earlier_content_wins(drop, done):
    drop.options |= {"done_folder": str(drop.base / "done")} if done else {}
    for name in "old", "new", "old", "new", "old":
        drop.put("a.csv", f"id,name\n1,{name}\n")
        drop.run(key=["id"])
        assert drop.rows == [(1, name)]
    drop.put("a.csv", "id,name\n1,old\n")
    assert drop.run(key=["id"]).rows_read == 0
    for _ in range(2):
        drop.run(key=["id"], full_refresh=True)
        assert drop.rows == [(1, "old")]


def test_without_a_key_a_changed_file_is_named_and_each_content_loads_once(drop):
    notices = []
    for n in 1, 2, 1:
        drop.put("a.csv", table(n))
        drop.put("Thumbs.db", b"\0")
        drop.run()
        notices += [each[:22] for each in drop.notices]
    assert (drop.ids, notices) == ([1, 2], ["a.csv: has changed sin", "a.csv: not loaded, as "])


def test_with_a_key_the_later_file_wins_also_when_all_are_loaded_again(drop):
    drop.put("z.csv", "id,name\n1,old\n2,kept\n")
    drop.put("a.csv", "id,name\n1,new\n")
    drop.run(key=["id"])
    os.utime(drop.folder / "z.csv")
    for _ in range(2):
        assert drop.rows == [(1, "new"), (2, "kept")]
        drop.sql("DELETE FROM sales")
        drop.run(key=["id"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "overwrite"}, "cannot overwrite"),
        ({"mode": "merge", "key": ["id"]}, "use upsert"),
        ({"cursor": "id"}, "no --cursor"),
        ({"steps": [REGISTRY.step("limit", rows=1)]}, "--limit"),
    ],
)
def test_settings_that_would_lose_rows_are_refused(drop, options, message):
    drop.put("a.csv", table(1, 2))
    with pytest.raises(setu.ConfigError, match=message):
        drop.run(**options)


def test_following_loads_each_arrival_and_reports_a_bad_file_once(drop):
    cancel, waiting = (
        threading.Event(),
        [("a.csv", table(1)), ("b.csv", b"\xff"), ("c.csv", table(2))],
    )

    def observe(event):
        if isinstance(event, setu.Lag):
            drop.put(*waiting.pop(0)) if waiting else cancel.set()

    assert drop.run(observe, cancel=cancel, follow=0).status == "cancelled"
    assert (drop.ids, len(list(drop.rejects))) == ([1, 2], 1)


@pytest.mark.parametrize("target", ["out.db", "out.jsonl"])
@pytest.mark.parametrize("refresh", [False, True])
@pytest.mark.parametrize("step", ["before finalize", "after finalize", "after closing save"])
def test_each_file_lands_once_through_a_crash(drop, monkeypatch, step, refresh, target):
    monkeypatch.setattr(source, "PASS_FILES", 2)
    drop.target, drop.options["done_folder"] = drop.base / target, f"{drop.base}/done"
    drop.put("0.csv", table(0))
    drop.run(run_id="same")
    for n in 1, 2, 3:
        drop.put(f"{n}.csv", table(n))
    crash = Crash(step)
    with suppress(CrashError):
        drop.run(wrap=crash.around, full_refresh=refresh, run_id="same")
    drop.put("4.csv", table(4))
    drop.run(full_refresh=refresh, run_id="same")
    assert (crash.fired, drop.ids, drop.names("drop")) == (True, [0, 1, 2, 3, 4], [])


@pytest.mark.slow
def test_objects_are_loaded_once_and_moved(drop, s3_bucket):
    store, name = s3_bucket.filesystem(), s3_bucket.name
    drop.path = f"s3://{name}/in/*"
    drop.options |= {"done_folder": f"s3://{name}/done", "failed_folder": f"s3://{name}/failed"}
    for key, content in (
        ("a.csv", table(1)),
        ("b.csv", table(1)),
        ("c.csv", ""),
        ("d.csv", table(2)),
    ):
        with store.open_output_stream(f"{name}/in/{key}", None) as out:
            out.write(content.encode())
        drop.run()
    found = store.get_file_info(pa.fs.FileSelector(name, recursive=True))
    assert drop.ids == [1, 2]
    assert sorted(each.path.removeprefix(f"{name}/") for each in found if each.is_file) == [
        *("done/a.csv", "done/b.csv", "done/d.csv"),
        *("failed/c.csv", "failed/c.csv.reason.txt"),
    ]
