"""A key in the Authorization header, and client certificates."""

import base64
import ssl
import subprocess
import urllib.request
from contextlib import closing
from http.client import HTTPSConnection

import pytest

from support.access import WRITE_MEAL, bearer, logged, post, refusal
from support.clock import Clock
from support.gateway import environment, wait_for, write_atomically
from support.stub import make_certificate

ADMITTED = (200, None)


def basic(pair):
    return {"Authorization": "Basic " + base64.b64encode(pair.encode()).decode()}


def test_a_key_works_as_a_password_and_as_a_bearer(gateway):
    key, dotted = gateway.acme.key, "SG.abcdefghijklmnop.qrs:tuvwxyz"
    gateway.run("key", "add", "acme", "--from-stdin", stdin=dotted)
    gateway.reload()
    for headers in (
        basic(f"x:{key}"),
        basic(f":{key}"),
        basic(f"{key}:"),
        bearer(key),
        basic(f"x:{dotted}"),
        bearer(dotted),
    ):
        assert refusal(gateway, headers) == ADMITTED
    for headers in (
        basic("acme:wrong"),
        basic(f"{key}:wrong"),
        bearer("wrong"),
        bearer(key) | {"X-API-Key": "wrong"},
    ):
        assert refusal(gateway, headers) == (401, "unknown_key")
    assert refusal(gateway, {"Authorization": "Basic ***"}) == (401, "no_credential")
    wait_for(lambda: post(gateway, bearer("wrong")).status == 429, "guesses to be throttled")
    gateway.stop()
    assert key not in gateway.log_path.read_text()


def test_a_sender_is_asked_for_a_password_and_a_browser_is_not(gateway):
    passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()
    passwords.add_password(None, gateway.url, "acme", gateway.acme.key)
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPBasicAuthHandler(passwords)
    )
    with opener.open(f"{gateway.url}/api/meal", b'{"id": 1}') as reply:
        assert reply.status == 200
    assert post(gateway, {"Sec-Fetch-Mode": "cors"}).headers.get_all("WWW-Authenticate") == ["Bearer"]
    password = basic(f"acme:{gateway.acme.key}")
    assert refusal(gateway, password | {"Sec-Fetch-Site": "cross-site"}) == (401, "no_credential")
    assert refusal(gateway, password | {"Sec-Fetch-Site": "same-origin"}) == ADMITTED


def test_a_proxys_password_leaves_public_pages_open(gateway):
    assert (
        "/api/meal" not in gateway.request("GET", "/openapi.json", None, basic("proxy:proxy")).json["paths"]
    )
    assert (
        "/api/meal"
        in gateway.request("GET", "/openapi.json", None, basic(f"x:{gateway.acme.key}")).json["paths"]
    )


def openssl(*arguments):
    return subprocess.run(["openssl", *arguments], check=True, capture_output=True, text=True).stdout


def issue(path, subject, issuer=None, extension="basicConstraints=CA:FALSE", env=None):
    command = [
        "openssl",
        "req",
        "-x509",
        "-utf8",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-nodes",
    ]
    command += ["-config", "/dev/null", "-subj", subject, "-addext", extension, "-days", "2"]
    command += ["-out", path, "-keyout", path.with_suffix(".key")]
    command += ["-CA", issuer, "-CAkey", issuer.with_suffix(".key")] if issuer else []
    subprocess.run(command, env=env, check=True, capture_output=True)
    return path


def authority(path, issuer=None):
    return issue(path, f"/CN={path.stem}", issuer, "basicConstraints=critical,CA:TRUE")


@pytest.fixture
def secure(new_gateway, tmp_path):
    """Not yet serving. After show(), its connections have that certificate."""
    server, ca = make_certificate(tmp_path), authority(tmp_path / "ca.pem")
    made = new_gateway(
        tls={"certificate": str(server), "key": str(server.with_suffix(".key")), "client_ca": "ca.pem"}
    )
    made.write("ca.pem", ca.read_bytes())
    made.add_table("meal")

    def show(certificate, version=ssl.TLSVersion.TLSv1_3):
        context = ssl.create_default_context(cafile=server)
        context.maximum_version = version
        if certificate:
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
        made.connect = lambda: HTTPSConnection("127.0.0.1", made.port, timeout=60, context=context)
        return made

    made.ca, made.show = ca, show
    return made


def admit(gateway, name, *certificates):
    gateway.write(f"policies/{name}.json", {"certificates": certificates, "grants": WRITE_MEAL})


