"""What `landfall pull` does, as a plain script: psycopg, Pydantic and JSON Lines, a synced file a day."""

import os
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal

import psycopg
from psycopg.rows import dict_row
from pydantic import AwareDatetime, BaseModel, Field


class Order(BaseModel):
    id: int
    at: AwareDatetime
    customer: Annotated[str, Field(pattern="^C[0-9]+$")]
    status: Literal["open", "paid", "sent"]
    quantity: Annotated[int, Field(ge=1, le=100)]
    amount: Annotated[Decimal, Field(ge=0)]
    gift: bool
    note: Annotated[str, Field(max_length=200)] | None


def pull_day(connection: psycopg.Connection, table: str, start: datetime, folder: Path) -> None:
    partial = folder / "partial"
    with connection.cursor("day", row_factory=dict_row) as cursor, partial.open("w") as out:
        cursor.itersize = 5000
        cursor.execute(
            f"SELECT * FROM {table} WHERE at >= %s AND at < %s", (start, start + timedelta(days=1))
        )
        for row in cursor:
            out.write(Order.model_validate(row).model_dump_json() + "\n")
        out.flush()
        os.fsync(out.fileno())
    partial.rename(folder / f"{start:%Y-%m-%d}.json")


def main(url: str, table: str, days: str, folder: str) -> None:
    Path(folder).mkdir(parents=True)
    with psycopg.connect(url, options="-c timezone=UTC") as connection:
        for day in range(int(days)):
            pull_day(connection, table, datetime(2026, 1, 1 + day, tzinfo=UTC), Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
