-- Finds Dramatiq's delayed messages whose time has come, whoever holds them, a few at each call.
-- KEYS: the delay queue's messages.  ARGV: a cursor or "" for no search, the caller's time in ms,
-- and the ids found before.  Returns {next cursor, time in ms, {those ids that are gone},
-- {id, due time in ms, ...}}.

-- Workers go by their own clocks, so a message is late only by both.
local now = math.min(now_ms(), tonumber(ARGV[2]))
local gone, due = {}, {}

for position = 3, #ARGV do
  if call("HEXISTS", KEYS[1], ARGV[position]) == 0 then
    gone[#gone + 1] = ARGV[position]
  end
end

local page = ARGV[1] == "" and { "", {} } or call("HSCAN", KEYS[1], ARGV[1], "COUNT", 50)
for position = 1, #page[2], 2 do
  local readable, eta = pcall(function()
    return tonumber(cjson.decode(page[2][position + 1]).options.eta)
  end)
  if readable and eta and eta < now then
    due[#due + 1] = page[2][position]
    due[#due + 1] = math.max(0, eta)
  end
end
return { page[1], now, gone, due }
