-- One heartbeat: renew the process's lease and the locks of its jobs.
-- KEYS: leases, claims, clock.  ARGV: boot id, record (JSON), lock duration in ms.
-- Returns {when this data set got its first beat, for how many ms beats have been steady,
--          {1-based positions of the claims that are lost}}.

local now, record = now_ms(), cjson.decode(ARGV[2])

-- The first write is one that a Redis out of memory refuses, so the beat fails as a whole.
call("HSET", KEYS[2], ARGV[1], ARGV[2])
call("ZADD", KEYS[1], now + record.lease_ms, ARGV[1])

-- If nobody has beaten for three beats, Redis may have been out of everyone's reach, and an expired
-- lease proves nothing until its owner has had the time to come back.
local clock = call("HMGET", KEYS[3], "born_ms", "beat_ms", "steady_since_ms")
local born, steady_since = tonumber(clock[1]) or now, tonumber(clock[3]) or now
if math.abs(now - (tonumber(clock[2]) or 0)) > 3 * record.beat_ms then
  steady_since = now
end
call("HSET", KEYS[3], "born_ms", born, "beat_ms", now, "steady_since_ms", steady_since)

local lost = {}
for position, claim in ipairs(record.claims) do
  if not renew_lock(claim, ARGV[3]) then
    table.insert(lost, position)
  end
end
return { born, now - steady_since, lost }
