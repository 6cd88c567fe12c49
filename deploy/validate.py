"""Checks the deployment files without a Docker engine or a cluster: `python deploy/validate.py`.

hadolint and kubernetes-validate come with the `dev` extra. The other tools are installed in the user's cache.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from platformdirs import user_cache_path

from streamer.errors import StreamerError
from streamer.local.installer import install_conda_package

ROOT = Path(__file__).parent.parent
CHART = "deploy/helm/streamer"
HELM_VALUE_SETS = [[], ["--set", "existingSecret=mine,tlsSecret=pem,settings.inputs={a,b},settings.threshold=0.95"]]


def find_promtool() -> Path:
    """Return the promtool on PATH, or else extract it from Debian's package. conda-forge's Prometheus lacks it."""
    installed_path = shutil.which("promtool")
    if installed_path:
        return Path(installed_path)
    cached_path = user_cache_path("streamer", ensure_exists=True) / "promtool"
    if cached_path.exists():
        return cached_path
    if not shutil.which("apt-get"):
        raise StreamerError("put promtool on PATH: it comes with Prometheus")
    with tempfile.TemporaryDirectory(dir=cached_path.parent) as download_directory:
        command = "apt-get download -qq prometheus && dpkg-deb --extract prometheus_*.deb ."
        if subprocess.run(command, shell=True, cwd=download_directory).returncode:
            raise StreamerError("cannot download Debian's prometheus: run `apt-get update`, or put promtool on PATH")
        Path(download_directory, "usr/bin/promtool").rename(cached_path)
    return cached_path


def run_tool(tool: Path, *arguments: str) -> None:
    """Print and run a command in the repository's root. Raise StreamerError if it fails."""
    print("+", shlex.join([tool.name, *arguments]), flush=True)
    if subprocess.run([tool, *arguments], cwd=ROOT).returncode:
        raise StreamerError(f"{tool.name} failed")


def validate_deployment_files() -> None:
    """Check the Compose file, the Dockerfile, Prometheus's configuration and alerts, and the Helm chart."""
    python_bin_directory = Path(sys.executable).parent
    helm = install_conda_package("kubernetes-helm") / "helm"
    os.environ.setdefault("STREAMER_SECRET", "validation")  # docker-compose.yml requires one.
    run_tool(install_conda_package("docker-compose>=2") / "docker-compose", "config", "--quiet")
    run_tool(python_bin_directory / "hadolint", "deploy/Dockerfile")
    promtool = find_promtool()
    run_tool(promtool, "check", "config", "--syntax-only", "deploy/prometheus/prometheus.yml")
    run_tool(promtool, "test", "rules", "deploy/prometheus/alerts_test.yml")
    for value_flags in HELM_VALUE_SETS:
        run_tool(helm, "lint", "--strict", CHART, *value_flags)
        with tempfile.TemporaryDirectory() as output_directory:
            run_tool(helm, "template", "streamer", CHART, "--output-dir", output_directory, *value_flags)
            manifest_paths = sorted(Path(output_directory).rglob("*.yaml"))
            run_tool(python_bin_directory / "kubernetes-validate", "--strict", *map(str, manifest_paths))


if __name__ == "__main__":
    try:
        validate_deployment_files()
    except StreamerError as error:
        sys.exit(str(error))
