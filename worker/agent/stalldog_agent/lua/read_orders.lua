-- What the watchdog last published for one process.
-- KEYS: orders.  ARGV: the grant's field, then the fields for orders, most specific first.
-- Returns {age in ms, orders (JSON) or "", grant (JSON) or ""}.

local found = call("HMGET", KEYS[1], "written_ms", unpack(ARGV))
local orders = ""
for position = #found, 3, -1 do
  orders = found[position] or orders
end
return { now_ms() - (tonumber(found[1]) or 0), orders, found[2] or "" }
