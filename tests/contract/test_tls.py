"""The service behind its own certificate."""

import socket
import subprocess
from pathlib import Path

import pytest
import requests
import trustme
from folder import FolderService

from harness.process import environment
from harness.service import BINARY, TOKEN
from harness.wait import TIMEOUT_SECONDS

TLS = '[tls]\ncertificate = "certificate.pem"\nkey = "key.pem"\n'


def issue(folder: Path, name: str) -> Path:
    """Gives the service a certificate from a new authority, and returns the authority's own."""
    authority = trustme.CA()
    leaf = authority.issue_cert("127.0.0.1")
    leaf.cert_chain_pems[0].write_to_path(folder / "certificate.pem")
    leaf.private_key_pem.write_to_path(folder / "key.pem")
    authority.cert_pem.write_to_path(folder / f"{name}.pem")
    return folder / f"{name}.pem"


def client(service: FolderService, authority: Path, *arguments: str) -> subprocess.CompletedProcess:
    env = {"FILETIDE_SERVER": f"https://{service.address}", "FILETIDE_TOKEN": TOKEN, "SSL_CERT_FILE": str(authority)}
    return subprocess.run(
        [BINARY, *arguments],
        env=environment(service.folder, env),
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )


def connect(service: FolderService) -> socket.socket:
    host, port = service.address.split(":")
    return socket.create_connection((host, int(port)), timeout=TIMEOUT_SECONDS)


@pytest.fixture
def authority(tmp_path):
    return issue(tmp_path, "first")


@pytest.fixture
def service(tmp_path, authority):
    with FolderService(tmp_path, TLS) as running:
        yield running


def test_load_delivers_a_file_while_another_client_stays_silent(service, authority):
    url = service.drop("a.csv")
    service.wait_for(lambda: "a.csv" in client(service, authority, "ls", service.path).stdout, "the file")

    with connect(service):
        loaded = client(service, authority, "load", "sales", service.path, "--available-now", "--", "cat")

    assert loaded.returncode == 0, loaded.stderr
    assert loaded.stdout.count(url) == 1


def test_the_client_refuses_an_unknown_authority(service, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")

    refused = client(service, tmp_path / "other.pem", "status")

    assert refused.returncode == 1
    assert "certificate" in refused.stderr


def test_the_sign_in_cookie_is_for_https_only(service, authority):
    link = service.sign_in_link()
    assert link.startswith(f"https://{service.address}/")

    answer = requests.get(link, verify=authority, allow_redirects=False, timeout=TIMEOUT_SECONDS)

    assert [cookie.secure for cookie in answer.cookies] == [True]


def test_reload_takes_a_renewed_certificate(service, authority):
    renewed = issue(service.folder, "second")
    assert client(service, renewed, "status").returncode == 1

    assert client(service, authority, "reload").returncode == 0

    assert client(service, renewed, "status").returncode == 0
    assert client(service, authority, "status").returncode == 1


def test_a_half_renewed_pair_is_refused_and_the_old_one_stays(service, authority):
    trustme.CA().issue_cert("127.0.0.1").private_key_pem.write_to_path(service.folder / "key.pem")

    refused = client(service, authority, "reload")

    assert refused.returncode == 1
    assert "[tls]" in refused.stderr
    assert client(service, authority, "status").returncode == 0
