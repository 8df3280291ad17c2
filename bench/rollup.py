"""Rolls up 10 million usage events. The target is under a minute and under 200 MB."""

import json
import random
import subprocess
import uuid
from datetime import date, timedelta
from pathlib import Path

import harness

TABLES, CLIENTS, DAYS, EVENTS_PER_FILE = 60, 200, 400, 2500


def one_days_lines(dice: random.Random) -> str:
    """Lines as the server writes them, with DAY for the date. Each client sends to three tables."""
    lines = []
    for _ in range(EVENTS_PER_FILE):
        client = dice.randrange(CLIENTS)
        event = {
            "time": f"DAYT{dice.randrange(24):02}:{dice.randrange(60):02}:00.000Z",
            "id": str(uuid.UUID(int=dice.getrandbits(128))),
            "table": f"table_{(client + dice.randrange(3)) % TABLES}",
            "client": f"client_{client}",
            "action": "upload",
            "outcome": "ok",
            "records": 1,
            "bytes": dice.randrange(600, 1000),
            "refused": 0,
        }
        lines.append(json.dumps(event, separators=(",", ":")) + "\n")
    return "".join(lines)


def write_events(store: Path, files: int) -> None:
    lines = one_days_lines(random.Random(1))
    for number in range(files):
        day = str(date(2025, 1, 1) + timedelta(days=number * DAYS // files))
        folder = store / f"usage/v1/month={day[:7]}/date={day}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{uuid.uuid4()}.json").write_text(lines.replace("DAY", day))


def main() -> None:
    events = 50_000 if harness.arguments(__doc__).parse_args().quick else 10_000_000
    with harness.scratch() as folder:
        harness.make_gateway(folder)
        write_events(folder / "landing", events // EVENTS_PER_FILE)
        for name in (f"{events:,} events", "again, with nothing new"):
            seconds, peak_mb = harness.run_measured([harness.BINARY, "stats"], folder)
            print(f"{name}: {seconds:.1f} s, {peak_mb:.0f} MB at the peak")
        figures = json.loads(subprocess.check_output([harness.BINARY, "stats", "--json"], cwd=folder))
        counted = sum(row["uploads"] for row in figures["months"])
        if counted != events:
            raise SystemExit(f"only {counted:,} were counted")


if __name__ == "__main__":
    main()
