-- Hand back, at no cost in attempts, whichever job a token holds. The caller may not know the job:
-- the reply to a fetch can be lost.
-- ARGV: queue, token.  Returns how many jobs were moved.

local moved = 0
for _, id in ipairs(call("LRANGE", ARGV[1] .. "active", 0, -1)) do
  if call("GET", ARGV[1] .. id .. ":lock") == ARGV[2] and requeue(ARGV[1], id, false) then
    moved = moved + 1
  end
end
return moved
