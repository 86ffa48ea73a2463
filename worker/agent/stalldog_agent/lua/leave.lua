-- The last act of a process whose handlers have all ended: hand back what it holds.
-- KEYS: leases, claims, clock.  ARGV: boot id, record (JSON), then the keys of the jobs for which
-- this counts as an interrupted attempt.
-- Returns the keys of the jobs handed back.

local interrupted = {}
for position = 3, #ARGV do
  interrupted[ARGV[position]] = true
end
return requeue_all(ARGV[1], cjson.decode(ARGV[2]), function(key) return interrupted[key] end)
