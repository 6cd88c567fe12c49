"""The Compose file and the Helm chart, rendered by docker-compose and helm."""

import base64
import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from streamer.local.installer import install_conda_package
from streamer.local.ports import LOOPBACK

ROOT = Path(__file__).parents[2]
SECRETS_PATH = "/api/v1/namespaces/default/secrets/"


def build_resource_list(group_version, *kinds):
    resources = [{"name": f"{kind.lower()}s", "namespaced": True, "kind": kind, "verbs": ["get"]} for kind in kinds]
    return {"kind": "APIResourceList", "groupVersion": group_version, "resources": resources}


DISCOVERY_RESPONSES = {
    "/version": {"major": "1", "minor": "34", "gitVersion": "v1.34.0"},
    "/api": {"kind": "APIVersions", "versions": ["v1"]},
    "/api/v1": build_resource_list("v1", "Secret", "ConfigMap", "Service"),
    "/apis": {"groups": [{"name": "apps", "versions": [{"groupVersion": "apps/v1", "version": "v1"}]}]},
    "/apis/apps/v1": build_resource_list("apps/v1", "Deployment"),
}


def render_compose(**variables):
    command = [install_conda_package("docker-compose>=2") / "docker-compose", "--env-file", os.devnull, "config"]
    return subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True)


class MockCluster:
    """A Kubernetes API server that serves only the Secrets which the chart looks up."""

    def __init__(self, directory):
        responses = dict(DISCOVERY_RESPONSES)
        self.responses = responses

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = responses.get(self.path.partition("?")[0])
                self.send_response(200 if body else 404)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(body).encode() if body else b"")

        self.server = ThreadingHTTPServer((LOOPBACK, 0), Handler)
        self.kubeconfig = directory / "kubeconfig"
        config = {
            "clusters": [{"name": "mock", "cluster": {"server": f"http://{LOOPBACK}:{self.server.server_port}"}}],
            "contexts": [{"name": "mock", "context": {"cluster": "mock", "namespace": "default"}}],
            "current-context": "mock",
        }
        self.kubeconfig.write_text(json.dumps(config))

    def add_secret(self, name, **values):
        data = {key: base64.b64encode(value.encode()).decode() for key, value in values.items()}
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data}
        self.responses[SECRETS_PATH + name] = secret

    def run_helm(self, *values):
        command = [
            install_conda_package("kubernetes-helm") / "helm",
            "template",
            "streamer",
            ROOT / "deploy/helm/streamer",
        ]
        command += ["--kubeconfig", self.kubeconfig, "--dry-run=server", "--is-upgrade"]
        command += ["--disable-openapi-validation", *(f"--set={value}" for value in values)]
        return subprocess.run(command, capture_output=True, text=True)

    def render_chart(self, *values):
        """Return the manifests by kind and name."""
        result = self.run_helm(*values)
        assert result.returncode == 0, result.stderr
        manifests = filter(None, yaml.safe_load_all(result.stdout))
        return {(manifest["kind"], manifest["metadata"]["name"]): manifest for manifest in manifests}


@pytest.fixture
def cluster(tmp_path):
    mock = MockCluster(tmp_path)
    with mock.server:
        threading.Thread(target=mock.server.serve_forever, args=(0.05,), daemon=True).start()
        yield mock
        mock.server.shutdown()


def get_container(manifests, component):
    return manifests["Deployment", f"streamer-{component}"]["spec"]["template"]["spec"]["containers"][0]


def get_key_reference(manifests):
    """Return the source of STREAMER_SECRET, after checking that both components get the same settings."""
    worker = get_container(manifests, "worker")
    web = get_container(manifests, "web")
    assert worker["envFrom"] == web["envFrom"]
    [variable] = [variable for variable in web.get("env", []) if variable["name"] == "STREAMER_SECRET"]
    assert variable in worker["env"]
    return variable["valueFrom"]["secretKeyRef"]


def get_key(manifests):
    reference = get_key_reference(manifests)
    return base64.b64decode(manifests["Secret", reference["name"]]["data"][reference["key"]]).decode()


@pytest.mark.parametrize("variables", [{}, {"STREAMER_SECRET": ""}])
def test_compose_requires_a_secret(variables):
    result = render_compose(STREAMER_HTTP_TOKEN="token", **variables)
    assert result.returncode != 0
    assert "STREAMER_SECRET" in result.stderr
    assert "openssl rand" in result.stderr


def test_compose_gives_every_streamer_service_the_secret_and_the_same_settings():
    services = yaml.safe_load(render_compose(STREAMER_SECRET="key", STREAMER_HTTP_TOKEN="token").stdout)["services"]
    environments = {name: service["environment"] for name, service in services.items() if "build" in service}
    del environments["worker"]["STREAMER_HEARTBEAT_FILE"]
    for name in ("STREAMER_HTTP_TOKEN", "STREAMER_HTTP_REVIEW_TOKEN", "STREAMER_HTTP_READ_TOKEN"):
        del environments["web"][name]
    for environment in environments.values():
        assert environment["STREAMER_SECRET"] == "key"
        assert environment == environments["worker"]


def test_helm_generates_a_key_that_is_neither_overwritten_nor_uninstalled(cluster):
    manifests = cluster.render_chart()
    key = get_key(manifests)
    assert len(key) >= 32
    assert key != get_key(cluster.render_chart())
    secret = manifests["Secret", "streamer-key"]
    assert secret["immutable"]
    assert secret["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"

    cluster.add_secret("streamer-key", STREAMER_SECRET=key)
    assert get_key(cluster.render_chart()) == key
    assert "differs from the key in the Secret streamer-key" in cluster.run_helm("secrets.secret=other").stderr


def test_helm_uses_a_given_key(cluster):
    assert get_key(cluster.render_chart("secrets.secret=1234")) == "1234"
    assert "use secrets.secret" in cluster.run_helm("settings.secret=1234").stderr
    cluster.add_secret("streamer", STREAMER_SECRET="installed")
    assert get_key(cluster.render_chart()) == "installed"


def test_helm_requires_the_key_in_an_existing_secret(cluster):
    manifests = cluster.render_chart("existingSecret=mine")
    assert get_key_reference(manifests) == {"name": "mine", "key": "STREAMER_SECRET"}
    assert "Secret" not in {kind for kind, _ in manifests}
    cluster.add_secret("mine", STREAMER_HTTP_TOKEN="token")
    assert "needs the key STREAMER_SECRET" in cluster.run_helm("existingSecret=mine").stderr
    cluster.add_secret("mine", STREAMER_SECRET="key")
    assert cluster.render_chart("existingSecret=mine") == manifests


def test_helm_stores_the_schema_registry_password_in_the_secret(cluster):
    manifests = cluster.render_chart("secrets.schema_registry_password=s3cret")
    assert manifests["Secret", "streamer"]["stringData"]["STREAMER_SCHEMA_REGISTRY_PASSWORD"] == "s3cret"


def test_helm_passes_network_pairs_as_json(cluster):
    manifests = cluster.render_chart("settings.network_pairs[0].networks={a,b}", "settings.inputs={a,b}")
    variables = manifests["ConfigMap", "streamer"]["data"]
    assert json.loads(variables["STREAMER_NETWORK_PAIRS"]) == [{"networks": ["a", "b"]}]
    assert variables["STREAMER_INPUTS"] == "a,b"


def test_helm_stops_the_old_workers_before_it_starts_new_ones(cluster):
    assert cluster.render_chart()["Deployment", "streamer-worker"]["spec"]["strategy"] == {"type": "Recreate"}
