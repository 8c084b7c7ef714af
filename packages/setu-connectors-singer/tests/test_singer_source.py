import json
import os
import random
import threading
from decimal import Decimal

import pyarrow as pa
import pytest

import setu
from setu_singer import messages, process
from setu_singer.columns import to_batch, to_schema
from setu_singer.plugin import SingerConfig
from setu_singer.settings import account, login

PROPERTIES = {"id": {"type": "integer"}, "word": {"type": ["string", "null"]}}


def catalog(key=("id",), properties=PROPERTIES, **metadata):
    facts = {"table-key-properties": key} | {k.replace("_", "-"): v for k, v in metadata.items()}
    entry = {"stream": "t", "tap_stream_id": "db-t", "schema": {"properties": properties}}
    return {"streams": [entry | {"metadata": [{"breadcrumb": [], "metadata": facts}]}]}


def record(id, word="a", stream="t", **more):
    return {"type": "RECORD", "stream": stream, "record": {"id": id, "word": word}, **more}


def state(value):
    return {"type": "STATE", "value": {"bookmarks": {"t": {"replication_key_value": value}}}}


def activate(version):
    return {"type": "ACTIVATE_VERSION", "stream": "t", "version": version}


def states(tap):
    return [
        each["state"] and each["state"]["bookmarks"]["t"]["replication_key_value"]
        for each in tap.calls
    ]


def test_the_next_run_goes_on_from_the_last_state(tap):
    tap.set(catalog=catalog(), script=[record(1), state(1), record(2), record(1, "b"), state(2)])
    assert tap.copy().streams[0].watermark == "2"
    tap.set(catalog=catalog(), script=[record(2, "c"), record(3), state(3)])
    tap.copy()
    tap.set(catalog=catalog(), script=[{"type": "METRIC"}])
    tap.copy()
    tap.copy()
    assert tap.rows() == [(1, "b"), (2, "c"), (3, "a")]
    assert states(tap) == [None, 2, 3, 3]


def test_a_state_is_committed_only_with_the_rows_before_it(tap):
    script = [record(1), record(2), state(2), record(3), record(4), record(5), {"exit": 1}]
    tap.set(catalog=catalog(), script=script, resumed=[record(3), record(4), record(5), state(5)])
    with pytest.raises(setu.FatalError, match="exit status 1"):
        tap.copy(commit_seconds=0, batch_rows=3)
    assert tap.rows() == [(1, "a"), (2, "a")]
    tap.copy()
    assert (len(tap.rows()), states(tap)) == (5, [None, 2])


def test_a_keyless_stream_lands_whole_and_the_plan_says_that_it_may_repeat(tap):
    script = [record(1), state(1), record(1), record(2), state(2)]
    tap.set(catalog=catalog(()), script=[*script[:-1], {"exit": 1}])
    with pytest.raises(setu.FatalError):
        tap.copy(commit_seconds=0, batch_rows=2)
    tap.set(catalog=catalog(()), script=script, resumed=[record(3), state(3)])
    [plan] = tap.copy().plans
    tap.copy()
    assert [row[0] for row in tap.rows()] == [1, 1, 2, 3]
    assert plan.notices == ("it has no key, so a row that the source sends again may be repeated",)


@pytest.mark.parametrize(("method", "value"), [("FULL_TABLE", 0), (None, None)])
def test_a_keyless_full_table_replaces_its_rows_unless_append_is_asked_for(tap, method, value):
    whole = catalog((), forced_replication_method=method)
    for ids in [1, 2], [2, 3]:
        tap.set(catalog=whole, script=[*map(record, ids), state(value)])
        tap.copy()
    assert tap.rows() == [(2, "a"), (3, "a")]
    tap.copy(mode="append")
    assert len(tap.rows()) == 4


@pytest.mark.parametrize("mode", [None, "scd2"])
@pytest.mark.parametrize("first", [True, False])
def test_a_new_version_removes_the_rows_of_the_old_once_it_is_whole(tap, first, mode):
    def version(number, *ids):
        rows = [*(record(n, version=number) for n in ids), state(number)]
        return [activate(number), *rows] if first else [*rows, activate(number)]

    def current():
        return tap.rows(f"SELECT id FROM t {'WHERE valid_to IS NULL' * bool(mode)} ORDER BY 1")

    for script in version(1, 1, 2), version(1, 3):
        tap.set(catalog=catalog(), script=script)
        tap.copy(mode=mode)
    tap.set(catalog=catalog(), script=[*version(2, 2), {"exit": 1}])
    with pytest.raises(setu.FatalError):
        tap.copy(mode=mode, commit_seconds=0, batch_rows=1)
    assert current() == [(1,), (2,), (3,)]
    for script in version(2, 2, 4), version(2, 5):
        tap.set(catalog=catalog(), script=script)
        tap.copy(mode=mode)
    assert current() == [(2,), (4,), (5,)]
    tap.set(catalog=catalog(), script=[activate(3)])
    tap.copy(mode=mode, allow_empty=True)
    assert current() == []


