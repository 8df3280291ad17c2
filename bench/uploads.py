"""Direct requests a second to an S3 sink, from 256 clients, with 50 ms added to every upload.

First to a store that keeps nothing, which shows the gateway's limit. Then to MinIO, beside MinIO's own."""

import asyncio
import json
import re
import subprocess
import threading
import urllib.request
from asyncio import StreamReader, StreamWriter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import harness

CLIENTS, DELAY_SECONDS = 256, 0.05
ACCESS_KEY, SECRET_KEY = "landfall", "landfall-test-secret"
MINIO = harness.ROOT / "tests" / "servers" / "minio"


async def discard_uploads(reader: StreamReader, writer: StreamWriter) -> None:
    while length := re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n")):
        await reader.readexactly(int(length[1]))
        await asyncio.sleep(DELAY_SECONDS)
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")


async def relay_slowly(port: int, reader: StreamReader, writer: StreamWriter) -> None:
    """The reply to an upload comes in one piece, so each is delayed once."""

    async def copy(source: StreamReader, target: StreamWriter, delay: float) -> None:
        try:
            while piece := await source.read(1 << 16):
                await asyncio.sleep(delay)
                target.write(piece)
        finally:
            target.close()

    from_store, to_store = await asyncio.open_connection("127.0.0.1", port)
    await asyncio.gather(
        copy(reader, to_store, 0), copy(from_store, writer, DELAY_SECONDS), return_exceptions=True
    )


def listen(converse: Callable[[StreamReader, StreamWriter], Awaitable[None]]) -> str:
    """Serves on loopback until the benchmark ends, and gives the address."""

    async def serve_one(reader: StreamReader, writer: StreamWriter) -> None:
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            await converse(reader, writer)
        writer.close()

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(serve_one, "127.0.0.1", 0, backlog=1024))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


def is_healthy(url: str) -> bool:
    with suppress(OSError), urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url):
        return True
    return False


@contextmanager
def minio(folder: Path) -> Iterator[int]:
    """Gives the port of a MinIO whose bucket `raw` also takes unsigned uploads, which is all wrk can send."""
    subprocess.run([MINIO, "install"], check=True)
    port = harness.free_port()
    allow = {"Effect": "Allow", "Principal": "*", "Action": "s3:PutObject", "Resource": "arn:aws:s3:::raw/*"}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [allow]})
    put = ["curl", "--fail", "--silent", "--show-error", "--noproxy", "*", "--request", "PUT"]
    put += ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{ACCESS_KEY}:{SECRET_KEY}"]
    put += ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
    with harness.running([MINIO, "run", folder, str(port)], folder, port) as server:
        harness.wait_for(lambda: is_healthy(f"{server.url}/minio/health/cluster"), "MinIO")
        subprocess.run([*put, f"{server.url}/raw"], check=True)
        subprocess.run([*put, f"{server.url}/raw?policy=", "--data", policy], check=True)
        yield port


def through_gateway(folder: Path, endpoint: str, seconds: int) -> str:
    sink = {"type": "s3", "endpoint": endpoint, "bucket": "raw"}
    sink |= {"access_key_id": ACCESS_KEY, "secret_access_key": SECRET_KEY}
    harness.make_gateway(folder, {"sinks": {"landing": sink}})
    with harness.serving(folder, {"no_proxy": "127.0.0.1"}) as gateway:
        load = harness.load(gateway, harness.records(1), CLIENTS, seconds)
        return f"{describe(load)}, peak {gateway.memory_mb():.0f} MB"


def without_gateway(folder: Path, endpoint: str, seconds: int) -> str:
    (folder / "body").write_bytes(harness.records(1))
    (folder / "put.lua").write_text(
        f"dofile({json.dumps(str(harness.BENCH / 'post.lua'))})\n"
        "local count = 0\n"
        'function request() count = count + 1; return wrk.format("PUT", "/raw/direct/" .. count) end\n'
    )
    command = ["wrk", "-t1", f"-c{CLIENTS}", f"-d{seconds}s", "--timeout", "30s", "-s", "put.lua", endpoint]
    output = subprocess.check_output([*command, "--", "body"], cwd=folder)
    return describe(harness.Load(**json.loads(output.splitlines()[-1])))


def describe(load: harness.Load) -> str:
    return f"{load.per_second:,.0f} requests/s, p99 {load.p99_ms:.0f} ms, {load.failures} failed"


def main() -> None:
    seconds = 2 if harness.arguments(__doc__).parse_args().quick else 8
    with harness.scratch() as folder:
        print(
            "gateway to a store that keeps nothing:",
            through_gateway(folder / "a", listen(discard_uploads), seconds),
        )
        with minio(folder) as port:
            endpoint = listen(partial(relay_slowly, port))
            print("gateway to MinIO:", through_gateway(folder / "b", endpoint, seconds))
            print("wrk straight to MinIO:", without_gateway(folder, endpoint, seconds))


if __name__ == "__main__":
    main()
