"""For tests of erasure: a table of people, and a search of bytes that knows nothing of Landfall."""

import base64
import contextlib
import hashlib
import hmac
import json
import re
import zlib

from support.gateway import wait_for

HER = "zoe-4711"
HASH_KEY = "0123456789abcdef"
PERSON = {
    "type": "object",
    "required": ["id", "user_id"],
    "properties": {
        "id": {"type": "integer"},
        "user_id": {"type": ["string", "number"]},
        "kcal": {"type": "number", "maximum": 5000},
        "friends": {"type": "object", "additionalProperties": {"type": "integer"}},
    },
}
NDJSON = {"Content-Type": "application/x-ndjson"}


def hashed(value):
    return hmac.new(HASH_KEY.encode(), value.encode(), hashlib.sha256).hexdigest()


def meals(*people, **fields):
    return [{"id": number, "user_id": person} | fields for number, person in enumerate(people)]


def lines(records):
    return "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records)


def erase(gateway, *arguments, code=0):
    return json.loads(gateway.run("erase", "--json", *arguments, code=code).stdout)


def places(status):
    """From each kind of place to its records and files."""
    sums = {}
    for row in status["places"]:
        records, files = sums.get(row["place"], (0, 0))
        sums[row["place"]] = (records + row["records"], files + row["files"])
    return sums


def failures(status):
    return {row["place"]: row["error"] for row in status["places"] if row["error"]}


def awaited(admin, reply, states=("done", "failed")):
    assert reply.status == 202, reply.body

    def last_status():
        status = admin.get(reply.headers["Location"]).json
        return status["state"] in states and status

    return wait_for(last_status, "the erasure")


def forms_of(data):
    """The bytes, and whatever they may be an encoding of."""
    yield data
    yield data.replace(b"\0", b"")
    yield re.sub(rb"\\+u00([0-7][0-9a-fA-F])", lambda code: bytes([int(code[1], 16)]), data)
    for start in re.finditer(rb"\x1f\x8b\x08", data):
        with contextlib.suppress(zlib.error):
            yield from forms_of(zlib.decompressobj(31).decompress(data[start.start() :]))
    for run in re.findall(rb'"(e[A-Za-z0-9+/]{14,})=*"', data):
        yield base64.b64decode(run[: len(run) // 4 * 4])
    if data.startswith(b"PAR1") and data.endswith(b"PAR1"):
        import pyarrow.parquet

        yield repr(pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data)).read().to_pylist()).encode()


def traces(files, person=HER):
    """The names of the files that hold the person, of pairs of a name and its bytes."""
    needles = person.encode(), hashed(person).encode()
    return sorted(
        name for name, data in files if any(needle in form for form in forms_of(data) for needle in needles)
    )


def files_under(folder):
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError, IsADirectoryError):
            yield str(path.relative_to(folder)), path.read_bytes()
