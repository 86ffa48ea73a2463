-- The watchdog's probe. It writes, since a Redis that is full or read-only still answers PING.
-- KEYS: leases, claims, clock.  Returns the boot ids whose heartbeat is fresh.

local now = now_ms()
call("HSET", KEYS[3], "probe_ms", now)
return call("ZRANGEBYSCORE", KEYS[1], now, "+inf")
