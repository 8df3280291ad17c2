"""What usage events cost: buffered single records with and without them. The target is under 10%.

Each run includes writing the events, rolling them up, and a scrape of the metrics every second. The counters
themselves cannot be turned off, and so are in both rates."""

import statistics
import threading
from urllib.request import ProxyHandler, Request, build_opener

import harness


def scrape_until(done: threading.Event, server: harness.Server) -> None:
    request = Request(f"{server.url}/metrics", headers={"X-API-Key": harness.KEY})
    while not done.wait(1):
        with build_opener(ProxyHandler({})).open(request) as reply:
            reply.read()


def rate(events: bool, seconds: int) -> float:
    settings = {
        "sinks": {"landing": {"type": "local", "path": "landing", "buffer": True}},
        # Far more often than by default, so that a short run leaves little undone.
        "usage": {"events": events, "flush_every": "1s", "rollup_every": "1s"},
    }
    with harness.scratch() as folder, harness.serving(harness.make_gateway(folder, settings)) as server:
        done = threading.Event()
        scraper = threading.Thread(target=scrape_until, args=(done, server), daemon=True)
        if events:
            scraper.start()
        load = harness.load(server, harness.records(1), connections=256, seconds=seconds)
        done.set()
        if events:
            scraper.join()
    if load.failures:
        raise SystemExit(f"{load.failures} requests failed")
    return load.per_second


def main() -> None:
    rounds, seconds = (1, 1) if harness.arguments(__doc__).parse_args().quick else (5, 4)
    off, on = zip(*((rate(False, seconds), rate(True, seconds)) for _ in range(rounds)), strict=True)
    for name, rates in (("off", off), ("on", on)):
        spread = f"{min(rates):,.0f} to {max(rates):,.0f}"
        print(f"events {name}: {statistics.median(rates):,.0f} a second ({spread})")
    print(f"cost: {1 - statistics.median(on) / statistics.median(off):.1%}")


if __name__ == "__main__":
    main()
