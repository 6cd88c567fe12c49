"""Finding and installing the servers' programs."""

import os
import ssl
import subprocess

import pytest
import trustme

from streamer.local import installer


@pytest.mark.parametrize(
    ("script", "is_usable"), [("echo openjdk 25.0.3", True), ("echo openjdk 21.0.2", False), ("exit 1", False)]
)
def test_a_program_on_path_must_run_and_have_the_minimum_version(tmp_path, monkeypatch, script, is_usable):
    java_path = tmp_path / "java"
    java_path.write_text(f"#!/bin/sh\n{script}\n")
    java_path.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    assert installer._find_on_path("java", 25) == (java_path if is_usable else None)


def test_an_interrupted_installation_is_discarded_and_a_complete_one_is_reused(tmp_path, monkeypatch):
    monkeypatch.setattr(installer, "user_cache_path", lambda *_, **__: tmp_path)

    def install_partially(directory):
        (directory / "partial").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        installer.install_once("tool", install_partially)
    installer.install_once("tool", lambda directory: (directory / "complete").touch())
    tool_directory = installer.install_once("tool", install_partially)
    assert [path.name for path in tool_directory.glob("[!.]*")] == ["complete"]


@pytest.mark.live
def test_java_reads_the_trust_store(tmp_path):
    certificates = [ssl.PEM_cert_to_DER_cert(trustme.CA().cert_pem.bytes().decode()) for _ in range(2)]
    store_path = tmp_path / "system.jks"
    store_path.write_bytes(installer._encode_trust_store(certificates))
    keytool = installer.find_java().resolve().with_name("keytool")
    result = subprocess.run([keytool, "-list", "-keystore", store_path], input="\n", capture_output=True, text=True)
    assert result.stdout.count("trustedCertEntry") == 2
