#!/usr/bin/env python3
"""Sends a 1 GB file to a gateway with `landfall send`, and prints the client's peak memory and speed."""

import json
from pathlib import Path

import harness

BLOCK_RECORDS = 1000


def as_xml(name: str, value: object) -> str:
    if isinstance(value, list):
        return "".join(as_xml(name, item) for item in value)
    if isinstance(value, dict):
        return f"<{name}>{''.join(as_xml(*member) for member in value.items())}</{name}>"
    return f"<{name}>{value}</{name}>"


def write_file(path: Path, layout: str, size: int) -> int:
    """Returns the number of records."""
    lines = harness.records(BLOCK_RECORDS).decode().splitlines()
    if layout == "xml":
        lines = [as_xml("log", json.loads(line)) for line in lines]
    opening, between, closing = {
        "lines": ("", "\n", "\n"),
        "array": ("[", ",", "]"),
        "xml": ("<logs>", "\n", "</logs>"),
    }[layout]
    block = between.join(lines).encode()
    blocks = size // len(block) + 1
    with path.open("wb") as file:
        for index in range(blocks):
            file.write((between if index else opening).encode() + block)
        file.write(closing.encode())
    return blocks * BLOCK_RECORDS


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--layout", choices=["lines", "array", "xml"], default="lines")
    options = parser.parse_args()
    with harness.scratch() as folder, harness.serving(harness.make_gateway(folder)) as server:
        path = folder / "records"
        records = write_file(path, options.layout, 3 * 10**6 if options.quick else 10**9)
        seconds, peak_mb = harness.run_measured(
            [harness.BINARY, "send", "--url", server.url, "--key", harness.KEY, harness.TABLE, path], folder
        )
        landed = sum(file.read_bytes().count(b"\n") for file in folder.glob("landing/incoming/*/*.json"))
        if landed != records:
            raise SystemExit(f"{landed} of {records} records landed")
        size_mb = path.stat().st_size / 1e6
        print(
            f"{size_mb:.0f} MB as {options.layout}, {records} records: {seconds:.1f} s, peak {peak_mb:.1f} MB"
        )


if __name__ == "__main__":
    main()
