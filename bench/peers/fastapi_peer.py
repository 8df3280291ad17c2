"""The same job on FastAPI and Pydantic, with the workload's schema as models."""

import asyncio
import hashlib
import hmac
import os
import uuid
from pathlib import Path
from typing import Annotated, Literal

from fastapi import FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Device(Closed):
    serial: Annotated[str, Field(min_length=4, max_length=32)]
    model: Literal["pen5", "pen6"]
    firmware: Annotated[str, Field(max_length=16)]
    battery_pct: Annotated[int, Field(ge=0, le=100)]


class Dose(Closed):
    taken_at: AwareDatetime
    units: Annotated[float, Field(gt=0, le=100)]
    kind: Literal["bolus", "basal", "prime"]
    confirmed: bool


class DoseLog(Closed):
    event_id: uuid.UUID
    user_id: Annotated[str, Field(pattern="^u-[0-9]{6}$")]
    recorded_at: AwareDatetime
    device: Device
    doses: Annotated[list[Dose], Field(max_length=500)]
    tags: list[str] = []
    note: Annotated[str, Field(max_length=500)] | None = None


KEY_HASH = hashlib.sha256(os.environ["KEY"].encode()).digest()
for name in ("staging", "incoming"):
    Path(name).mkdir(exist_ok=True)
INCOMING = os.open("incoming", os.O_RDONLY)

app = FastAPI()


def store(name: str, body: bytes) -> None:
    with open(f"staging/{name}", "xb") as file:
        file.write(body)
        file.flush()
        os.fsync(file.fileno())
    os.rename(f"staging/{name}", f"incoming/{name}.json")


class FolderSync:
    """Runs one sync at a time, for all who have asked since the last one began."""

    def __init__(self) -> None:
        self.turn = asyncio.Lock()
        self.next: asyncio.Task[None] | None = None

    async def run(self) -> None:
        async with self.turn:
            self.next = None
            await run_in_threadpool(os.fsync, INCOMING)

    async def join(self) -> None:
        self.next = self.next or asyncio.create_task(self.run())
        await asyncio.shield(self.next)


folder_sync = FolderSync()


@app.post("/api/dose_log")
async def ingest(request: Request) -> dict[str, str | int]:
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
    name = str(uuid.uuid4())
    await run_in_threadpool(store, name, body)
    await folder_sync.join()
    return {"id": name, "table": "dose_log", "accepted": len(lines), "rejected": 0}