def test_only_a_good_certificate_from_the_authority_admits(secure, tmp_path):
    admit(secure, "acme", {"subject": "CN=acme"})
    keyed = secure.add_client("keyed", grants=WRITE_MEAL)
    secure.start()
    good = issue(tmp_path / "good.pem", "/CN=acme", secure.ca)
    middle = authority(tmp_path / "middle.pem", secure.ca)
    chained = issue(tmp_path / "chained.pem", "/CN=acme", middle)
    chained.write_text(chained.read_text() + middle.read_text())
    for certificate in good, chained:
        for version in ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3:
            assert refusal(secure.show(certificate, version), {}) == ADMITTED
    assert logged(secure, post(secure, basic("proxy:proxy")))["client"] == "acme"
    assert logged(secure, post(secure, bearer(keyed.key)))["client"] == "keyed"
    assert refusal(secure, {"Sec-Fetch-Site": "cross-site"}) == (401, "no_credential")

    (tmp_path / "rogue").mkdir()
    past = Clock(tmp_path / "clock")
    past.shift(-3)
    minted = issue(tmp_path / "minted.pem", "/CN=acme", good)
    minted.write_text(minted.read_text() + good.read_text())
    for certificate in (
        issue(tmp_path / "own.pem", "/CN=acme"),
        issue(tmp_path / "forged.pem", "/CN=acme", authority(tmp_path / "rogue/ca.pem")),
        issue(tmp_path / "expired.pem", "/CN=acme", secure.ca, env=environment(past.env)),
        issue(tmp_path / "serving.pem", "/CN=acme", secure.ca, "extendedKeyUsage=serverAuth"),
        minted,
    ):
        assert refusal(secure.show(certificate), {}) == (401, "untrusted_certificate"), certificate.name
        assert keyed.post("meal", {"id": 1}).status == 200
    for subject in "/CN=acme/O=Other", "/CN=acme2", "/O=CN=acme":
        other = issue(tmp_path / "other.pem", subject, secure.ca)
        assert refusal(secure.show(other), {}) == (401, "unknown_certificate")
    assert refusal(secure.show(None), {}) == (401, "no_credential")


def test_a_certificate_is_named_as_openssl_prints_it(secure, tmp_path):
    subject = "/C=DE/ST=Bayern/O=Café, Inc./CN=acme/emailAddress=it@acme.example"
    certificate = issue(tmp_path / "acme.pem", subject, secure.ca)
    secure.show(certificate).start()

    def printed(*flags):
        return openssl("x509", "-noout", "-in", certificate, *flags)

    fingerprint = printed("-fingerprint", "-sha256")
    subjects = [subject, printed("-subject"), printed("-subject", "-nameopt", "RFC2253")]
    digits = fingerprint.split("=")[1].replace(":", "").lower()
    for entry in *({"subject": each} for each in subjects), {"sha256": fingerprint}, {"sha256": digits}:
        admit(secure, "acme", entry)
        assert refusal(secure, {}) == ADMITTED, entry
    admit(secure, "zenith", {"subject": subject})
    assert refusal(secure, {}) == (401, "contested_credential")
    secure.show(issue(tmp_path / "renewed.pem", subject, secure.ca))
    assert logged(secure, post(secure, {}))["client"] == "zenith"


def test_access_ends_on_an_open_connection_with_the_entry_or_the_authority(secure, tmp_path):
    admit(secure, "acme", {"subject": "CN=acme"})
    secure.show(issue(tmp_path / "acme.pem", "/CN=acme", secure.ca)).start()
    with closing(secure.connect()) as connection:

        def status():
            connection.request("GET", "/api")
            reply = connection.getresponse()
            reply.read()
            return reply.status

        assert status() == 200
        first_socket = connection.sock
        admit(secure, "acme")
        assert status() == 401
        admit(secure, "acme", {"subject": "CN=acme"})
        assert status() == 200
        write_atomically(secure.folder / "ca.pem", authority(tmp_path / "next.pem").read_bytes())
        wait_for(lambda: status() != 200, "the new authority")
        assert connection.sock is first_socket


@pytest.mark.parametrize(
    ("path", "content", "message"),
    [
        ("ca.pem", "no certificate", "PEM certificates"),
        ("policies/acme.json", {"certificates": [{"subject": "acme"}]}, "CN=acme"),
        ("policies/acme.json", {"certificates": [{"sha256": "AB:CD"}]}, "64 hexadecimal"),
        ("policies/acme.json", {"certificates": [{}]}, "exactly one"),
        ("policies/acme.json", {"certificates": [{"subject": "cn = zenith"}]}, "works for neither"),
        ("landfall.json", {}, "tls.client_ca"),
    ],
)
def test_a_certificate_that_cannot_work_fails_the_check(secure, path, content, message):
    admit(secure, "zenith", {"subject": "CN=zenith"})
    secure.run("check")
    secure.write(path, content)
    done = secure.run("check", code=None)
    assert done.returncode and message in done.stdout + done.stderr
