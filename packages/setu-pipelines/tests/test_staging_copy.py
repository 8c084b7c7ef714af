"""`--subset` and `--mask` on a shop with foreign keys."""

import hmac
import re
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

import setu
from setu_pipelines import Workspace, build, find_definition
from setu_pipelines.api.runs import connect
from testbed import mysql

SHOP = [
    "CREATE TABLE users (id int PRIMARY KEY, email varchar(40) NOT NULL UNIQUE, name varchar(30),"
    " phone varchar(20), born date)",
    "CREATE TABLE products (id int PRIMARY KEY)",
    "CREATE TABLE photos (id int PRIMARY KEY, product int,"
    " FOREIGN KEY (product) REFERENCES products (id))",
    "CREATE TABLE orders (id int PRIMARY KEY, uid int, product int, receipt_to varchar(25),"
    " FOREIGN KEY (uid) REFERENCES users (id), FOREIGN KEY (product) REFERENCES products (id))",
    "CREATE TABLE logins (email varchar(60), FOREIGN KEY (email) REFERENCES users (email))",
    "CREATE TABLE settings (name varchar(9))",
]
ENDS = "in.db out.db"


def my(url, *statements):
    with closing(mysql.connect(url)) as connection, connection.cursor() as cursor:
        for each in statements:
            cursor.execute(each)
        return list(cursor.fetchall())


def fill(run, url, schema=SHOP):
    def insert(table, rows):
        return f"INSERT INTO {table} VALUES {', '.join(f'({row})' for row in rows)}"

    users = range(1, 101)
    run(
        url,
        *schema,
        insert(
            "users",
            (f"{n}, 'u{n}@real.org', 'Real {n}', '+1 555 01{n:03}', '1990-01-01'" for n in users),
        ),
        insert("products", range(300)),
        insert("photos", (f"{n}, {n}" for n in range(300))),
        insert(
            "orders", (f"{n}, {n % 100 + 1}, {n}, 'u{n % 100 + 1}@real.org'" for n in range(200))
        ),
        insert("logins", (f"'u{n}@real.org'" for n in users)),
        insert("settings", ["'dark'"]),
    )


def counts(run, url):
    tables = "users", "orders", "products", "logins", "photos", "settings"
    return [run(url, f"SELECT count(*) FROM {table}")[0][0] for table in tables]


@pytest.fixture
def shop(folder, sql):
    fill(sql, "in.db")


def test_a_subset_takes_what_belongs_to_its_rows_and_what_these_refer_to(shop, cli, sql, verify):
    said = cli(f"copy {ENDS} --mode overwrite --subset users:5%").stderr
    assert counts(sql, "out.db") == [5, 10, 10, 5, 0, 1]
    assert "left empty; --subset photos:all" in said
    assert "taken whole; --subset settings:0%" in said
    verify(f"{ENDS} --subset users:5%")
    assert verify(f"{ENDS} --subset users:0%", 1).found == (0, 30, 0)
    cli(f"copy {ENDS} --mode overwrite --subset 'users:id = 1' --subset photos:all")
    assert counts(sql, "out.db") == [1, 2, 300, 1, 300, 1]


def test_postgres_hashes_only_the_subset(cli, sql, verify, new_postgres):
    fill(sql, source := new_postgres())
    line = f"{source} {(target := new_postgres())} --subset users:5%"
    cli(f"copy {line}")
    assert counts(sql, target) == [5, 10, 10, 5, 0, 1]
    verify(line)
    cli(f"copy {source} {target} --stream users --mode overwrite")
    assert verify(line, 1).found == (0, 95, 0)


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ("--subset users", "--subset: write it as TABLE:N%"),
        ("--subset users:5", "a share is from 0% to 100%"),
        ("--subset users:101%", "a share is from 0% to 100%"),
        ("--subset user:5%", "did you mean 'users'"),
        ("--subset 'users:nope = 1'", "no such column: nope"),
        ("--subset 'users:id = 1) OR (1 = 1'", "give one condition"),
        ("--subset 'users:random() > 0'", "random would choose other rows"),
        ("--subset \"users:born < date('now')\"", "'now' would choose other rows"),
        ("--subset users:5% --cursor id", "cannot go with --cursor"),
        ("--subset users:5% --cdc", "cannot go with --cdc"),
        ("--subset users:5% --limit 3", "cannot go with --limit"),
        ("--subset users:5% --where id=3", "cannot go with --where"),
        ("--subset users:5% --query 'SELECT * FROM users'", "cannot follow a view, query"),
        ("--mask users.email", "write it as TABLE.COLUMN=METHOD"),
        ("--mask users.email=fake", "--mask: users.email"),
        ("--mask users.emial=hash", "no column 'users.emial'; did you mean 'email'"),
        ("--mask user.email=hash", "no table 'user'; did you mean 'users'"),
        ("--mask users.email=redact", "users.email is in a unique or foreign key"),
        ("--mask users.id=hash --mask orders.uid=fake_phone", "give them one mask"),
        ("--mask users.born=fake_name", "'born' is of type date, which fake_name cannot give"),
        ("--mask settings.name=fake_email", "holds 9 characters"),
        ("--mask users.email=hash --query 'SELECT email AS e FROM users'", "--mask query.COLUMN"),
    ],
)
def test_what_cannot_be_right_is_refused_before_any_write(shop, cli, folder, flags, problem):
    assert problem in cli(f"copy {ENDS} {flags}", 2).stderr
    assert not (folder / "out.db").exists()


