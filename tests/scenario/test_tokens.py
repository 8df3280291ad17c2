"""JSON Web Tokens, made by PyJWT."""

import hashlib
import hmac
import json
import time

import pytest
from cryptography.hazmat.primitives import serialization

from support.access import (
    ISSUER,
    WRITE_MEAL,
    Provider,
    Senders,
    base64url,
    bearer,
    jwk,
    logged,
    post,
    private_key,
    public_pem,
    refusal,
    rule,
    token,
)
from support.gateway import wait_for, write_atomically
from support.stub import make_certificate

SECRET = "a shared secret that is long enough for HS512, at sixty-four bytes"
RSA, OTHER_RSA = private_key("RSA"), private_key("RSA", "second")
PUBLIC_ALGORITHMS = [(f"{family}{bits}", "RSA") for family in ("RS", "PS") for bits in (256, 384, 512)] + [
    ("ES256", "P-256"),
    ("ES384", "P-384"),
    ("EdDSA", "Ed25519"),
    ("EdDSA", "Ed448"),
]
ADMITTED = (200, None)


def trust(gateway, *rules, client="acme"):
    gateway.write(f"policies/{client}.json", {"jwt": list(rules), "grants": WRITE_MEAL})


@pytest.fixture
def folder(new_gateway):
    """Not yet serving. Its client acme trusts RSA for RS256."""
    made = new_gateway()
    made.add_table("meal")
    made.write("policies/rsa.pem", public_pem(RSA))
    trust(made, rule(public_key_file="rsa.pem", algorithms=["RS256"]))
    return made


@pytest.fixture
def provider():
    with Provider(jwk(RSA, kid="one")) as made:
        yield made


def test_every_algorithm_passes_from_a_file_or_a_key_set_and_fails_when_tampered(folder, provider):
    cases = [(f"HS{bits}", SECRET, {"secret": SECRET}) for bits in (256, 384, 512)]
    provider.keys = [jwk(private_key(kind), name) for name, kind in PUBLIC_ALGORITHMS[5:]]
    for algorithm, kind in PUBLIC_ALGORITHMS:
        folder.write(f"policies/{kind}.pem", public_pem(private_key(kind)))
        cases.append((algorithm, private_key(kind), {"public_key_file": f"{kind}.pem"}))
        cases.append((algorithm, private_key(kind), {"jwks_url": provider.jwks_url}))
    trust(folder, *(rule(subject=f"s{i}", algorithms=[case[0]], **case[2]) for i, case in enumerate(cases)))
    folder.start()
    for i, (algorithm, key, _) in enumerate(cases):
        for typ in ("JWT", "at+jwt"):
            good = token(key, algorithm, {"typ": typ}, sub=f"s{i}")
            assert refusal(folder, bearer(good)) == ADMITTED, (algorithm, typ)
            other = token(key, algorithm, {"typ": typ}, sub=f"s{i}", jti="other")
            forged = f"{other.rpartition('.')[0]}.{good.rpartition('.')[2]}"
            assert refusal(folder, bearer(forged)) == (401, "bad_signature"), (algorithm, typ)
    assert len(folder.landed("meal")) == 2 * len(cases)


def with_header(header, sign=lambda _: b""):
    """What PyJWT will not make."""
    signed = f"{base64url(header.encode())}.{token(RSA).split('.')[1]}"
    return f"{signed}.{base64url(sign(signed.encode()))}"


