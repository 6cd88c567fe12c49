"""Token authentication, and the rejection of cross-site requests."""

import http.server
import json
import threading

import pytest
from click.testing import CliRunner

from streamer.cli import main
from tests.web.conftest import READ_TOKEN, REVIEW_TOKEN, TOKEN

AUTHORIZATION_HEADER = {"Authorization": f"Bearer {TOKEN}"}
ANN = {"network": "forum", "account": "41"}


@pytest.mark.parametrize(
    ("host", "token", "cause"),
    [("0.0.0.0", "", "STREAMER_HTTP_TOKEN"), ("", "", "STREAMER_HTTP_TOKEN"), ("127.0.0.1", "short", "at least 16")],
)
def test_non_loopback_address_requires_a_token_of_the_minimum_length(host, token, cause):
    result = CliRunner().invoke(main, ["serve", "--http-host", host], env={"STREAMER_HTTP_TOKEN": token})
    assert result.exit_code == 2
    assert cause in result.output


def test_two_roles_cannot_share_a_token():
    result = CliRunner().invoke(main, ["serve"], env={"STREAMER_HTTP_TOKEN": TOKEN, "STREAMER_HTTP_READ_TOKEN": TOKEN})
    assert result.exit_code == 2
    assert "different token" in result.output


@pytest.mark.live
@pytest.mark.parametrize(
    ("token", "expected_paths"),
    [(READ_TOKEN, {"/api/labels", "/api/erase"}), (REVIEW_TOKEN, {"/api/erase"}), (TOKEN, set())],
)
def test_token_is_forbidden_only_the_writes_beyond_its_role(token_cluster, token, expected_paths):
    headers = {"Authorization": f"Bearer {token}"}
    paths = json.loads(token_cluster.send_request("/api/openapi.json", headers=headers).text)["paths"]
    del paths["/api/stream"]
    forbidden_requests = {
        (method, path)
        for path, operations in paths.items()
        for method in operations
        if token_cluster.send_request(path, {} if method == "post" else None, headers).status in (401, 403)
    }
    assert forbidden_requests == {("post", path) for path in expected_paths}


@pytest.mark.live
def test_only_the_probes_and_the_static_page_need_no_token(token_cluster):
    paths = json.loads(token_cluster.send_request("/api/openapi.json", headers=AUTHORIZATION_HEADER).text)["paths"]
    for path, operations in paths.items():
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer é"}):
            status = token_cluster.send_request(path, ANN if "post" in operations else None, headers).status
            assert status == (200 if path in ("/healthz", "/readyz") else 401), path
    assert token_cluster.send_request("/").status == 200
    proxied_headers = AUTHORIZATION_HEADER | {"Host": "streamer.example"}
    assert token_cluster.send_request("/metrics", headers=proxied_headers).status == 200


@pytest.mark.live
@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "127.0.0.1.example:8080"},
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
    ids=str,
)
def test_cross_site_request_is_forbidden(cluster, headers):
    assert cluster.send_request("/api/account", headers=headers, **ANN).status == 403
    assert cluster.send_request("/api/erase", {"network": "forum", "account": "nobody"}, headers).status == 403


@pytest.mark.live
def test_every_loopback_host_name_is_accepted(cluster):
    for host in ("localhost", "localhost:8080", "[::1]:8080", "127.0.0.1"):
        assert cluster.send_request("/api/status", headers={"Host": host, "Origin": f"http://{host}"}).status == 200


@pytest.mark.live
def test_page_of_another_origin_can_neither_read_nor_write(cluster, page):
    class EmptyPageHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(418)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), EmptyPageHandler) as other_server:
        threading.Thread(target=other_server.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other_server.server_port}/")
        outcomes = page.evaluate(
            """([url, body]) => Promise.allSettled([
                fetch(`${url}/api/matches`).then((response) => response.text()),
                fetch(`${url}/api/erase`, {method: "POST", body, headers: {"Content-Type": "application/json"}}),
                fetch(`${url}/api/erase`, {method: "POST", body, mode: "no-cors"}),
            ]).then((results) => results.map(({status}) => status))""",
            [cluster.http_url, json.dumps(ANN)],
        )
        other_server.shutdown()
    assert outcomes == ["rejected"] * 3
    cluster.wait_for_barrier()
    assert cluster.call_api("account", **ANN)["account"]["name"] == "Ann Lee"
    assert "frame-ancestors 'none'" in cluster.send_request("/").headers["Content-Security-Policy"]
