"""Time and peak memory of erasing one person, and a thousand, from JSON Lines on a local disk."""

import json
import os
import re
import shutil
import time
from pathlib import Path

import harness

FILE_MB = 64
MANY = 1000
PEOPLE = 50_000
FIELD = b'"user_id":"'


def one_file() -> bytes:
    """The workload, with its records dealt out to the people in turn. So everyone is in every file."""
    sample = [
        re.sub(rb'"user_id":\s*("[^"]*"|\d+),?', b"", line) for line in harness.records(2000).splitlines()
    ]
    count = FILE_MB * 10**6 * len(sample) // sum(map(len, sample))
    return b"".join(
        b'{%sperson-%d",%s\n' % (FIELD, n * 7919 % PEOPLE, sample[n % len(sample)][1:]) for n in range(count)
    )


def land(folder: Path, content: bytes, files: int) -> Path:
    table = folder / "landing" / "incoming" / harness.TABLE
    table.mkdir(parents=True)
    for number in range(files):
        with (table / f"{number:06}.json").open("wb") as file:
            file.write(content)
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return table


def measure(folder: Path, content: bytes, files: int, people: list[str]) -> float:
    shutil.rmtree(folder / "landing", ignore_errors=True)
    os.sync()
    began = time.monotonic()
    table = land(folder, content, files)
    writing = time.monotonic() - began
    (folder / "people.txt").write_text("\n".join(people))
    seconds, peak_mb = harness.run_measured(
        [harness.BINARY, "erase", "--from-file", "people.txt", "--yes"], folder
    )
    gone = set(people)
    rest = b"".join(line for line in content.splitlines(True) if json.loads(line)["user_id"] not in gone)
    paths = sorted(table.iterdir())
    assert len(rest) < len(content) and paths[-1].read_bytes() == rest
    assert [path.stat().st_size for path in paths] == [len(rest)] * files
    megabytes = files * len(content) / 1e6
    print(
        f"{len(people):>5,} erased from {megabytes:,.0f} MB in {seconds:.1f} s:"
        f" {megabytes / seconds:,.0f} MB/s, peak memory {peak_mb:.0f} MB"
        f" (writing those files took {writing:.1f} s)"
    )
    return seconds


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--gigabytes", type=float, default=10, help="how much has landed")
    options = parser.parse_args()
    content = one_file()
    files = 2 if options.quick else round(options.gigabytes * 1e9 / len(content))
    with harness.scratch() as folder:
        harness.make_gateway(folder, {"tables": {harness.TABLE: {"subject": "/user_id"}}})
        one = measure(folder, content, files, ["person-25000"])
        many = measure(folder, content, files, [f"person-{n}" for n in range(0, PEOPLE, PEOPLE // MANY)])
    print(f"{MANY:,} take {many / one:.2f} times as long as one")


if __name__ == "__main__":
    main()