def test_bad_tokens_get_the_same_401_and_store_nothing(folder, provider):
    now = int(time.time())

    def by_public_key(data):
        return hmac.digest(public_pem(RSA), data, hashlib.sha256)

    lures = {"jku": provider.jwks_url, "x5u": provider.jwks_url, "jwk": jwk(OTHER_RSA)}
    cases = [
        (token(None, "none"), "algorithm_not_allowed"),
        (with_header('{"alg":"None"}'), "algorithm_not_allowed"),
        (with_header('{"alg":"HS256","typ":"JWT"}', by_public_key), "algorithm_not_allowed"),
        (with_header('{"alg":"HS256","typ":"at+jwt"}', by_public_key), "algorithm_not_allowed"),
        (with_header('{"alg":"RS256","alg":"none"}'), "malformed_token"),
        (token(RSA, "RS512"), "algorithm_not_allowed"),
        (token(RSA, "PS256"), "algorithm_not_allowed"),
        (token(OTHER_RSA), "bad_signature"),
        (token(OTHER_RSA, header=lures), "bad_signature"),
        (token(RSA, iss=ISSUER + "/"), "unknown_issuer"),
        (token(RSA, iss=None), "unknown_issuer"),
        (token(RSA, aud="billing"), "wrong_audience"),
        (token(RSA, aud=["billing"]), "wrong_audience"),
        (token(RSA, aud=None), "wrong_audience"),
        (token(RSA, sub="zenith"), "no_matching_policy"),
        (token(RSA, sub="acme\0x"), "malformed_token"),
        (token(RSA, exp=None), "token_without_expiry"),
        (token(RSA, exp=str(now + 3600)), "malformed_token"),
        (token(RSA, exp=now - 61), "token_expired"),
        (token(RSA, exp=-1e300), "token_expired"),
        (token(RSA, nbf=now + 3600), "token_not_yet_valid"),
        (token(RSA, iat=now + 3600), "token_not_yet_valid"),
        (token(RSA, header={"crit": ["x-new"], "x-new": 1}), "unknown_critical_header"),
        (token(RSA, header={"typ": "logout+jwt"}), "wrong_token_type"),
        (token(RSA, padding="x" * 13000), "malformed_token"),
    ]
    folder.start()
    replies = [post(folder, bearer(text)) for text, _ in cases]
    assert [(r.status, logged(folder, r)["refusal"]) for r in replies] == [(401, why) for _, why in cases]
    assert len({reply.json["detail"] for reply in replies}) == 1
    assert replies[0].headers["WWW-Authenticate"].startswith("Bearer")
    assert not [path for path in folder.folder.glob("landing/**/*") if path.is_file()]
    assert not provider.requests
    assert not [text for text, _ in cases if text.split(".")[1] in folder.log_path.read_text()]


def test_a_token_cut_at_any_length_is_401(folder):
    whole = token(RSA)
    folder.start()
    assert post(folder, bearer(whole)).status == 200
    assert {post(folder, bearer(whole[:length])).status for length in range(len(whole))} == {401}
    assert len(folder.landed("meal")) == 1


def test_tokens_as_providers_really_issue_them_pass(folder):
    now = int(time.time())
    folder.start()
    for claims in (
        {"aud": ["billing", "landfall"]},
        {"iat": now + 5, "nbf": now + 5},
        {"exp": now - 5},
        {"exp": now + 600.5},
        {"exp": 1e300},
        {"header": {"typ": None}},
        {"header": {"typ": "application/at+jwt", "kid": "any"}},
        {"name": "Zoë", "groups": ["g" * 36] * 200},
    ):
        assert refusal(folder, bearer(token(RSA, **claims))) == ADMITTED, claims
    line = logged(folder, post(folder, {"authorization": f"bearer  {token(RSA)}"}))
    assert (line["status"], line["client"], line["key_id"]) == (200, "acme", "jwt[0]")


def test_a_cached_token_ends_with_its_expiry(folder):
    folder.configure(jwt_leeway=0)
    folder.start()
    expiry = time.time() + 3
    headers = bearer(token(RSA, exp=expiry))
    assert [post(folder, headers).status for _ in range(2)] == [200, 200]
    wait_for(lambda: time.time() > expiry)
    assert refusal(folder, headers) == (401, "token_expired")
    assert len(folder.landed("meal")) == 2


