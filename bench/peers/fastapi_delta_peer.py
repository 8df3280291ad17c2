"""From a POST to committed Delta rows, on FastAPI, Pydantic and deltalake. Requests share a commit."""

import asyncio
import fcntl
import hashlib
import hmac

import pyarrow as pa
import pyarrow.json
from deltalake import DeltaTable, write_deltalake
from fastapi import FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi_peer import KEY_HASH, DoseLog
from pydantic import ValidationError

TIME, TEXT = pa.timestamp("us", "UTC"), pa.string()
DEVICE = pa.struct({"serial": TEXT, "model": TEXT, "firmware": TEXT, "battery_pct": pa.int64()})
DOSE = pa.struct({"taken_at": TIME, "units": pa.float64(), "kind": TEXT, "confirmed": pa.bool_()})
COLUMNS = pa.schema(
    {"event_id": TEXT, "user_id": TEXT, "recorded_at": TIME, "device": DEVICE}
    | {"doses": pa.list_(DOSE), "tags": pa.list_(TEXT), "note": TEXT}
)

with open("create.lock", "w") as lock:
    fcntl.flock(lock, fcntl.LOCK_EX)
    TABLE = DeltaTable.create("landing/incoming/dose_log", COLUMNS, mode="ignore")

app = FastAPI()


def commit(bodies: list[bytes]) -> None:
    options = pyarrow.json.ParseOptions(explicit_schema=COLUMNS)
    rows = pyarrow.json.read_json(pa.BufferReader(b"\n".join(bodies)), parse_options=options)
    write_deltalake(TABLE, rows, mode="append")


class Commits:
    """Makes one commit at a time, of all that has come since the last one began."""

    def __init__(self) -> None:
        self.turn = asyncio.Lock()
        self.bodies: list[bytes] = []
        self.next: asyncio.Task[None] | None = None

    async def run(self) -> None:
        async with self.turn:
            bodies, self.bodies, self.next = self.bodies, [], None
            await run_in_threadpool(commit, bodies)

    async def join(self, body: bytes) -> None:
        self.bodies.append(body)
        self.next = self.next or asyncio.create_task(self.run())
        await asyncio.shield(self.next)


commits = Commits()


@app.post("/api/dose_log")
async def ingest(request: Request) -> dict[str, int]:
    if not hmac.compare_digest(
        hashlib.sha256(request.headers.get("x-api-key", "").encode()).digest(), KEY_HASH
    ):
        raise HTTPException(401)
    body = await request.body()
    lines = body.splitlines()
    try:
        for line in lines:
            DoseLog.model_validate_json(line)
    except ValidationError as error:
        raise HTTPException(422) from error
    await commits.join(body)
    return {"accepted": len(lines)}
