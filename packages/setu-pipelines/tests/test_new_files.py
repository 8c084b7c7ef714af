"""A drop folder from the command line: statuses, rejects, verification and an empty home."""

import pytest

COPY = "'drop/*' out.db --to sales --new-files --source-option settle_seconds=0"


@pytest.fixture(autouse=True)
def drop(folder, write):
    (folder / "drop").mkdir()
    write("drop/a.csv", "id,amount\n1,3.50\n")
    return folder / "drop"


def test_a_bad_file_gives_status_3_while_it_is_there_whatever_the_home(
    cli, drop, write, sql, monkeypatch, tmp_path
):
    (drop / "b.csv").write_bytes(b"id,amount\n2,\xa31\n")
    assert "1 file set aside" in cli(f"copy {COPY}", 3).output
    monkeypatch.setenv("SETU_HOME", str(tmp_path / "another home"))
    for _ in range(2):
        assert cli(f"copy {COPY} --json", 3).json["rows_written"] == 0
    assert cli("rejects list").output.count("is not utf-8 text") == 1
    write("drop/b.csv", "ID;Amount\n2;1.234,50\n")
    cli(f"copy {COPY}")
    assert sql("out.db", "SELECT * FROM sales") == [(1, "3.50"), (2, "1234.50")]
    assert "b.csv" not in cli("rejects list").output


def test_a_rejected_row_is_owed_until_it_is_replayed(cli, write, sql):
    sql("out.db", "CREATE TABLE sales (id INTEGER, amount TEXT)")
    refuse = "BEFORE INSERT ON sales WHEN new.id = 2 BEGIN SELECT RAISE(ABORT, 'no'); END"
    sql("out.db", f"CREATE TRIGGER picky {refuse}")
    cli(f"copy {COPY}")
    write("drop/0.csv", "ID,Amount\n2,1.15\n3,1.2\n")
    cli(f"copy {COPY}", 3)
    cli(f"copy {COPY}", 3)
    sql("out.db", "DROP TRIGGER picky")
    cli("rejects replay")
    cli(f"copy {COPY}")
    assert sql("out.db", "SELECT * FROM sales ORDER BY id") == [
        (1, "3.50"),
        (2, "1.15"),
        (3, "1.2"),
    ]


def test_verify_counts_each_content_once_and_names_the_files_that_are_gone(
    cli, drop, write, sql, verify
):
    line = f"{COPY} --source-option done_folder=done --source-option file_column=file"
    write("drop/copy.csv", "id,amount\n1,3.50\n")
    cli(f"copy {line}")
    assert verify(line).found == (0, 0, 0)
    write("drop/b.csv", "id,amount\n2,1\n")
    assert verify(f"{line} --repair", 1).found == (1, 0, 0)
    cli(f"copy {line}")
    assert verify(line).found == (0, 0, 0)
    (drop.parent / "done" / "b.csv").unlink()
    assert "lacks their rows (b.csv)" in cli(f"verify {line} --repair", 1).output
    assert sql("out.db", "SELECT id FROM sales") == [(1,), (2,)]


def test_a_document_names_the_format_and_may_keep_its_list_when_steps_change(cli, write, sql):
    document = """
        source: {path: drop/, kind: csv, settle_seconds: 0}
        destination: sqlite:///out.db
        new_files: true
        defaults: {to: sales, where: id > %s}
        """
    write("p.yaml", document % 0)
    write("drop/b.dat", "id\n2\n")
    cli("run p.yaml")
    write("p.yaml", document % 1)
    assert "setu state set --watermark keep" in cli("run p.yaml", 2).output
    cli("state set p.yaml --watermark keep --reason test")
    write("drop/c.dat", "id\n1\n3\n")
    cli("run p.yaml")
    assert sql("out.db", "SELECT id FROM sales ORDER BY id") == [(1,), (2,), (3,)]


def test_a_plain_glob_loads_its_good_files_but_replaces_nothing(cli, drop, sql):
    (drop / "b.csv").write_bytes(b"id,amount\n2,\xa31\n")
    assert "b.csv, line 2: is not utf-8" in cli("copy 'drop/*' out.db --to sales", 3).output
    assert "b.csv" in cli("copy 'drop/*' out.db --to sales --mode overwrite", 2).output
    assert sql("out.db", "SELECT id FROM sales") == [(1,)]