def test_a_cached_token_ends_when_its_policy_or_key_file_changes(folder):
    folder.write("keys/secret", SECRET + "\n")
    folder.write("keys/issuer.pem", public_pem(RSA))
    rules = [rule(public_key_file="../keys/issuer.pem"), rule(secret="${file:../keys/secret}")]
    trust(folder, *rules)
    folder.start()
    signed, keyed = bearer(token(RSA)), bearer(token(SECRET, "HS256"))
    assert post(folder, signed).status == 200
    trust(folder, rules[0] | {"subject": "zenith"})
    assert post(folder, signed).status == 401
    trust(folder, *rules)
    for headers, path, content in (
        (signed, "issuer.pem", public_pem(OTHER_RSA)),
        (keyed, "secret", SECRET[::-1]),
    ):
        assert post(folder, headers).status == 200
        write_atomically(folder.folder / "keys" / path, content)
        wait_for(lambda h=headers: post(folder, h).status == 401, "the new key")
    assert post(folder, bearer(token(OTHER_RSA))).status == 200


def test_without_a_list_of_algorithms_the_key_allows_one(folder, provider):
    provider.keys = [jwk(RSA, kid="one", alg="PS256")]
    trust(folder, rule(public_key_file="rsa.pem"), rule(subject="fed", jwks_url=provider.jwks_url))
    folder.start()
    statuses = {
        (subject, name): post(folder, bearer(token(RSA, name, sub=subject))).status
        for subject in ("acme", "fed")
        for name in ("RS256", "RS384", "PS256")
    }
    assert [case for case, status in statuses.items() if status != 401] == [
        ("acme", "RS256"),
        ("fed", "PS256"),
    ]


def test_claims_pick_the_client_among_many_of_one_issuer(folder):
    clients = {
        "entra": ({"appid": "7c1", "roles": "Ingest"}, {"appid": "7c1", "roles": ["Other", "Ingest"]}),
        "auth0": (
            {"azp": "x9", "scope": ["send", "see"], "https://example.com/tier": 2},
            {"azp": "x9", "scope": "see openid send", "https://example.com/tier": 2},
        ),
        "keycloak": (
            {"azp": "kc", "realm_access.roles": "feed"},
            {"azp": "kc", "realm_access": {"roles": ["feed"]}},
        ),
    }
    for name, (wanted, _) in clients.items():
        trust(folder, rule(subject=None, claims=wanted, public_key_file="rsa.pem"), client=name)
    folder.start()
    for name, (_, claims) in clients.items():
        assert logged(folder, post(folder, bearer(token(RSA, sub="machine", **claims))))["client"] == name
        for missing in claims:
            lacking = token(RSA, sub="machine", **claims | {missing: None})
            assert refusal(folder, bearer(lacking)) == (401, "no_matching_policy")
    near = token(RSA, sub="machine", **clients["auth0"][1] | {"scope": "sender see"})
    assert post(folder, bearer(near)).status == 401


def test_a_token_that_two_policies_match_is_reported_and_works_for_neither(folder):
    trust(folder, rule(subject=None, claims={"azp": "z"}, public_key_file="rsa.pem"), client="zenith")
    done = folder.run("check", code=2)
    report = done.stdout + done.stderr
    assert "acme.json" in report and "zenith.json could match one token" in report
    folder.start()
    assert refusal(folder, bearer(token(RSA, azp="z"))) == (401, "contested_credential")
    assert refusal(folder, bearer(token(RSA))) == ADMITTED


