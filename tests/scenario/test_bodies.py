"""What real senders put in a request, and what must land."""

import gzip
import json
import socket
import zlib

import pytest

from support.gateway import Gateway

NDJSON = {"Content-Type": "application/x-ndjson"}
TWO = b'{"id":1}\n{"id":2}\n'
SCHEMA = {
    "type": "object",
    "properties": {
        "id": {"type": "integer"},
        "price": {"multipleOf": 0.01},
        "at": {"type": "string", "format": "date-time"},
    },
}


@pytest.fixture(scope="module")
def acme(tmp_path_factory):
    gateway = Gateway(tmp_path_factory.mktemp("bodies"))
    gateway.add_table("meal", SCHEMA)
    gateway.add_table("mixed", SCHEMA, on_invalid="split")
    gateway.add_table("small", SCHEMA, body_bytes=1000)
    gateway.add_table("series", {"type": "array", "items": {"type": "number"}})
    client = gateway.add_client("acme", grants={"*": ["write"]})
    gateway.start()
    yield client
    gateway.stop()


def landed(client, reply, table="meal", status=200):
    assert reply.status == status, reply.body
    return (client.gateway.folder / "landing/incoming" / table / f"{reply.json['id']}.json").read_bytes()


def kept(client, reply, zone, table="meal"):
    return (client.gateway.folder / "landing" / zone / table / f"{reply.json['id']}.body").read_bytes()


def raw_deflate(data):
    return zlib.compress(data)[2:-4]


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (b"\xef\xbb\xbf" + TWO, {}),
        (TWO, {"Content-Type": 'application/json; charset="UTF-8"'}),
        (TWO, {"content-type": "Text/Plain;Charset=us-ascii"}),
        (b'{"id":1}\r\n\r\n  \r\n{"id":2}', NDJSON),
        (b'{"id":1}\r{"id":2}\r', NDJSON),
        (b'{"id":1}{"id":2}', {"Content-Type": "application/x-www-form-urlencoded"}),
        (b'{\r\n\t"id" : 1\r\n}\r\n{\r\n\t"id" : 2\r\n}', {}),
        (b'[\n  {\n    "id": 1\n  },\n  {\n    "id": 2\n  }\n]\n', {}),
        (TWO.decode().encode("utf-16"), {"Content-Type": "application/json; charset=utf-16"}),
        (b"\xff\xfe" + TWO.decode().encode("utf-16le"), {"Content-Type": "text/json; charset=UTF-16LE"}),
        (gzip.compress(TWO, mtime=0), {"Content-Encoding": "GZIP"}),
        (gzip.compress(TWO[:5], mtime=0) + gzip.compress(TWO[5:], mtime=0), {"Content-Encoding": "gzip"}),
        (TWO, {"Content-Encoding": "UTF-8"}),
        (gzip.compress(TWO, mtime=0), {"Content-Encoding": "identity, gzip"}),
        (TWO, {"Content-Type": "text/csv"}),
        (zlib.compress(TWO), {"Content-Encoding": "deflate"}),
        (raw_deflate(TWO), {"Content-Encoding": "deflate"}),
    ],
)
def test_every_way_of_sending_two_records_lands_the_same_file(acme, body, headers):
    assert landed(acme, acme.post("meal", body, headers)) == TWO


@pytest.mark.parametrize(
    "record",
    [
        '{"tags":[],"extra":{}}',
        '{"id":731000000000000017}',
        '{"id":18446744073709551615}',
        '{"amount":72.500,"rate":0.12345678901234567891,"zero":-0,"huge":1e999}',
        '{"price":4.35}',
        '{"price":0.07}',
        '{"id":7.0}',
        '{"id":7e2}',
        '{"at":"2031-04-09T08:15:00.1234567Z"}',
        '{"at":"2031-04-09 08:15:00+05:30"}',
        '{"z":"\\u00e9\\/ é \\ud83d\\ude00 \\u0000","a":" two  spaces "}',
    ],
)
def test_a_record_lands_spelled_as_it_was_sent(acme, record):
    assert landed(acme, acme.post("meal", record)) == f"{record}\n".encode()


