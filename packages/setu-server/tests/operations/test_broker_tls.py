"""A broker's certificate is checked. The broker here only shakes hands."""

import socket
import ssl
import threading
from contextlib import suppress
from types import SimpleNamespace

import pytest
import trustme

from setu_server.worker.broker import celery_app


def heard(tmp_path, issued_to, query, login=""):
    """What a TLS server with that certificate is sent by Setu's client."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(issued_to).configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    received = []

    def serve():
        with suppress(OSError), listener.accept()[0] as plain:
            listener.close()
            with context.wrap_socket(plain, server_side=True) as secure:
                received.append(secure.recv(4096))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        (server := threading.Thread(target=serve)).start()
        url = f"rediss://{login}127.0.0.1:{listener.getsockname()[1]}/0{query}"
        workspace = SimpleNamespace(database=SimpleNamespace(is_sqlite=False), secrets=set())
        app = celery_app(workspace, url.replace("CA", str(tmp_path / "ca.pem")))
        with app.connection_for_write() as connection, suppress(Exception):
            connection.ensure_connection(max_retries=0)
        server.join()
    return b"".join(received)


@pytest.mark.parametrize(
    ("issued_to", "query"), [("127.0.0.1", ""), ("other.invalid", "?ssl_ca_certs=CA")]
)
def test_a_broker_that_is_not_who_it_says_is_sent_nothing(tmp_path, issued_to, query):
    assert heard(tmp_path, issued_to, query, ":sesame@") == b""


@pytest.mark.parametrize(
    ("issued_to", "query"),
    [("127.0.0.1", "?ssl_ca_certs=CA"), ("other.invalid", "?ssl_cert_reqs=none")],
)
def test_a_trusted_broker_is_sent_the_password_as_it_was_typed(tmp_path, issued_to, query):
    assert b"open sesame;" in heard(tmp_path, issued_to, query, ":open sesame;@")