def test_check_names_what_is_wrong_with_a_rule_and_never_its_secret(folder):
    private = RSA.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    folder.write("policies/private.pem", private)
    folder.write("policies/weak.pem", public_pem(private_key("RSA1024")))
    cases = [
        ({}, "exactly one of"),
        ({"secret": SECRET, "public_key_file": "rsa.pem"}, "exactly one of"),
        ({"secret": "hunter2"}, "at least 32 bytes"),
        ({"secret": public_pem(RSA).decode()}, "belongs in public_key_file"),
        ({"secret": SECRET, "algorithms": ["RS256"]}, "RS256 needs a public key"),
        ({"secret": SECRET, "audience": None}, "audience: is required"),
        ({"secret": SECRET, "claims": {"a": {"b": 1}}}, "nested claim"),
        ({"public_key_file": "rsa.pem", "algorithms": ["RS256", "HS256"]}, "HS256 needs a secret"),
        ({"public_key_file": "rsa.pem", "algorithms": ["ES256"]}, "none that fits"),
        ({"public_key_file": "rsa.pem", "algorithms": ["none"]}, '"none" is not'),
        ({"public_key_file": "private.pem"}, "must be a public key"),
        ({"public_key_file": "weak.pem"}, "RSA of 2048"),
        ({"public_key_file": "missing.pem"}, "missing.pem"),
        ({"jwks_url": "http://login.example/keys"}, "https://"),
        ({"jwks_url": "http://127.0.0.1@login.example/keys"}, "https://"),
        ({"jwks_url": "http://localhost.example/keys"}, "https://"),
        ({"jwks_url": "file:///keys.json"}, "https://"),
        ({"jwks_url": "login.example/keys"}, "https://"),
    ]
    for i, (settings, _) in enumerate(cases):
        trust(folder, rule(subject=f"s{i}", **settings), client=f"case{i}")
    done = folder.run("check", code=2)
    report = done.stdout + done.stderr
    for i, (_, words) in enumerate(cases):
        assert [line for line in report.splitlines() if f"case{i}.json: jwt[0]" in line and words in line], i
    assert "hunter2" not in report and SECRET not in report


def test_a_certificate_serves_as_a_public_key_file(folder, tmp_path):
    certificate = make_certificate(tmp_path)
    folder.write("policies/issuer.crt", b"\xef\xbb\xbf" + certificate.read_bytes().replace(b"\n", b"\r\n"))
    trust(folder, rule(public_key_file="issuer.crt"))
    signed = token(certificate.with_suffix(".key").read_bytes(), "ES256")
    assert refusal(folder.start(), bearer(signed)) == ADMITTED


def test_a_key_set_is_fetched_once_and_only_its_signing_keys_count(folder, provider):
    provider.keys = [
        jwk(OTHER_RSA, kid="enc", use="enc", alg="RSA-OAEP"),
        {"kty": "oct", "kid": "oct", "k": base64url(SECRET.encode())},
        {"kty": "RSA", "kid": "torn", "n": "!", "e": 3},
        jwk(RSA, kid="one", use="sig", x5t="abc", x5c=["MIIC"], issuer=ISSUER),
    ]
    trust(folder, rule(jwks_url=provider.jwks_url))
    trust(folder, rule(subject="zenith", jwks_url=provider.jwks_url), client="zenith")
    folder.start()
    for i, subject in enumerate(["acme", "zenith"] * 3):
        assert post(folder, bearer(token(RSA, header={"kid": "one"}, sub=subject, jti=str(i)))).status == 200
        folder.reload()
    assert len(provider.requests) == 1
    assert refusal(folder, bearer(token(OTHER_RSA, header={"kid": "enc"}))) == (401, "unknown_signing_key")
    assert refusal(folder, bearer(token(SECRET, "HS256", {"kid": "oct"}))) == (401, "algorithm_not_allowed")


def test_unknown_key_ids_refetch_at_a_limited_rate(folder, provider):
    trust(folder, rule(jwks_url=provider.jwks_url))
    folder.start()
    wait_for(lambda: folder.events("jwks_changed"))
    started = time.monotonic()
    assert {post(folder, bearer(token(RSA, header={"kid": f"k{i}"}))).status for i in range(40)} == {401}
    assert 2 <= len(provider.requests) <= 4 + (time.monotonic() - started) / 10


@pytest.mark.parametrize("named", [True, False], ids=["with_key_ids", "without"])
def test_a_signing_key_is_replaced_under_load_with_no_request_refused(folder, provider, named):
    old, new = ({"kid": name} if named else {} for name in ("one", "two"))
    provider.keys = [jwk(RSA, **old)]
    trust(folder, rule(jwks_url=provider.jwks_url))
    with Senders(folder.start(), bearer(token(RSA, header=old))) as senders:
        provider.keys = [*provider.keys, jwk(OTHER_RSA, **new)]
        senders.headers = bearer(token(OTHER_RSA, header=new))
        senders.carry_on()
    assert senders.total == {200: len(folder.landed("meal"))}
    assert len(provider.requests) == 2