def test_a_tap_that_begins_anew_after_a_kill_leaves_no_row_of_its_first_try(tap):
    one = [record(1, version=1), state(1), record(2, version=1), {"exit": 1}]
    two = [record(2, version=2), state(2), activate(2)]
    for script in one, [*two[:2], {"exit": 1}]:
        tap.set(catalog=catalog(), script=script)
        with pytest.raises(setu.FatalError):
            tap.copy(commit_seconds=0, batch_rows=2)
        assert tap.rows() == [(1, "a")]
    tap.set(catalog=catalog(), script=two)
    tap.copy()
    assert tap.rows() == [(2, "a")]


def test_a_schema_that_changes_midway_adds_and_widens_columns(tap):
    wider = PROPERTIES | {"id": {"type": "integer"}, "at": {"type": "string", "format": "date"}}
    late = {"type": "RECORD", "stream": "db-t", "record": {"id": 2, "at": "2024-02-29", "x": True}}
    change = {"type": "SCHEMA", "stream": "t", "schema": {"properties": wider}}
    tap.set(catalog=catalog(), script=[record(1), change, late, state(2)])
    tap.copy()
    assert tap.rows("SELECT id, word, at, x FROM t") == [
        (1, "a", None, None),
        (2, None, "2024-02-29", 1),
    ]


@pytest.mark.parametrize(
    "options", [{"mode": "merge"}, {"mode": "overwrite"}, {"full_refresh": True}]
)
def test_a_whole_read_gives_the_tap_no_state(tap, options):
    for ids, more in ([1, 2], {}), ([2], options):
        tap.set(catalog=catalog(), script=[*map(record, ids), state(2)])
        tap.copy(**more)
    assert (tap.rows(), states(tap)) == ([(2, "a")], [None, None])


def test_a_limit_moves_no_bookmark(tap):
    tap.set(catalog=catalog(), script=[record(1), record(2), state(2)], resumed=[state(2)])
    tap.copy(steps=[setu.Registry.discover().step("limit", rows=1)], name="same")
    tap.copy(name="same")
    assert len(tap.rows()) == 2


def test_another_account_never_reads_from_this_one_s_state(tap):
    tap.set(catalog=catalog(), script=[record(1), state(1)])
    tap.copy()
    settings = json.loads(tap.config.read_text())
    tap.config.write_text(json.dumps(settings | {"token_expires_at": "later"}))
    tap.copy()
    tap.config.write_text(json.dumps(settings | {"account": "other"}))
    with pytest.raises(setu.ConfigError, match="--watermark keep"):
        tap.copy()
    source, sink = tap.ends()
    with source, sink:
        setu.set_watermark(source, sink, setu.Options(), None, "keep")
    tap.copy()
    assert states(tap) == [None, 1, 1]


def log_in(tap, token):
    tap.config.write_text(json.dumps(json.loads(tap.config.read_text()) | {"api_token": token}))


def test_another_token_has_an_upsert_read_everything_and_say_why(tap):
    tap.set(catalog=catalog(), script=[record(9), state(9)])
    tap.copy()
    log_in(tap, "the second account's")
    tap.set(catalog=catalog(), script=[record(1), state(1)], resumed=[state(9)])
    tap.copy()
    assert tap.rows() == [(1, "a"), (9, "a")]
    assert [each for each in tap.notices if "login or settings changed" in each]
    assert not any(b"second account" in each.read_bytes() for each in tap.folder.glob("out.db*"))


def test_another_token_stops_an_append_until_its_state_is_kept(tap):
    tap.set(catalog=catalog(key=()), script=[record(1), state(1)], resumed=[state(1)])
    tap.copy()
    log_in(tap, "rotated")
    with pytest.raises(setu.ConfigError, match="login or settings changed.*--watermark keep"):
        tap.copy()
    source, sink = tap.ends()
    with source, sink:
        setu.set_watermark(source, sink, setu.Options(), None, "keep")
    tap.copy()
    assert (states(tap), tap.rows()) == ([None, 1], [(1, "a")])


