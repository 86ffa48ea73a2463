-- A heartbeat by the helper of a process in which a job holds the GIL. That job may have been taken
-- since the process's own last beat, so its lock is found by its token.
-- KEYS: leases, claims, clock.  ARGV: boot id, lock duration in ms.

local boot_id, stored = ARGV[1], call("HGET", KEYS[2], ARGV[1])
if not stored then
  return 0
end
local record, tokens, found = cjson.decode(stored), {}, false
call("ZADD", KEYS[1], now_ms() + record.lease_ms, boot_id)
for _, claim in ipairs(record.claims) do
  tokens[claim.token] = true
end

for _, queue in ipairs(record.queues) do
  for _, id in ipairs(call("LRANGE", queue .. "active", 0, -1)) do
    local token = call("GET", queue .. id .. ":lock")
    if owned_by(token, boot_id) and not tokens[token] then
      local begun = may_have_begun(queue .. id, nil, record.most_interruptions[queue])
      local starts = tonumber(call("HGET", queue .. id, "ats"))
      table.insert(record.claims, { queue = queue, id = id, token = token, starts = starts, waiting = not begun })
      found = true
    end
  end
end
if found then
  call("HSET", KEYS[2], boot_id, cjson.encode(record))
end
for _, claim in ipairs(record.claims) do
  renew_lock(claim, ARGV[2])
end
return 1