@pytest.mark.parametrize(
    ("record", "pointer", "words"),
    [
        ('{"price":4.355}', "/price", "multiple"),
        ('{"id":7.5}', "/id", "integer"),
        ('{"at":"2031-04-09T08:15:00"}', "/at", "offset"),
    ],
)
def test_a_near_miss_is_refused_with_its_field(acme, record, pointer, words):
    reply = acme.post("meal", record)
    assert reply.status == 422
    [error] = reply.json["errors"]
    assert error["pointer"] == pointer
    assert words in error["message"]
    assert kept(acme, reply, "bad_records") == record.encode()


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b'{"item":"cr\xeape"}', "line 1, column 12: bad UTF-8"),
        (b'{"x":NaN}', "line 1, column 6: NaN"),
        (b'{"qty":"few","qty":3}', 'column 14: the key "qty" is repeated'),
        (b'{"a":[{"qty":"few","qty":3}]}', 'the key "qty" is repeated'),
        (b'{"id":1}\r\n\r\n  \r\n{"id":2,}', "line 4, column 8: a trailing comma"),
        (b'{\n  // lunch\n  "id": 1\n}', "line 2, column 3: a comment"),
        (b'{"a":"\\ud83d"}', "lone surrogate"),
        ('{"id":1}'.encode("utf-16"), "UTF-16"),
        (gzip.compress(TWO, mtime=0), "Content-Encoding: gzip"),
        (b"id,name\n1,a\n", "CSV"),
        (b'"id";"name"\r\n1;"a"', "CSV"),
        (b"id\tkind\n1\ta", "CSV"),
        (b"payload=%7B%22id%22%3A1%7D", "form encoding"),
        (b'payload={"id":1}', "form encoding"),
        (b"\x28\xb5\x2f\xfd\x04", "zstd"),
        (b"<meal/>", "application/xml"),
        (b'{"a":' + b"[" * 200 + b"]" * 200 + b"}", "limits.depth (128)"),
    ],
)
def test_an_unreadable_body_is_kept_and_its_cause_named(acme, body, words):
    reply = acme.post("meal", body)
    assert reply.status == 400
    assert words in reply.json["detail"]
    assert kept(acme, reply, "bad_files") == body


def test_a_declared_charset_is_converted_and_nothing_is_replaced(acme):
    def post(body, charset):
        return acme.post("meal", body, {"Content-Type": f"application/json; charset={charset}"})

    assert landed(acme, post(b'{"item":"cr\xeape"}', "iso-8859-1")) == '{"item":"crêpe"}\n'.encode()
    assert "line 2, column 12" in post(b'{}\r{"item":"cr\xaepe"}', "iso-8859-7").json["detail"]
    assert "line 1, column 9" in post(b'{"id":1}\x82', "shift_jis").json["detail"]
    assert post(TWO, "iso-2022-kr").status == 415
    assert post(TWO, "us-ascii//IGNORE").status == 415
    assert post(TWO, "klingon").status == 415


@pytest.mark.parametrize(
    ("label", "sent", "text"),
    [
        ("iso-8859-1", b"\x93ok\x94 \x8012", "“ok” €12"),
        ("Latin-1", b"\x80", "€"),
        ("us-ascii", b"cr\xeape", "crêpe"),
        ("iso-8859-9", b"\x80\xfd", "€\u0131"),
        ("tis-620", b"\x85\xa1", "…ก"),
        ("iso-8859-16", b"\xaa\xfe\xe9", "Șțé"),
        ("koi8-u", b"\xae", "ў"),
        ("windows-1258", b"a\xec", "a\u0301"),
        ("euc-kr", b"\x8cc", "똠"),
        ("ks_c_5601-1987", b"\xb0\xa1", "가"),
        ("shift_jis", b"\x87\x40\x95\x5c~", "①表~"),
        ("euc-jp", b"\xad\xa1\xfc\xe2", "①髙"),
        ("iso-2022-jp", b"\x1b$B-!\x1b(B", "①"),
        ("gb2312", b"\xe9\x46\x94\x39\xfc\x36", "镕😀"),
        ("big5", b"\xa1\x45\x88\x40", "‧㇀"),
        ("cp850", b"\x82", "é"),
    ],
)
def test_a_label_means_what_it_means_to_a_browser(acme, label, sent, text):
    element = b"<meal><item>%s</item></meal>" % sent
    for body, content_type in [
        (b'{"item":"%s"}' % sent, f"application/json; charset={label}"),
        (element, f"text/xml; charset={label}"),
        (f"<?xml version='1.0' encoding='{label}'?>".encode() + element, "text/xml"),
    ]:
        reply = acme.post("meal", body, {"Content-Type": content_type})
        assert json.loads(landed(acme, reply)) == {"item": text}