def test_keys_outlast_an_outage_and_a_withdrawn_one_ends_its_cached_tokens(folder, provider):
    trust(folder, rule(jwks_url=provider.jwks_url, jwks_refresh="1s"))
    folder.start()
    cached = bearer(token(RSA, header={"kid": "one"}))
    assert post(folder, cached).status == 200
    for i, outage in enumerate([(500, {}, b""), (200, {}, b"<html>"), (200, {}, {"keys": []})]):
        provider.outage = outage
        failures = len(folder.events("jwks_failed"))
        wait_for(lambda n=failures: folder.events("jwks_failed")[n:], "a failed refresh")
        assert post(folder, bearer(token(RSA, header={"kid": "one"}, jti=str(i)))).status == 200
    provider.keys, provider.outage = [jwk(OTHER_RSA, kid="two")], None
    wait_for(lambda: folder.events("jwks_changed")[1:], "a refresh in the background")
    assert refusal(folder, cached) == (401, "unknown_signing_key")


def test_an_issuer_that_is_down_at_the_start_means_retry_and_holds_up_nobody_else(folder, provider):
    provider.outage = (503, {}, b"")
    trust(folder, rule(jwks_url=provider.jwks_url))
    other = folder.add_client("zenith", grants=WRITE_MEAL)
    headers = bearer(token(RSA, header={"kid": "one"}))
    reply = post(folder.start(), headers)
    assert (reply.status, logged(folder, reply)["refusal"]) == (503, "signing_keys_unavailable")
    assert int(reply.headers["Retry-After"]) > 0
    assert other.post("meal", {"id": 1}).status == 200
    provider.outage = None
    wait_for(lambda: post(folder, headers).status == 200, "the issuer's return")


def test_a_key_set_is_taken_over_https_only_from_a_trusted_server_and_never_by_redirect(
    folder, provider, tmp_path
):
    certificate = make_certificate(tmp_path)
    with Provider(jwk(RSA), certificate=certificate) as secure:
        provider.outage = (302, {"Location": secure.jwks_url}, b"")
        trust(
            folder,
            rule(subject="trusted", jwks_url=secure.jwks_url, ca_file=str(certificate)),
            rule(subject="stranger", jwks_url=secure.jwks_url),
            rule(subject="moved", jwks_url=provider.jwks_url, ca_file=str(certificate)),
        )
        folder.start()
        statuses = [
            post(folder, bearer(token(RSA, sub=name))).status for name in ("trusted", "stranger", "moved")
        ]
        assert statuses == [200, 503, 503]


def test_a_policy_comes_into_force_once_its_ca_file_is_there(folder, tmp_path):
    certificate = make_certificate(tmp_path)
    with Provider(jwk(RSA), certificate=certificate) as secure:
        trust(folder, rule(jwks_url=secure.jwks_url, ca_file="../ca.pem"))
        folder.start()
        assert post(folder, bearer(token(RSA))).status == 401
        write_atomically(folder.folder / "ca.pem", certificate.read_bytes())
        wait_for(lambda: post(folder, bearer(token(RSA))).status == 200, "the policy")


def test_forged_tokens_are_throttled_and_a_new_good_one_still_passes(folder):
    forged = bearer(token(OTHER_RSA))
    folder.start()
    wait_for(lambda: any(post(folder, forged).status == 429 for _ in range(20)), "the throttle")
    assert refusal(folder, bearer(token(RSA))) == ADMITTED
    folder.stop()
    (row,) = map(json.loads, folder.run("key", "list", "--json").stdout.splitlines())
    assert (row["kind"], row["issuer"]) == ("jwt", ISSUER) and row["last_used"]
