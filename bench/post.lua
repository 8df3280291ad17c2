-- For wrk: POSTs the file named after "--", and ends with one line of JSON.
-- A second file may list "table key" lines, which the requests then go through in turn.
-- An Idempotency-Key is given a new ending for each request.

local pause_ms = tonumber(os.getenv("PAUSE_MS") or 0)
if pause_ms > 0 then
  function delay() return math.random(0, 2 * pause_ms) end
end

function init(arguments)
  local file = assert(io.open(arguments[1], "rb"))
  wrk.method = "POST"
  wrk.body = file:read("*a")
  file:close()
  local key = wrk.headers["Idempotency-Key"]
  if key then
    wrk.headers["Idempotency-Key"] = key .. "-##########"
    local before, after = wrk.format():match("^(.-)##########(.*)$")
    local count = 0
    function request()
      count = count + 1
      return before .. string.format("%010d", count) .. after
    end
  end
  if not arguments[2] then return end

  local requests, sent = {}, 0
  for line in io.lines(arguments[2]) do
    local name, key = line:match("(%S+) (%S+)")
    wrk.headers["X-API-Key"] = key
    requests[#requests + 1] = wrk.format(nil, "/api/" .. name)
  end
  function request()
    sent = sent + 1
    return requests[sent % #requests + 1]
  end
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format('{"requests": %d, "seconds": %f, "p99_ms": %f, "failures": %d}',
    summary.requests, summary.duration / 1e6, latency:percentile(99) / 1e3,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