def test_a_file_has_no_subset(cli, write):
    write("a.csv", "id\n1\n")
    assert "csv cannot take a subset" in cli("copy a.csv out.db --subset a:5%", 2).stderr


STAGING = (
    "--mode overwrite --subset users:20% --mask users.email=fake_email --mask users.id=hash"
    " --mask orders.receipt_to=fake_email --mask users.name=fake_name"
    " --mask users.phone=fake_phone --mask born=shift"
)


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mysql"])
def test_a_staging_copy_keeps_its_keys_and_holds_no_real_value(request, cli, verify, sql, kind):
    run = my if kind == "mysql" else sql
    new = (
        iter(ENDS.split()).__next__ if kind == "sqlite" else request.getfixturevalue(f"new_{kind}")
    )
    source, target = new(), new()
    fill(run, source)
    run(target, *SHOP)
    cli(f"copy {source} {target} {STAGING}")
    users = run(target, "SELECT * FROM users ORDER BY id")
    assert counts(run, target) == [20, 40, 40, 20, 0, 1]
    for _, email, name, phone, born in users:
        assert re.fullmatch(r"\w{13}@example\.com", email)
        assert re.fullmatch(r"(?!Real)[A-Z][a-z]+ [A-Z][a-z]+", name)
        assert re.fullmatch(r"\+1 \d{3} \d{5}", phone)
        assert "1989-10-03" <= str(born) <= "1990-04-01"
        assert str(born) != "1990-01-01"
    joined = (
        "SELECT count(*) FROM users u JOIN logins l ON l.email = u.email"
        " JOIN orders ON uid = u.id AND receipt_to = u.email AND uid <> orders.id % 100 + 1"
    )
    assert run(target, joined) == [(40,)]
    verify(f"{source} {target} {STAGING}")
    run(target, "UPDATE users SET name = 'Real'")
    assert verify(f"{source} {target} {STAGING}", 1).found == (0, 0, 20)
    cli(f"copy {source} {target} {STAGING}")
    assert run(target, "SELECT * FROM users ORDER BY id") == users


def test_a_document_masks_with_a_key_of_this_machine(shop, cli, write, sql, verify, monkeypatch):
    def emails():
        cli("run p.yaml --param LAST=2")
        return [email for (email,) in sql("out.db", "SELECT email FROM logins ORDER BY 1")]

    write(
        "p.yaml",
        """
        source: in.db
        destination: out.db
        defaults: {mode: overwrite}
        streams: [logins]
        subset: "users:id <= ${LAST}"
        mask: {users.email: {method: hash, length: 18}}
        """,
    )
    first = emails()
    assert [bool(re.fullmatch("[0-9a-f]{18}", each)) for each in first] == [True, True]
    assert emails() == first
    verify("p.yaml")
    monkeypatch.setenv("SETU_HOME", "elsewhere")
    assert set(emails()).isdisjoint(first)


def test_a_masked_value_is_in_no_output_reject_or_state(shop, cli, sql, folder, setu_home):
    sql("in.db", "UPDATE users SET born = 'real soon' WHERE id = 7")
    sql(
        "out.db",
        "CREATE TABLE orders (id int PRIMARY KEY CHECK (id <> 3), uid, product, receipt_to)",
    )
    masks = "--mask email=fake_email --mask born=shift --mask receipt_to=fake_email"
    flags = "--mode upsert --stream users --stream orders --rejects r.csv --record-lineage"
    said = cli(f"copy {ENDS} {masks} {flags} --batch-rows 9 --commit-seconds 0", 3).output
    said += cli("rejects list").output
    assert "born: is not a date" in said
    sql("in.db", "UPDATE users SET born = '2000-01-01' WHERE id = 7")
    said += cli("rejects replay", 3).output
    assert sql("out.db", "SELECT count(*) FROM users WHERE email LIKE '%@example.com'") == [(100,)]
    files = [f for top in (folder, setu_home) for f in top.rglob("*") if f.is_file()]
    assert [f.name for f in files if re.search(b"@real|real soon", f.read_bytes())] == ["in.db"]
    assert not re.search("@real|real soon", said)


