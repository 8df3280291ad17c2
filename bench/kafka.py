"""Batches of 1,000 records into a real broker, beside kcat sending the same records with no HTTP or checks."""

import subprocess
import sys

import harness

sys.path.insert(0, str(harness.ROOT / "tests"))
from support.kafka import Kafka  # type: ignore[import-not-found]  # noqa: E402

BATCH = 1000


def main() -> None:
    quick = harness.arguments(__doc__).parse_args().quick
    body = harness.records(BATCH)
    with harness.scratch() as folder, Kafka(folder) as kafka:
        batches = 10 if quick else 500
        (folder / "records").write_bytes(body * batches)
        kcat = ["kcat", "-P", "-b", kafka.address, "-t", kafka.new_topic(3), "-X", "enable.idempotence=true"]
        subprocess.run([*kcat, "-l", "records"], cwd=folder, check=True)  # warms the broker up
        seconds, _ = harness.run_measured([*kcat, "-l", "records"], folder)
        kcat_rate = batches * BATCH / seconds
        print(f"kcat: {kcat_rate:,.0f} records a second")

        for name, table in (("no key", {}), ("with a key", {"key": "/user_id"})):
            sinks = {
                "landing": {"type": "local", "path": "landing"},
                "events": kafka.sink(kafka.new_topic(3)),
            }
            tables = {harness.TABLE: {"sinks": ["events"], **table}}
            settings = {"sinks": sinks, "quarantine": "landing", "tables": tables}
            with harness.serving(harness.make_gateway(folder / "gateway", settings)) as server:
                load = harness.load(server, body, connections=8, seconds=1 if quick else 5)
                assert load.failures == 0
                rate, cpu_us = load.per_second * BATCH, server.cpu_seconds() * 1e6 / (load.requests * BATCH)
            print(
                f"Landfall, {name}: {rate:,.0f} records a second, {rate / kcat_rate:.2f} of kcat, {cpu_us:.1f} µs of CPU each"
            )


if __name__ == "__main__":
    main()
