"""Time and peak memory of a CSV extract, from a landed table and from a PostgreSQL view."""

import json
import sys
from pathlib import Path

import harness

sys.path.insert(0, str(harness.ROOT / "tests"))
from support.postgres import running_postgres  # type: ignore[import-not-found]  # noqa: E402
from support.stub import Request, Stub  # type: ignore[import-not-found]  # noqa: E402

ROWS_A_FILE = 50_000
ROW = '{"id":%d,"street":"Rue \\"Émile\\", 3","rate":72.500,"seen":{"at":"2026-03-01T08:15:00Z"}}\n'
VIEW = """CREATE VIEW walking AS SELECT n AS id, 'Rue "Émile", ' || n AS street, n / 7.0 AS rate,
          timestamptz '2026-03-01' + n * interval '1 second' AS seen FROM generate_series(1, {}) AS n"""


def accept_all(request: Request) -> tuple[int, dict[str, str], object]:
    """A portal that only gets a link, and so has no part in the figures."""
    if request.path.endswith("_show"):
        return 404, {}, {"success": False, "error": {"__type": "Not Found Error"}}
    return 200, {}, {"success": True, "result": {"id": "one"}}


def land(folder: Path, rows: int) -> None:
    (folder / "schemas" / "walking.json").write_text(
        json.dumps({"properties": dict.fromkeys(json.loads(ROW % 0), {})})
    )
    table = folder / "landing" / "incoming" / "walking"
    table.mkdir(parents=True)
    for first in range(0, rows, ROWS_A_FILE):
        (table / f"{first:09}.json").write_text("".join(ROW % n for n in range(first, first + ROWS_A_FILE)))


def measure(name: str, folder: Path, rows: int) -> None:
    harness.run_measured([harness.BINARY, "publish", "add", "walking"], folder)
    seconds, peak_mb = harness.run_measured([harness.BINARY, "publish", "run"], folder)
    (extract,) = (folder / "landing" / "published").rglob("*.csv")
    with extract.open("rb") as lines:
        assert sum(1 for _ in lines) == rows + 1
    size_mb = extract.stat().st_size / 1e6
    print(f"{name}: {rows:,} rows, {size_mb:,.0f} MB of CSV in {seconds:.1f} s, peak memory {peak_mb:.0f} MB")


def main() -> None:
    rows = 100_000 if harness.arguments(__doc__).parse_args().quick else 5_000_000
    with Stub(accept_all) as portal:
        publish = {"portal": portal.url, "api_key": "unused"}
        with harness.scratch() as folder:
            land(harness.make_gateway(folder, {"publish": {**publish, "tables": ["walking"]}}), rows)
            measure("landed table", folder, rows)
        with harness.scratch() as folder, running_postgres() as postgres:
            database = postgres.new_database()
            database.run(VIEW.format(rows))
            settings = {
                "sources": {"wh": database.source()},
                "publish": {**publish, "source": "wh", "schema": "public"},
            }
            measure("PostgreSQL view", harness.make_gateway(folder, settings), rows)


if __name__ == "__main__":
    main()