def test_masks_fit_the_columns_that_a_destination_has(cli, write, sql, verify, postgres_url):
    write("t.csv", "id,card,born,n,ip\n1,4111 1111,1990-01-01,12345,1.2.3.4\n")
    columns = "id int, secret varchar(20), born date, n smallint, ip inet"
    sql(postgres_url, f"CREATE TABLE t ({columns})")
    mask = "mask: {columns: {card: hash, born: redact, n: hash, ip: redact}, key: k}"
    steps = f"[{mask}, select: {{rename: {{card: secret}}}}]"
    write("p.yaml", f"source: t.csv\ndestination: {postgres_url}\ndefaults: {{steps: {steps}}}")
    cli("run p.yaml")
    [(secret, born, n, ip)] = sql(postgres_url, "SELECT secret, born::text, n, host(ip) FROM t")
    assert secret == hmac.digest(b"k", b"4111 1111", "sha256").hex()[:20]
    assert (born, ip, n != 12345) == ("2000-01-01", "0.0.0.0", True)
    verify("p.yaml")
    write("p.yaml", Path("p.yaml").read_text().replace("born: redact", "born: partial"))
    assert "partial cannot give; choose redact or shift" in cli("validate p.yaml", 2).stderr


def test_a_file_is_masked_by_its_columns_names(cli, write):
    write("a.csv", "id,Email\n1,a@real.org\n")
    assert "no column 'emial'" in cli("copy a.csv b.csv --mask emial=redact", 2).stderr
    assert cli("copy a.csv b.csv --mask a.email=redact")
    assert Path("b.csv").read_text().replace('"', "").split() == ["id,Email", "1,***"]


@pytest.mark.parametrize("key", ["subset: users:5%", "mask: {users.id: hash}"])
def test_a_source_that_a_host_brings_is_refused(shop, write, key):
    write("p.yaml", f"source: in.db\ndestination: out.db\n{key}")
    with Workspace() as workspace, workspace.registry.source("in.db") as source:
        pipeline = build(workspace, find_definition(workspace, "p.yaml"))
        with pytest.raises(setu.ConfigError, match="agent"), connect(workspace, pipeline, source):
            pass


def test_a_unique_name_stays_unique_and_equal_to_its_copies(cli, sql):
    names = "WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 300)"
    sql(
        "in.db",
        "CREATE TABLE a (id INTEGER PRIMARY KEY, name varchar(20) UNIQUE)",
        f"{names} INSERT INTO a SELECT n, 'user' || n FROM s",
        "CREATE TABLE b AS SELECT id, name FROM a",
    )
    cli(f"copy {ENDS} --mask name=fake_name")
    joined = "SELECT count(DISTINCT name) FROM a NATURAL JOIN b WHERE name NOT LIKE 'user%'"
    assert sql("out.db", joined) == [(300,)]


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mysql"])
def test_a_generated_or_inherited_column_holds_no_real_value(request, cli, verify, sql, kind):
    source = "in.db" if kind == "sqlite" else request.getfixturevalue(f"{kind}_url")
    loud = "loud text GENERATED ALWAYS AS (upper(email)) STORED"
    twice = "twice int GENERATED ALWAYS AS (n * 2) STORED"
    heirs = ["heir"] * (kind == "postgres")
    (my if kind == "mysql" else sql)(
        source,
        f"CREATE TABLE t (n int, email text, {loud}, {twice})",
        *(f"CREATE TABLE {name} () INHERITS (t)" for name in heirs),
        *(f"INSERT INTO {name} (n, email) VALUES (2, 'a@real.org')" for name in ["t", *heirs]),
    )
    line = f"{source} out.db --mask t.email=redact"
    assert "computes it from a masked column: loud" in cli(f"copy {line}").stderr
    for name in "t", *heirs:
        assert sql("out.db", f"SELECT * FROM {name}") == [(2, "***", 4)]
    verify(line)


def test_redact_fits_the_types_that_postgres_sends_as_text(folder, cli, postgres_url):
    blanks = {
        "text[]": ("{secret}", "{}"),
        "daterange": ("[2020-01-01,)", "empty"),
        "point": ("(1,2)", "(0,0)"),
        "macaddr": ("08:00:2b:01:02:03", "00:00:00:00:00:00"),
        "bit(3)": ("101", "000"),
        "varbit": ("101", "0"),
    }
    names = [f"c{n}" for n in range(len(blanks))]
    columns = ", ".join(f"{name} {kind}" for name, kind in zip(names, blanks, strict=True))
    row = ", ".join(f"'{value}'" for value, _ in blanks.values())
    with psycopg.connect(postgres_url, autocommit=True) as db:
        db.execute(f"CREATE TABLE t ({columns}, area box); CREATE TABLE u (LIKE t)")
        db.execute(f"INSERT INTO t VALUES ({row})")
        command = f"copy {postgres_url} {postgres_url} --stream t --to u --mode overwrite"
        cli(command + "".join(f" --mask {name}=redact" for name in names))
        found = db.execute(f"SELECT {', '.join(f'{name}::text' for name in names)} FROM u")
        assert found.fetchall() == [tuple(blank for _, blank in blanks.values())]
    assert "leave the column out" in cli(f"{command} --mask area=redact", 2).stderr


def test_a_condition_that_fails_for_a_row_does_not_show_its_value(folder, cli, sql, postgres_url):
    fill(sql, postgres_url)
    flags = "--mode overwrite --mask users.email=hash --subset users:email::int=1"
    said = cli(f"copy {postgres_url} out.db {flags}", 1).stderr
    assert "(invalid text representation)" in said
    assert "real.org" not in said