def test_a_named_account_keeps_its_state_under_any_token(tap):
    tap.set(catalog=catalog(), script=[record(1), state(1)])
    for token, name in ("old", "ours"), ("new", "ours"), ("new", "theirs"):
        log_in(tap, token)
        tap.options["account"] = name
        tap.copy()
    assert states(tap) == [None, 1, None]


@pytest.mark.parametrize(
    ("secret", "beside", "chooses"),
    [
        ("password", "user", False),
        ("password", "host", True),
        ("client_secret", "client_id", False),
        ("refresh_token", "client_id", True),
    ],
)
def test_a_secret_may_choose_an_account_unless_its_owner_is_named(secret, beside, chooses):
    configs = (SingerConfig(tap="t", settings={secret: value, beside: "x"}) for value in "ab")
    assert (len(set(map(login, configs))) == 2) == chooses


@pytest.mark.parametrize(
    ("setting", "rotates"),
    [(name, False) for name in ("project_key", "keyspace", "keywords", "author")]
    + [(name, True) for name in ("api_key", "aws_access_key_id", "oauth", "Authorization")],
)
def test_only_a_login_may_change_under_a_state(setting, rotates):
    configs = (SingerConfig(tap="t", settings=json.dumps({setting: value})) for value in "ab")
    assert (len(set(map(account, configs))) == 1) == rotates


def test_settings_may_be_a_mapping(tap):
    tap.options = {"settings": json.loads(tap.config.read_text())}
    tap.set(catalog=catalog(), script=[record(1), state(1)])
    tap.copy()
    assert tap.rows() == [(1, "a")]


def test_following_runs_the_tap_again(tap):
    tap.set(catalog=catalog(), script=[record(1), state(1)], resumed=[record(2), state(2)])
    cancel, (source, sink) = threading.Event(), tap.ends()
    host = setu.Host(observe=lambda e: isinstance(e, setu.Lag) and cancel.set(), cancel=cancel)
    with source, sink:
        setu.copy(source, sink, setu.Options(follow=0), host)
    assert len(tap.rows()) == 2


def test_one_stream_is_selected_with_its_replication_key(tap):
    both = catalog()
    both["streams"].append({"stream": "u", "schema": {"properties": PROPERTIES}})
    tap.set(catalog=both, script=[record(1), record(9, stream="u"), state(1)])
    tap.options |= {"replication_keys": {"t": "id"}, "catalog_flag": "--properties"}
    tap.copy(streams=["t"])
    [call] = tap.calls
    ours, other = (entry["metadata"][0]["metadata"] for entry in call["catalog"]["streams"])
    assert (ours["selected"], other["selected"], tap.rows()) == (True, False, [(1, "a")])
    assert (ours["replication-method"], ours["replication-key"]) == ("INCREMENTAL", "id")
    assert "--properties" in call["flags"]
    tap.options["replication_keys"] = {"t": "idd"}
    with pytest.raises(setu.ConfigError, match="did you mean 'id'"):
        tap.copy()


def test_a_catalog_file_chooses_streams_and_columns(tap):
    chosen = catalog(selected=True)
    off = {"breadcrumb": ["properties", "word"], "metadata": {"selected": False}}
    chosen["streams"][0]["metadata"].append(off)
    chosen["streams"].append({"stream": "u", "schema": {"properties": PROPERTIES}})
    (file := tap.folder / "catalog.json").write_text(json.dumps(chosen))
    tap.set(script=[{"type": "RECORD", "stream": "t", "record": {"id": 1}}])
    tap.options = {"catalog": str(file), "settings": tap.config.read_text()}
    assert [plan.source.name for plan in tap.copy().plans] == ["t"]
    assert tap.rows("SELECT * FROM t") == [(1,)]
    assert off in tap.calls[0]["catalog"]["streams"][0]["metadata"]


