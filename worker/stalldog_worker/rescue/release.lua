-- Hand back, at no cost in attempts, the jobs that these tokens hold. The caller may not know a
-- token's job, since the reply to a fetch can be lost. Only then is the active list searched, once.
-- ARGV: queue, then for each job its token and its id or "", oldest first.

local queue, ids, tokens = ARGV[1], {}, {}
local all_known = true
for position = #ARGV - 1, 2, -2 do
  tokens[ARGV[position]] = true
  table.insert(ids, ARGV[position + 1])
  all_known = all_known and ARGV[position + 1] ~= ""
end
for _, id in ipairs(all_known and ids or call("LRANGE", queue .. "active", 0, -1)) do
  if tokens[call("GET", queue .. id .. ":lock")] then
    requeue(queue, id, false)
  end
end
return 1
