import socket
from urllib.parse import urlsplit

import httpx
import pytest

from shapespace.core.errors import InputError
from shapespace.explorer.server import run_server


@pytest.fixture
def anonymous_client(url):
    with httpx.Client(base_url=url.split("?")[0], trust_env=False) as client:
        yield client


def test_requests_without_token_are_rejected(anonymous_client):
    for path in "", "main.js", "api/state", "?token=", "?token=é":
        assert anonymous_client.get(path).status_code == 403
    assert anonymous_client.post("api/cancel").status_code == 403


def test_token_url_sets_port_specific_cookie(anonymous_client, url):
    assert urlsplit(url).hostname == "127.0.0.1"
    response = anonymous_client.get(url)
    cookie = response.headers["set-cookie"]
    assert cookie.startswith(f"shapespace-{urlsplit(url).port}=")
    assert "HttpOnly" in cookie
    assert "SameSite=strict" in cookie
    assert "default-src 'self'" in response.headers["content-security-policy"]
    assert anonymous_client.get("api/state").status_code == 200


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"host": "example.invalid"}, 403),
        ({"host": "localhost.example.invalid:80"}, 403),
        ({"origin": "http://example.invalid"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "localhost:9000", "origin": "http://localhost:9001"}, 403),
        ({"sec-fetch-site": "same-site"}, 403),
        ({"host": "localhost:9000", "origin": "http://localhost:9000"}, 200),  # SSH tunnel
    ],
)
def test_foreign_hosts_and_origins_are_rejected(client, headers, expected_status):
    assert client.post("cancel", headers=headers).status_code == expected_status


def test_only_static_files_are_served(client, url):
    base_url = url.split("?")[0]
    assert client.get(f"{base_url}main.js").headers["content-type"].startswith("text/javascript")
    for path in "%2e%2e/server.py", "study/study.json", "openapi.json":
        assert client.get(base_url + path).status_code == 404


def test_port_in_use_raises_input_error(session):
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        pytest.raises(InputError, match="Choose another"),
        run_server(session, listener.getsockname()[1]),
    ):
        pass
