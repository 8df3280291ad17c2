"""CSV in and JSON Lines out, on FastAPI, the csv module and Pydantic."""

import csv
import hashlib
import hmac
import io
import uuid
from typing import Annotated, Literal

from fastapi import FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi_peer import KEY_HASH, folder_sync, store
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError


class Dose(BaseModel):
    model_config = ConfigDict(extra="forbid")

    event_id: uuid.UUID
    user_id: Annotated[str, Field(pattern="^u-[0-9]{6}$")]
    serial: Annotated[str, Field(min_length=4, max_length=32)]
    battery_pct: Annotated[int, Field(ge=0, le=100)]
    taken_at: AwareDatetime
    units: Annotated[float, Field(gt=0, le=100)]
    kind: Literal["bolus", "basal", "prime"]
    confirmed: bool
    note: Annotated[str, Field(max_length=500)] | None = None


app = FastAPI()


@app.post("/api/dose_log")
async def ingest(request: Request) -> dict[str, str | int]:
    if not hmac.compare_digest(
        hashlib.sha256(request.headers.get("x-api-key", "").encode()).digest(), KEY_HASH
    ):
        raise HTTPException(401)
    rows = csv.reader(io.StringIO((await request.body()).decode("utf-8-sig"), newline=""))
    header = next(rows)
    # Pydantic's own entry points, which are faster than the model's methods.
    validate, dump = Dose.__pydantic_validator__.validate_python, Dose.__pydantic_serializer__.to_json
    try:
        lines = [
            dump(validate({k: v for k, v in zip(header, row, strict=True) if v}), exclude_unset=True)
            for row in rows
        ]
    except ValidationError as error:
        raise HTTPException(422) from error
    name = str(uuid.uuid4())
    await run_in_threadpool(store, name, b"\n".join(lines) + b"\n")
    await folder_sync.join()
    return {"id": name, "table": "dose_log", "accepted": len(lines), "rejected": 0}
