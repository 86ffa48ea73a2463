-- The length and age of each queue's wait list, at a cost that does not grow with the length.
-- ARGV: queues.  Returns {{waiting, age of the oldest in ms or -1, paused as 1 or 0}, ...},
-- with the text of the error in place of a queue that cannot be read.

local now, lists = now_ms(), {}

-- "timestamp" is the job's creation, which would make a retried or delayed job look old at once.
local function ready_at(key)
  local job = call("HMGET", key, "timestamp", "processedOn", "opts")
  local readable, options = pcall(cjson.decode, job[3] or "{}")
  local delay = readable and type(options) == "table" and tonumber(options.delay) or 0
  return job[1] and math.max((tonumber(job[1]) or now) + delay, tonumber(job[2]) or 0)
end

local function measure(queue)
  local paused = call("HEXISTS", queue .. "meta", "paused")
  if call("EXISTS", queue .. "wait", queue .. "paused", queue .. "prioritized", queue .. "delayed") == 0 then
    return { 0, -1, paused }
  end

  -- A delayed job's score is its time in ms times 4096. Due ones stay there until someone fetches.
  local due = string.format("%.0f", (now + 1) * 4096 - 1)
  local waiting = call("LLEN", queue .. "wait") + call("LLEN", queue .. "paused")
    + call("ZCARD", queue .. "prioritized") + call("ZCOUNT", queue .. "delayed", 0, due)

  local oldest = math.huge
  for _, id in ipairs({
    call("LINDEX", queue .. "wait", -1),
    call("LINDEX", queue .. "paused", -1),
    call("ZRANGE", queue .. "prioritized", 0, 0)[1] or false,
  }) do
    oldest = math.min(oldest, id and ready_at(queue .. id) or math.huge)
  end
  local first_due = call("ZRANGEBYSCORE", queue .. "delayed", 0, due, "WITHSCORES", "LIMIT", 0, 1)
  if first_due[2] then
    oldest = math.min(oldest, math.floor(first_due[2] / 4096))
  end

  local age = oldest == math.huge and -1 or math.max(0, now - oldest)
  return { waiting, age, paused }
end

for position, queue in ipairs(ARGV) do
  local _, found = pcall(measure, queue)
  lists[position] = type(found) == "table" and found.err or found
end
return lists
