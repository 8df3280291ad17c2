"""Forms, PUT and zstd, from curl and the zstd program."""

import gzip
import json
import subprocess

import pytest

from support.gateway import environment

CSV = b"id,item\r\n1,tea\r\n2,--x\r\n"
LINES = b'{"id":1,"item":"tea"}\n{"id":2,"item":"--x"}\n'
XML = b"<meals><meal><id>1</id><item>tea</item></meal><meal><id>2</id><item>--x</item></meal></meals>"
MEALS = [json.loads(line) for line in LINES.splitlines()]
ZSTD = {"Content-Encoding": "zstd"}


def zstd(data, *flags):
    return subprocess.run(["zstd", "-q", *flags], input=data, capture_output=True, check=True).stdout


def curl(gateway, path, *arguments):
    command = ["curl", "-sS", "-H", f"X-API-Key: {gateway.acme.key}", *arguments, gateway.url + path]
    return json.loads(subprocess.check_output(command, cwd=gateway.folder, env=environment()))


def form(*parts, boundary="x1"):
    """Each part is its Content-Disposition's parameters, with any further headers, and its content."""
    start = f"--{boundary}\r\nContent-Disposition: form-data; "
    body = b"".join(f"{start}{head}\r\n\r\n".encode() + content + b"\r\n" for head, content in parts)
    return body + f"--{boundary}--\r\n".encode(), {
        "Content-Type": f"multipart/form-data; boundary={boundary}"
    }


def test_curl_uploads_any_file_in_each_of_its_ways(gateway):
    files = {"a.csv": CSV, "a.jsonl": LINES, "a.xml": XML, "export": b"Meals\n" + CSV}
    files["a.txt"] = CSV.decode().replace(",", "\t").encode("utf-16")
    packed = {"a.csv.gz": gzip.compress(CSV), "a.jsonl.zst": zstd(LINES)}
    uploads = 0
    for name, content in (files | packed).items():
        (gateway.folder / name).write_bytes(content)
        ways = [("/api/meal", "-F", "note=hello", "-F", f"file=@{name}"), ("/api/meal/", "-T", name)]
        for way in ways + [("/api/meal", "-T", name)] * (name in files):
            assert curl(gateway, *way).get("accepted") == 2, way
            uploads += 1
    assert gateway.landed("meal") == MEALS * uploads


def test_forms_as_other_clients_write_them(gateway):
    body, headers = form(("name=f; filename=a.csv", CSV))
    forms = [
        (body, {"Content-Type": 'Multipart/Form-Data; charset=utf-8; boundary="x1"'}),
        (b"preamble\r\n" + body + b"epilogue", {"Content-Type": headers["Content-Type"] + "; charset=utf-8"}),
        (gzip.compress(body), headers | {"Content-Encoding": "gzip"}),
        form(('name="a;b"; filename="a\\".csv"\r\nContent-Type: application/vnd.ms-excel', CSV)),
        form(
            (
                'name="f"; filename="blob"\r\ncontent-type: text/csv; charset=utf-16le',
                CSV.decode().encode("utf-16le"),
            )
        ),
        form(('name="unused"; filename=""', b""), ("name=f; filename*=UTF-8''a.csv", CSV)),
    ]
    for body, headers in forms:
        assert gateway.acme.post("meal", body, headers).status == 200, body
    assert gateway.landed("meal") == MEALS * len(forms)
    assert gateway.acme.post("meal", *form(("filename=a.csv", b"item,id\r\n--x12,3\r\n"))).status == 200
    assert gateway.landed("meal")[-1] == {"item": "--x12", "id": 3}


def test_a_form_that_is_not_one_whole_file_lands_nothing(gateway):
    file = ("name=f; filename=a.csv", CSV)
    body, headers = form(file)
    for request, status, cause in [
        (form(file, file), 400, "more than one file"),
        (form(("name=id", b"1")), 400, "no file"),
        ((body[:-12], headers), 400, "cut off"),
        ((body, {"Content-Type": "multipart/form-data"}), 400, "boundary"),
        (form(("name=dry_run", b"true"), file), 415, "query"),
        ((body, {"Content-Type": "multipart/mixed; boundary=x1"}), 415, "form-data"),
    ]:
        reply = gateway.acme.post("meal", *request)
        assert (reply.status, cause in reply.json["detail"]) == (status, True), reply.body
    assert gateway.acme.post("meal?dry_run=true", body, headers).json["accepted"] == 2
    assert not gateway.landed("meal")


def test_a_retry_with_a_new_boundary_is_the_same_upload(gateway):
    for boundary, is_repeat in ("first", None), ("second", "true"):
        body, headers = form(("name=f; filename=a.csv", CSV), boundary=boundary)
        reply = gateway.acme.post("meal", body, headers | {"Idempotency-Key": "k"})
        assert (reply.status, reply.headers["Idempotent-Replayed"]) == (200, is_repeat)
    assert gateway.landed("meal") == MEALS


def test_a_refused_upload_is_kept_as_its_file_and_replays(gateway):
    content = b"id,kcal\n1,9000\n"
    assert gateway.acme.post("meal", *form(("filename=a.csv.zst", zstd(content)))).status == 422
    [(body, reason)] = gateway.rejects("bad_records", "meal")
    assert (body, reason["content_type"]) == (content, "text/csv")
    gateway.add_table("meal", {"properties": {"id": {"type": "integer"}, "kcal": {"type": "number"}}})
    gateway.run("rejects", "replay", "meal", "--all")
    assert gateway.landed("meal") == [{"id": 1, "kcal": 9000}]


def test_zstd_lands_in_one_frame_or_many_and_from_the_commands(gateway):
    skippable = bytes.fromhex("502a4d1802000000ffff")
    for body in zstd(LINES), zstd(LINES[:9], "-19") + skippable + zstd(LINES[9:]):
        assert gateway.acme.post("meal", body, ZSTD).status == 200
    assert gateway.landed("meal") == MEALS * 2
    (gateway.folder / "a.csv.zst").write_bytes(zstd(CSV + b"3,pie\n" * 30000))
    assert "30002 records are valid" in gateway.run("validate", "meal", "a.csv.zst").stdout
    env = {"LANDFALL_URL": gateway.url, "LANDFALL_KEY": gateway.acme.key}
    assert "30002 accepted" in gateway.run("send", "meal", "a.csv.zst", "--batch", 20000, env=env).stdout


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda: zstd(LINES)[:-3], "cut off"),
        (lambda: zstd(LINES) + b"and more", "not zstd"),
        (lambda: zstd(LINES, "--long=27"), "window"),
    ],
)
def test_zstd_that_cannot_be_read_is_kept_as_it_came(gateway, damage, cause):
    reply = gateway.acme.post("meal", damage(), ZSTD)
    assert (reply.status, cause in reply.json["detail"]) == (400, True)
    [(body, reason)] = gateway.rejects("bad_files", "meal")
    assert (body, reason["content_encoding"]) == (damage(), "zstd")


def test_a_zstd_bomb_stops_at_the_size_limit(gateway):
    gateway.add_table("meal", body_bytes="1MiB")
    assert gateway.acme.post("meal", zstd(LINES.ljust(1 << 20)), ZSTD).status == 200
    bomb = zstd(bytes(16 << 20)) * 1000  # 16 GiB
    for request in (zstd(LINES.ljust((1 << 20) + 1)), ZSTD), (bomb, ZSTD), form(("filename=a.csv.zst", bomb)):
        reply = gateway.acme.post("meal", *request)
        assert (reply.status, "once decompressed" in reply.json["detail"]) == (413, True)
