-- Jobs in one state: the next to run first, or the last that finished.
-- Input: queue, state, skip, limit. Returns {{id, the job's hash}, ...}.

local queue, state, ids = queue_key(input.queue), input.state, {}
local wanted = input.skip + input.limit

local function from_list(name)
  local found = call("LRANGE", queue .. name, -wanted, -1)
  for position = #found, 1, -1 do
    table.insert(ids, found[position])
  end
end

local function from_set(command, name)
  for _, id in ipairs(call(command, queue .. name, 0, wanted - 1)) do
    table.insert(ids, id)
  end
end

if state == "waiting" then
  from_list("paused")
  from_list("wait")
  from_set("ZRANGE", "prioritized")
elseif state == "active" then
  from_list("active")
elseif state == "completed" then
  from_set("ZREVRANGE", state)
elseif state == "failed" or state == "cancelled" then
  local start = 0
  repeat
    local page = call("ZREVRANGE", queue .. "failed", start, start + 499)
    for _, id in ipairs(page) do
      if (call("HGET", queue .. id, "failedReason") == CANCELLED) == (state == "cancelled") then
        table.insert(ids, id)
      end
    end
    start = start + 500
  until #page == 0 or #ids >= wanted
else
  from_set("ZRANGE", state)
end

local jobs = {}
for position = input.skip + 1, math.min(#ids, wanted) do
  table.insert(jobs, { ids[position], call("HGETALL", queue .. ids[position]) })
end
return jobs