@pytest.mark.parametrize(
    ("codec", "label"), [("utf-8", "iso-8859-1"), ("utf-16be", "utf-16"), ("utf-32le", "utf-32")]
)
def test_a_byte_order_mark_overrules_the_label(acme, codec, label):
    record = '{"item":"%s"}\n' % ("é😀" * 2000)
    reply = acme.post(
        "meal", f"\ufeff{record}".encode(codec), {"Content-Type": f"text/json; charset={label}"}
    )
    assert landed(acme, reply) == record.encode()


def test_what_cannot_be_decoded_is_refused_by_name(acme):
    packed = {"Content-Encoding": "gzip"}
    assert "cut off" in acme.post("meal", gzip.compress(TWO)[:-6], packed).json["detail"]
    assert "not gzip" in acme.post("meal", TWO, packed).json["detail"]
    assert "empty" in acme.post("meal", b"").json["detail"]
    for name in ("br", "lz4"):
        reply = acme.post("meal", TWO, {"Content-Encoding": name})
        assert (reply.status, name in reply.json["detail"]) == (415, True)
    assert acme.post("meal", TWO, {"Content-Type": "multipart/mixed; boundary=x"}).status == 415


def test_the_size_limit_holds_after_decompression(acme):
    packed = {"Content-Encoding": "gzip"}
    assert acme.post("small", gzip.compress(TWO.ljust(1000)), packed).status == 200
    reply = acme.post("small", gzip.compress(TWO.ljust(1001)), packed)
    assert reply.status == 413
    assert "body_bytes (1000)" in reply.json["detail"]


def test_an_array_is_a_batch_unless_the_schema_wants_one(acme):
    assert landed(acme, acme.post("series", "[1, 2.50]"), "series") == b"[1,2.50]\n"
    before = acme.gateway.files("incoming", "meal")
    assert acme.post("meal", "[ ]").json["accepted"] == 0
    assert acme.gateway.files("incoming", "meal") == before


def test_errors_give_the_lines_of_the_senders_file(acme):
    reply = acme.post("mixed", b'{"id":1}\r\n\r\n{"id":\r\n  \r\n{"id":"x"}\r\n{"id":2}', NDJSON)
    assert landed(acme, reply, "mixed", 207) == TWO
    assert [(error["record"], error["line"]) for error in reply.json["errors"]] == [(1, 3), (2, 5)]


@pytest.mark.parametrize("path", ["//api/meal", "/api/meal/", "/api/MEAL"])
def test_a_stray_slash_or_capital_lands_with_no_redirect(acme, path):
    reply = acme.gateway.request("POST", path, TWO, {"x-api-key": acme.key})
    assert landed(acme, reply) == TWO


def test_a_chunked_body_may_be_cut_anywhere(acme):
    body = '{"item":"crêpe"}\n'.encode()
    connection = acme.gateway.connect()
    connection.request("POST", "/api/meal", (bytes([byte]) for byte in body), {"X-API-Key": acme.key})
    name = json.load(connection.getresponse())["id"]
    connection.close()
    assert (acme.gateway.folder / f"landing/incoming/meal/{name}.json").read_bytes() == body


def announce(gateway, key):
    connection = socket.create_connection(("127.0.0.1", gateway.port), timeout=60)
    head = f"POST /api/meal HTTP/1.1\r\nHost: x\r\nX-API-Key: {key}\r\nContent-Length: {len(TWO)}\r\n"
    connection.sendall(f"{head}Expect: 100-Continue\r\n\r\n".encode())
    return connection


def test_a_sender_that_waits_for_leave_gets_it_or_the_refusal(acme):
    with announce(acme.gateway, acme.key) as connection, connection.makefile("rb") as replies:
        assert replies.readline().startswith(b"HTTP/1.1 100")
        assert replies.readline() == b"\r\n"
        connection.sendall(TWO)
        assert replies.readline().startswith(b"HTTP/1.1 200")
    with announce(acme.gateway, "wrong") as connection, connection.makefile("rb") as replies:
        assert replies.readline().startswith(b"HTTP/1.1 401")
