"""`--subset` and `--mask` on a shop with foreign keys."""

import pytest

SHOP = [
    "CREATE TABLE users (id int PRIMARY KEY, email varchar(40) NOT NULL UNIQUE, name varchar(30),"
    " phone varchar(20), born date)",
    "CREATE TABLE products (id int PRIMARY KEY)",
    "CREATE TABLE photos (id int PRIMARY KEY, product int,"
    " FOREIGN KEY (product) REFERENCES products (id))",
    "CREATE TABLE orders (id int PRIMARY KEY, uid bigint, product int, receipt_to varchar(25),"
    " FOREIGN KEY (uid) REFERENCES users (id), FOREIGN KEY (product) REFERENCES products (id))",
    "CREATE TABLE logins (email varchar(60), FOREIGN KEY (email) REFERENCES users (email))",
    "CREATE TABLE settings (name varchar(9))",
]
ENDS = "in.db out.db"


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
    ],
)
def test_what_cannot_be_right_is_refused_before_any_write(shop, cli, folder, flags, problem):
    assert problem in cli(f"copy {ENDS} {flags}", 2).stderr
    assert not (folder / "out.db").exists()


def test_a_file_has_no_subset(cli, write):
    write("a.csv", "id\n1\n")
    assert "csv cannot take a subset" in cli("copy a.csv out.db --subset a:5%", 2).stderr
