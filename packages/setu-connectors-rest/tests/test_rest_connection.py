"""Which API a source is, and ending a request that it does not answer."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

import setu


def test_an_api_is_one_system_however_its_url_is_spelled(api):
    def identify(url):
        with api.source(url=url) as source:
            return source.plugin.identify()

    one = identify("http://localhost/v1?a=1&b=2")
    assert identify("http://127.0.0.1:80/v1/?b=2&a=1") == one
    for other in "localhost/v2?a=1&b=2", "localhost/v1?a=1&b=3", "ann:x@localhost/v1?a=1&b=2":
        assert identify(f"http://{other}") != one
    assert identify("http://ann:old@localhost") == identify("http://ann:new@localhost")


def test_an_interrupt_ends_a_silent_request_and_the_next_connects_again(api):
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with api.source(url=url, retries=5, timeout=600) as source:
            waiting = pool.submit(source.discover)
            with listener.accept()[0] as silent:
                assert silent.recv(1 << 16).startswith(b"GET /items")
                source.plugin.interrupt()
                with pytest.raises(setu.TransientError, match="interrupted"):
                    waiting.result(60)
                assert silent.recv(1) == b""

            waiting = pool.submit(source.discover)
            with listener.accept()[0] as answering:
                answering.recv(1 << 16)
                answering.sendall(b'HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\n[{"id":1}]')
                assert waiting.result(60)[0].schema.names == ["id"]
