"""The Prometheus metrics, and the Grafana dashboard and alert rules that read them."""

import json
import re
import subprocess
import urllib.parse
import urllib.request
from functools import partial
from pathlib import Path

import pytest
import yaml

from deploy.validate import find_promtool
from streamer.local.installer import install_conda_package
from streamer.local.ports import find_free_port, is_listening
from streamer.local.process import ChildProcess
from tests.test_docs import find_heading_anchors
from tests.waiting import SHORT_TIMEOUT_SECONDS, wait_until

PROJECT_ROOT = Path(__file__).parents[2]
ALERT_RULES = yaml.safe_load((PROJECT_ROOT / "deploy/prometheus/alerts.yml").read_text())["groups"][0]["rules"]


@pytest.fixture(scope="module")
def run_query(cluster, tmp_path_factory):
    """A function that evaluates PromQL on a real Prometheus that scrapes `cluster`. It returns the non-NaN values."""
    directory = tmp_path_factory.mktemp("prometheus")
    log_path = directory / "log"
    port = find_free_port()
    job = {
        "job_name": "streamer",
        "scrape_interval": "500ms",
        "static_configs": [{"targets": [cluster.http_address]}],
    }
    (directory / "config.yml").write_text(yaml.safe_dump({"scrape_configs": [job]}))
    command = [
        install_conda_package("prometheus") / "prometheus",
        f"--config.file={directory}/config.yml",
        f"--storage.tsdb.path={directory}/data",
        f"--web.listen-address=127.0.0.1:{port}",
    ]

    def evaluate_expression(expression):
        url = f"http://127.0.0.1:{port}/api/v1/query?query={urllib.parse.quote(expression)}"
        with urllib.request.urlopen(url) as response:
            samples = [series["value"] for series in json.load(response)["data"]["result"]]
        return [float(value) for _, value in samples if value != "NaN"]

    with ChildProcess("Prometheus", command, log_path):
        wait_until(lambda: is_listening(port) and "Server is ready" in log_path.read_text(), SHORT_TIMEOUT_SECONDS)
        wait_until(lambda: evaluate_expression("streamer_reachable") == [1], SHORT_TIMEOUT_SECONDS)
        yield evaluate_expression


@pytest.mark.live
def test_every_query_of_the_grafana_dashboard_returns_data(cluster, run_query):
    panels = json.loads((PROJECT_ROOT / "deploy/grafana/dashboards/streamer.json").read_text())["panels"]
    expressions = [target["expr"].replace("$__rate_interval", "1m") for panel in panels for target in panel["targets"]]
    label = {"type": "label", "network": "forum", "account": "m1", "other_network": "chat", "other_account": "m2"}
    for same in (True, False):
        cluster.call_api("status")
        cluster.publish_events([label | {"same": same}], wait=True)
        [scrape_time] = run_query("timestamp(streamer_reachable)")
        has_later_scrape = partial(run_query, f"timestamp(streamer_reachable) > {scrape_time + 0.5}")
        wait_until(has_later_scrape, SHORT_TIMEOUT_SECONDS)
    assert [expression for expression in expressions if not run_query(expression)] == []
    assert run_query("sum(streamer_matched_pairs) * 2") == run_query('streamer_table_rows{table="matches"}') != [0]


@pytest.mark.live
def test_every_metric_that_an_alert_reads_exists(run_query):
    selectors = {selector for rule in ALERT_RULES for selector in re.findall(r"streamer_\w+(?:\{.*?\})?", rule["expr"])}
    for selector in selectors:
        assert run_query(selector), selector


@pytest.mark.live
def test_the_metrics_follow_the_naming_conventions(cluster):
    metrics_text = cluster.send_request("/metrics").text
    result = subprocess.run([find_promtool(), "check", "metrics"], input=metrics_text, text=True, capture_output=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.live
def test_stopping_the_workers_under_load_raises_the_lag(cluster, run_query):
    posts = [
        {"type": "post", "network": "forum", "account": "busy", "id": index, "text": "again"} for index in range(2000)
    ]
    cluster.publish_events(posts[:1000])
    [worker] = cluster.workers
    cluster.stop_worker(worker, gracefully=True)
    cluster.publish_events(posts[1000:])
    wait_until(
        lambda: run_query('streamer_lag{stage="ingest"} >= 1000') and run_query("streamer_workers == 0"),
        SHORT_TIMEOUT_SECONDS,
    )
    response = cluster.send_request("/api/account", network="forum", account="41")
    assert response.status == 503
    assert "no worker is running" in response.text

    cluster.start_worker()
    wait_until(lambda: run_query('streamer_lag{stage="ingest"} == 0'), SHORT_TIMEOUT_SECONDS)
    cluster.wait_for_barrier()
    wait_until(lambda: run_query("streamer_oldest_pending_change_seconds") == [0], SHORT_TIMEOUT_SECONDS)


@pytest.mark.live
def test_server_is_healthy_but_not_ready_while_redis_is_down(dedicated_redis_cluster, dedicated_redis):
    send_request = dedicated_redis_cluster.send_request
    dedicated_redis.kill()
    assert [send_request(path).status for path in ("/healthz", "/readyz", "/api/matches")] == [200, 503, 503]
    assert "Redis" in send_request("/readyz").text
    wait_until(lambda: "streamer_reachable 0.0" in send_request("/metrics").text, SHORT_TIMEOUT_SECONDS)
    dedicated_redis.start()
    wait_until(dedicated_redis_cluster.is_web_server_ready, SHORT_TIMEOUT_SECONDS)


def test_every_alert_has_a_runbook_link_and_a_promtool_test_that_fires_it():
    tests = yaml.safe_load((PROJECT_ROOT / "deploy/prometheus/alerts_test.yml").read_text())["tests"]
    tested_alerts = {case["alertname"] for test in tests for case in test["alert_rule_test"] if case["exp_alerts"]}
    assert tested_alerts == {rule["alert"] for rule in ALERT_RULES}
    for rule in ALERT_RULES:
        page, anchor = rule["annotations"]["runbook_url"].split("#")
        assert anchor in find_heading_anchors(PROJECT_ROOT / page)
