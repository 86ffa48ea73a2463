-- Requeue the jobs of processes that are proven dead. Run it just after a beat.
-- KEYS: leases, claims, clock.
-- Returns {{boot id, replica id, {job keys}}, ...}.

local now, rescued = now_ms(), {}
local clock = call("HMGET", KEYS[3], "beat_ms", "steady_since_ms")

-- Judge as of the last beat, in case the outage began between that beat and this call.
local as_of = math.min(now, tonumber(clock[1]) or 0)
local steady_ms = as_of - (tonumber(clock[2]) or now)

for _, boot_id in ipairs(call("ZRANGEBYSCORE", KEYS[1], "-inf", as_of, "LIMIT", 0, 100)) do
  local stored = call("HGET", KEYS[2], boot_id)
  if not stored then
    call("ZREM", KEYS[1], boot_id)
  else
    local record = cjson.decode(stored)
    if record.seen_dead or steady_ms >= record.lease_ms then
      local jobs = requeue_all(boot_id, record, function() return true end)
      table.insert(rescued, { boot_id, record.replica, jobs })
    end
  end
end
return rescued
