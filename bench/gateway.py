"""Loads the gateway with the workload, and prints records a second, p99 and peak memory."""

import harness

WORK = (
    ("single records, one file each", 1, 256, False),
    ("single records, buffered", 1, 256, True),
    ("batches of 1,000", 1000, 16, False),
)


def main() -> None:
    seconds = 1 if harness.arguments(__doc__).parse_args().quick else 5
    with harness.scratch() as folder:
        for number, (title, records, connections, buffered) in enumerate(WORK):
            settings = {"sinks": {"landing": {"type": "local", "buffer": buffered}}}
            with harness.serving(harness.make_gateway(folder / str(number), settings)) as server:
                load = harness.load(server, harness.records(records), connections, seconds)
                print(
                    f"{title}: {load.per_second * records:,.0f} records a second, p99 {load.p99_ms:.1f} ms, "
                    f"peak {server.memory_mb():.0f} MB, {load.failures} failures"
                )


if __name__ == "__main__":
    main()
