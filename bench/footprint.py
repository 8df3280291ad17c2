"""Idle memory, start-up, one huge batch, and the first page of a large quarantine."""

import http.client
import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness


def timed(server: harness.Server, method: str, path: str, body: bytes | None = None) -> tuple[float, bytes]:
    """Milliseconds, and the reply."""
    start = time.monotonic()
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    connection.request(method, path, body, {"X-API-Key": harness.KEY})
    reply = connection.getresponse()
    content = reply.read()
    connection.close()
    if reply.status != 200:
        raise SystemExit(f"{path}: {content!r}")
    return (time.monotonic() - start) * 1e3, content


def start_up(title: str, folder: Path) -> None:
    samples = []
    for _ in range(7):
        start = time.monotonic()
        with harness.serving(folder) as server:
            timed(server, "GET", "/healthz")
            samples.append(((time.monotonic() - start) * 1e3, server.memory_mb("VmRSS")))
    took, memory = (statistics.median(column) for column in zip(*samples, strict=True))
    print(f"{title}: first reply after {took:.0f} ms, then idle in {memory:.1f} MB")


def huge_batch(title: str, folder: Path, body: bytes) -> None:
    with harness.serving(harness.make_gateway(folder)) as server, ThreadPoolExecutor() as pool:
        upload = pool.submit(timed, server, "POST", f"/api/{harness.TABLE}", body)
        waits = []
        while not upload.done():
            waits.append(timed(server, "GET", "/healthz")[0])
            time.sleep(0.005)
        peak = server.memory_mb()
        print(
            f"{len(body) / 1e6:.0f} MB as {title}: {upload.result()[0]:.0f} ms, peak {peak:.0f} MB "
            f"({peak * 1e6 / len(body):.1f} times the body), "
            f"slowest of {len(waits)} /healthz {max(waits):.0f} ms"
        )


def first_page(folder: Path, rejects: int) -> None:
    with harness.serving(harness.make_gateway(folder)) as server:
        made = 0
        while made < rejects:
            made += harness.load(server, b"{}", connections=256, seconds=1).failures
        took, page = timed(server, "GET", f"/api/{harness.TABLE}/rejects")
    seconds, _ = harness.run_measured([harness.BINARY, "rejects", "list", harness.TABLE], folder)
    count = json.loads(page)["causes"][0]["count"]
    print(f"first page of {count:,} rejects: {took:.0f} ms over HTTP, {seconds * 1e3:.0f} ms by the command")


def main() -> None:
    quick = harness.arguments(__doc__).parse_args().quick
    with harness.scratch() as folder:
        start_up("one table", harness.make_gateway(folder / "idle"))
        if harness.WEBHOOKS.is_dir():
            start_up(
                "60 webhook schemas",
                harness.make_gateway(folder / "webhooks", {"schemas": str(harness.WEBHOOKS / "schemas")}),
            )
        else:
            print(f"SKIPPED the webhooks: there is no {harness.WEBHOOKS}")
        sample = harness.records(1000)
        lines = sample * ((10 if quick else 200) * 10**6 // len(sample) + 1)
        huge_batch("JSON Lines", folder / "lines", lines)
        huge_batch("one array", folder / "array", b"[" + lines.rstrip().replace(b"\n", b",") + b"]")
        first_page(folder / "rejects", 1000 if quick else 100_000)


if __name__ == "__main__":
    main()
