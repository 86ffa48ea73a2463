-- The watchdog saw these processes die, so their leases need not run their course. Each keeps two
-- beats' time: if the watchdog named the wrong process, its next beat undoes all this.
-- KEYS: leases, claims, clock.  ARGV: boot ids.

for _, boot_id in ipairs(ARGV) do
  local stored, until_ms = call("HGET", KEYS[2], boot_id), call("ZSCORE", KEYS[1], boot_id)
  local record = stored and until_ms and cjson.decode(stored)
  if record and not record.seen_dead then
    record.seen_dead = true
    call("HSET", KEYS[2], boot_id, cjson.encode(record))
    call("ZADD", KEYS[1], until_ms - record.lease_ms + 2 * record.beat_ms, boot_id)
  end
end
return 1