@pytest.mark.parametrize(
    ("last", "said"),
    [
        ({"exit": 3}, "failed with exit status 3"),
        ({"sleep": 600}, "has sent nothing for 3 s"),
        (
            "Connecting with s3cr3t/t0ken",
            "line 2 of its output is not JSON ('Connecting with ***')",
        ),
        ('{"type": "RECORD", "record": {"ssn": "078-05', "line 2 of its output is not JSON (Unter"),
        ("[1]", "has no `type`"),
        ({"type": "RECORD", "stream": "t"}, "is a RECORD with no valid `record`"),
        (record(2, stream="other"), "a record of 'other', which its catalog does not list"),
        ({"type": "BATCH"}, "remove batch_config"),
        ({"type": "SCHEMA", "stream": "t", "key_properties": ["id", "day"]}, "the key as id, day"),
        (record(2, version=2), "changed the stream's version midway"),
        (state("x" * 2000), "a STATE of over 1,000 bytes"),
        ("x" * 200_000, "a line of over"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_tap_that_goes_wrong_is_reported_with_its_log_and_no_secret(tap, monkeypatch, last, said):
    monkeypatch.setattr(messages, "MAX_STATE_BYTES", 1000)
    monkeypatch.setattr(process, "MAX_LINE_BYTES", 100_000)
    log = [{"log": f"line {n}"} for n in range(50)] + [{"log": "GET /?t=s3cr3t%2Ft0ken: 401"}]
    tap.set(catalog=catalog(), script=[*log, record(1, version=1), last])
    (file := tap.folder / "catalog.json").write_text(json.dumps(catalog()))
    tap.options |= {"catalog": str(file), "timeout": 3 if "sleep" in last else 600}
    with pytest.raises(setu.FatalError) as caught:
        tap.copy()
    message = str(caught.value)
    assert said in message
    assert message.endswith("line 49\n  GET /?t=***: 401")
    assert not [each for each in ("s3cr3t", "078-05", "line 30") if each in message]
    assert tap.rows() == []


def test_what_cannot_be_read_safely_is_refused(tap):
    tap.set(catalog=catalog(), script=[])
    with pytest.raises(setu.FatalError, match="printed nothing.*--properties"):
        tap.copy()
    tap.set(catalog=catalog(replication_method="LOG_BASED"))
    with pytest.raises(setu.ConfigError, match="LOG_BASED.*--cdc"):
        tap.copy()
    tap.set(discovery=[record(1), record(2)])
    with pytest.raises(setu.FatalError, match="cannot discover its streams"):
        tap.copy()
    tap.config.write_text('{"token": hunter2}')
    with pytest.raises(setu.ConfigError, match=r"tap.json is not JSON: Expecting value, line 1$"):
        tap.copy()


def test_a_tap_gets_none_of_setu_s_variables_and_ends_with_its_read(tap, monkeypatch):
    monkeypatch.setenv("SETU_MASK_KEY", "private")
    tap.program.write_text(
        tap.program.read_text().replace(
            "exec", f'echo "$$ $SETU_MASK_KEY" >{tap.folder}/seen; exec'
        )
    )
    tap.set(catalog=catalog(), script=[record(1), {"sleep": 600}])
    with tap.ends()[0] as source:
        batches = source.plugin.read(setu.ReadRequest(stream=source.discover()[0], batch_rows=1))
        next(batches)
        batches.close()
    [pid] = (tap.folder / "seen").read_text().split()
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)


@pytest.mark.parametrize(
    ("schema", "kind", "logical"),
    [
        ({"type": ["null", "number"], "multipleOf": 0.01}, pa.decimal128(38, 2), None),
        ({"type": "number", "multipleOf": 1e-38}, pa.string(), "decimal"),
        ({"type": ["integer", "number"]}, pa.string(), "decimal"),
        ({"type": "string", "format": "singer.decimal"}, pa.string(), "decimal"),
        ({"anyOf": [{"type": "string", "format": "date"}, {"type": "null"}]}, pa.date32(), None),
        ({"type": ["string", "integer"]}, pa.string(), None),
        ({"type": "array"}, pa.string(), "json"),
        (True, pa.string(), "json"),
    ],
)
def test_types_come_from_the_schema(schema, kind, logical):
    [field] = to_schema({"properties": {"a": schema}})
    assert (field.type, setu.logical_type(field)) == (kind, logical)


@pytest.mark.parametrize("declared", [{}, {"multipleOf": 0.01}])
@pytest.mark.parametrize("spell", [str, Decimal])
def test_numbers_are_exact_whatever_the_schema_says(declared, spell):
    chance, schema = (
        random.Random(1),
        to_schema({"properties": {"a": {"type": "number"} | declared}}),
    )
    for _ in range(100):
        digits, scale = chance.choice([3, 17, 45]), chance.choice([0, 2, 3, 40])
        wholes = [chance.randrange(-(10**digits), 10**digits) for _ in range(5)]
        texts = [format(Decimal(f"{n}e-{chance.randint(0, scale)}"), "f") for n in wholes]
        found = to_batch([{"a": spell(text)} for text in texts], schema).data["a"].to_pylist()
        assert list(map(Decimal, found)) == list(map(Decimal, texts))
        assert declared or found == texts


def test_a_record_that_is_no_text_is_rejected_alone():
    batch = to_batch([{"word": "\ud800"}, {"word": "a"}], to_schema({"properties": PROPERTIES}))
    assert (batch.data["word"].to_pylist(), len(batch.rejected)) == (["a"], 1)
