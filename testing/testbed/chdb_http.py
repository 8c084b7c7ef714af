"""The part of ClickHouse's HTTP interface that its driver uses, over chdb. Run as a program."""

import re
import sys
import tempfile
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import chdb  # type: ignore[import-not-found]

HOST, PORT, LOGIN = sys.argv[1:]
_TRANSPORT = re.compile(r"query(_id)?|database|wait_end_of_query|client_protocol_version|.*http.*")
_FORMAT = re.compile(rb"\s+FORMAT (\w+)\s*$")
_INSERT = re.compile(rb"(?s)(INSERT INTO .*?) FORMAT (Arrow|Native)\n(.*)")
_QUICK = {"fsync_metadata": "0", "max_threads": "1", "compile_expressions": "0"}
# Its user cannot create a row policy, so the table `default.guarded` is given one here.
_USERS = """<clickhouse><profiles><default/></profiles><quotas><default/></quotas><users><default>
<password/><networks><ip>::1</ip></networks><profile>default</profile><quota>default</quota>
<databases><default><guarded><filter>id &lt; 2</filter></guarded></default></databases>
</default></users><users_config>{}</users_config></clickhouse>"""
_CONFIG = Path("config.xml").resolve()
_CONFIG.write_text(_USERS.format(_CONFIG))
_engine, _turn = chdb.connect(f"data?config-file={_CONFIG}"), threading.Lock()


def _run(statement: bytes, given: dict[str, str]) -> bytes:
    form = given.pop("default_format", "TabSeparated")
    settings = {name: value for name, value in given.items() if not _TRANSPORT.fullmatch(name)}
    with _turn, tempfile.NamedTemporaryFile() as file:
        if insert := _INSERT.match(statement):
            file.write(insert[3])
            file.flush()
            statement = insert[1] + f" FROM INFILE '{file.name}' FORMAT ".encode() + insert[2]
        elif named := _FORMAT.search(statement):
            statement, form = statement[: named.start()], named[1].decode()
        # The session is shared, and a zone other than UTC shows what depends on the server's.
        wanted = {"session_timezone": "Asia/Kolkata", **_QUICK, **settings}
        changes = [f"{name} = DEFAULT" for name in _set.keys() - wanted.keys()]
        changes += [f"{name} = '{v}'" for name, v in wanted.items() if _set.get(name) != v]
        if changes:
            _engine.query(f"SET {', '.join(changes)}")
            _set.clear()
            _set.update(wanted)
        if (database := given.get("database", "default")) != _using[0]:
            _engine.query(f"USE `{database}`")
            _using[0] = database
        return bytes(_engine.query(statement.decode(), form).bytes())


_set: dict[str, str] = {}
_using = ["default"]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        given = dict(parse_qsl(urlsplit(self.path).query))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        statement = (given.get("query", "").encode() + b"\n" + body).lstrip()
        try:
            if self.headers["Authorization"] != "Basic " + b64encode(LOGIN.encode()).decode():
                raise RuntimeError("Code: 516. DB::Exception: Authentication failed")
            reply, code = _run(statement, given), None
        except Exception as error:
            reply, code = str(error).encode(), re.search(r"Code: (\d+)|$", str(error))
        self.send_response(500 if code else 200)
        if code:
            self.send_header("X-ClickHouse-Exception-Code", code[1] or "0")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_: object) -> None:
        pass


ThreadingHTTPServer((HOST, int(PORT)), _Handler).serve_forever()
