"""Finds Java, Kafka and Redis, and installs into the user's cache those that are missing."""

import asyncio
import fcntl
import os
import re
import shutil
import ssl
import struct
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from streamer.errors import StreamerError

KAFKA_VERSION = "4.4.0"
_MIN_JAVA_VERSION = 25
_MIN_REDIS_VERSION = 8
LOGGING_ARTIFACTS = [
    ("org.apache.logging.log4j", "log4j-core", "2.26.1"),
    ("org.apache.logging.log4j", "log4j-slf4j-impl", "2.26.1"),
]
_DEPENDENCY_PLUGIN = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0"

_JKS_MAGIC = 0xFEEDFEED
_JKS_VERSION = 2
_JKS_TRUSTED_CERTIFICATE_TAG = 2


@cache
def find_java() -> Path:
    """Return the path of `java`, which is installed if PATH has no usable one."""
    path = _find_on_path("java", _MIN_JAVA_VERSION)
    return path or install_conda_package(f"openjdk={_MIN_JAVA_VERSION}") / "java"


@cache
def find_redis_server() -> Path:
    """Return the path of `redis-server`, which is installed if PATH has no usable one."""
    path = _find_on_path("redis-server", _MIN_REDIS_VERSION)
    return path or install_conda_package(f"redis-server>={_MIN_REDIS_VERSION}") / "redis-server"


def find_kafka_classpath() -> str:
    """Return the Java classpath of Kafka, which is downloaded on first use."""
    artifacts = [("org.apache.kafka", "kafka_2.13", KAFKA_VERSION), *LOGGING_ARTIFACTS]
    return find_classpath(f"kafka-{KAFKA_VERSION}", artifacts)


def find_classpath(name: str, artifacts: list[tuple[str, str, str]]) -> str:
    """Return the classpath of Maven `artifacts`, each a group, name and version, which are cached under `name`."""
    return str(install_once(name, lambda directory: _download_jars(directory, artifacts)) / "libs" / "*")


def install_conda_package(spec: str) -> Path:
    """Install a conda-forge package such as `redis-server>=8`, unless it is cached, and return its `bin` directory."""

    async def create_environment(directory: Path) -> None:
        from rattler import VirtualPackage, install, solve

        try:
            records = await solve(["conda-forge"], [spec], virtual_packages=VirtualPackage.detect())
            await install(records, directory, show_progress=sys.stderr.isatty())
        except Exception as error:  # rattler's errors have no base class of their own.
            raise StreamerError(f"cannot install {spec} from conda-forge: {error}") from None

    package_name = re.split("[<>=]", spec)[0]
    return install_once(package_name, lambda directory: asyncio.run(create_environment(directory))) / "bin"


def _find_on_path(name: str, min_major_version: int) -> Path | None:
    """Return the program `name` on PATH, if it runs and reports at least `min_major_version`.

    Existence is not enough: macOS has a `java` stub that only offers a download.
    """
    path = shutil.which(name)
    if not path:
        return None
    version_output = subprocess.run([path, "--version"], capture_output=True, text=True).stdout
    major_version = re.search(r"\d+", version_output)
    if major_version and int(major_version[0]) >= min_major_version:
        return Path(path).absolute()
    return None


def install_once(name: str, install_into: Callable[[Path], None]) -> Path:
    """Return the cache directory `name`, after calling `install_into` on it unless an earlier call completed.

    A file lock serialises concurrent processes. The files of an interrupted installation are deleted.
    """
    directory = user_cache_path("streamer", ensure_exists=True) / name
    completion_marker = directory / ".installed"
    with (directory.parent / f"{name}.lock").open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        if not completion_marker.exists():
            print(f"Installing {name} in {directory} (first run only)", file=sys.stderr, flush=True)
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            install_into(directory)
            completion_marker.touch()
    return directory


def _download_jars(directory: Path, artifacts: list[tuple[str, str, str]]) -> None:
    """Download the JAR files of `artifacts` and their dependencies to `directory`/libs, with Maven."""
    dependencies = "".join(
        f"<dependency><groupId>{group}</groupId><artifactId>{name}</artifactId><version>{version}</version></dependency>"
        for group, name, version in artifacts
    )
    (directory / "pom.xml").write_text(
        "<project><modelVersion>4.0.0</modelVersion><groupId>streamer</groupId><artifactId>kafka</artifactId>"
        f"<version>1</version><dependencies>{dependencies}</dependencies></project>"
    )
    run_maven_goal(directory, "copy-dependencies", "-DoutputDirectory=libs")


def run_maven_goal(directory: Path, goal: str, *arguments: str) -> None:
    """Run a goal of Maven's dependency plugin in `directory`."""
    maven_path = shutil.which("mvn") or install_conda_package("maven>=3.9,<4") / "mvn"
    environment = {name: value for name, value in os.environ.items() if name != "JAVA_HOME"}
    environment["PATH"] = f"{find_java().parent}{os.pathsep}{os.environ['PATH']}"
    if not _find_on_path("java", _MIN_JAVA_VERSION):
        # conda-forge's Java has its own trust store, which lacks the CA of a corporate proxy or mirror.
        system_certificates = ssl.create_default_context().get_ca_certs(binary_form=True)
        if system_certificates:
            (directory / "system.jks").write_bytes(_encode_trust_store(system_certificates))
            environment["MAVEN_OPTS"] = f"-Djavax.net.ssl.trustStore=system.jks {environment.get('MAVEN_OPTS', '')}"
    result = subprocess.run(
        [maven_path, "--batch-mode", "--quiet", f"{_DEPENDENCY_PLUGIN}:{goal}", *arguments],
        cwd=directory,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if result.returncode:
        raise StreamerError(f"Maven cannot fetch {directory.name}: {result.stdout[:1000].strip()}")


def _encode_trust_store(certificates: list[bytes]) -> bytes:
    """Encode DER `certificates` in Java's JKS format.

    The trailing digest is omitted, because Java reads it only when it is given a password.
    """
    parts = [struct.pack(">III", _JKS_MAGIC, _JKS_VERSION, len(certificates))]
    for index, certificate in enumerate(certificates):
        parts.append(struct.pack(">I", _JKS_TRUSTED_CERTIFICATE_TAG))
        parts.append(_encode_java_string(f"{index:04}"))  # The alias.
        parts.append(struct.pack(">Q", 0))  # The creation time.
        parts.append(_encode_java_string("X.509"))
        parts.append(struct.pack(">I", len(certificate)) + certificate)
    return b"".join(parts)


def _encode_java_string(ascii_text: str) -> bytes:
    return struct.pack(">H", len(ascii_text)) + ascii_text.encode()
