"""HTTPS, against Python's OpenSSL."""

import ssl
import subprocess
from contextlib import closing
from http.client import HTTPSConnection

import pytest

from support.access import WRITE_MEAL
from support.gateway import wait_for, write_atomically
from support.stub import make_certificate


@pytest.fixture
def pairs(tmp_path):
    """Two certificates, each with its key beside it."""
    for name in "ab":
        (tmp_path / name).mkdir()
    return [make_certificate(tmp_path / name) for name in "ab"]


@pytest.fixture
def secure(new_gateway, pairs):
    """Not yet serving. Its connections trust both certificates."""
    made = new_gateway(tls={"certificate": "tls/server.pem", "key": "tls/server.key"})
    made.add_table("meal")
    made.acme = made.add_client("acme", grants=WRITE_MEAL)
    install(made, pairs[0], pairs[0].with_suffix(".key"))
    made.context = ssl.create_default_context(cadata="".join(path.read_text() for path in pairs))
    made.connect = lambda: HTTPSConnection("127.0.0.1", made.port, timeout=60, context=made.context)
    return made


def install(gateway, *files):
    for path in files:
        write_atomically(gateway.folder / "tls" / path.name, path.read_bytes())


def serves(gateway, certificate):
    with closing(gateway.connect()) as connection:
        connection.connect()
        return connection.sock.getpeercert(binary_form=True) == ssl.PEM_cert_to_DER_cert(
            certificate.read_text()
        )


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_records_land_over_tls_12_and_13_and_older_versions_are_refused(secure):
    assert secure.start().url.startswith("https://")
    batch = [{"id": i, "item": "x" * 100} for i in range(3000)]
    for version in (ssl.TLSVersion.TLSv1_3, ssl.TLSVersion.TLSv1_2):
        secure.context.minimum_version = secure.context.maximum_version = version
        assert secure.acme.post("meal", batch).status == 200
    assert secure.landed("meal") == batch * 2
    secure.context.set_ciphers("ALL:@SECLEVEL=0")
    secure.context.minimum_version, secure.context.maximum_version = (
        ssl.TLSVersion.TLSv1,
        ssl.TLSVersion.TLSv1_1,
    )
    with pytest.raises((ssl.SSLEOFError, ConnectionResetError, ssl.SSLZeroReturnError)):
        secure.acme.get("/api")


def test_a_new_certificate_is_served_with_no_restart_and_half_a_pair_is_not(secure, pairs):
    old, new = pairs
    with closing(secure.start().connect()) as already_open:
        already_open.connect()
        install(secure, new)
        wait_for(lambda: secure.events("tls_reload_failed"), "the complaint")
        assert serves(secure, old)
        install(secure, new.with_suffix(".key"))
        wait_for(lambda: serves(secure, new), "the new certificate")
        already_open.request("GET", "/healthz")
        assert already_open.getresponse().status == 200
    wait_for(lambda: secure.events("tls_reloaded"))


def test_a_pair_that_does_not_fit_fails_check_and_stops_a_start(secure, pairs):
    secure.run("check")
    install(secure, pairs[1])
    for command in ("check", "serve"):
        done = secure.run(command, code=2)
        assert "server.key must be a PEM certificate and its unencrypted key" in done.stdout + done.stderr


def test_a_public_address_draws_a_warning_unless_it_has_tls(new_gateway, secure):
    isolated = ["unshare", "--map-root-user", "--net"]  # where nothing outside can reach 0.0.0.0
    trial = subprocess.run([*isolated, "true"], capture_output=True, text=True)
    if trial.returncode:
        pytest.skip(f"NO PRIVATE NETWORK NAMESPACE, so no public address is tried: {trial.stderr.strip()}")
    secure.configure(listen="0.0.0.0:0")
    gateways = [new_gateway(listen="0.0.0.0:0"), secure]
    for each in gateways:
        each.start(isolated).stop()
    assert [len(each.events("no_tls")) for each in gateways] == [1, 0]


def test_loopback_without_tls_draws_no_warning(gateway):
    gateway.stop()
    assert gateway.events("listening") and not gateway.events("no_tls")


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [("meal", {}, 200), ("meal", {"Connection": "close"}, 200), ("unknown", {}, 403)],
    ids=["kept open", "closed", "refused before its body"],
)
def test_a_small_reply_arrives_whole_however_the_connection_goes_on(secure, path, headers, status):
    with closing(secure.start().connect()) as connection:
        for _ in range(2):
            connection.request("POST", f"/api/{path}", '{"id":1}', {"X-API-Key": secure.acme.key} | headers)
            reply = connection.getresponse()
            assert (reply.status, reply.read()[-2:]) == (status, b"}\n")
