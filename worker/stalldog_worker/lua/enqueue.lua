-- Add jobs: all of them, or none.
-- Input: jobs, after ({{queue, id}}, for a single job). Returns {the queue of each}, or why not.
-- include: add

-- The queue that has this job already. A change of route must not let the same id in twice.
local function found_in(job)
  for name in pairs(app.lanes) do
    local task, opts = unpack(call("HMGET", queue_key(name) .. job.id, "name", "opts"))
    if task == job.name and ((cjson.decode(opts).stalldog or {}).home or name) == job.home then
      return name
    end
  end
end

local function refusal(job)
  local queue = destination(job)
  if call("EXISTS", queue_key(queue) .. job.id) == 1 then
    return "id: in " .. queue .. ", a job of another task has the id " .. job.id
  end
  local lane = app.lanes[queue] or call("HGET", queue_key(queue) .. "meta", "stalldog.lane")
  if job.opts.priority and lane == "sequential" then
    return "priority: " .. queue .. " is a sequential lane, which runs jobs in the order enqueued"
  end
  for _, child in ipairs(input.after) do
    local key, name = queue_key(child[1]), "job " .. child[2] .. " of " .. child[1]
    local state = state_of(key, child[2])
    local parent = state and call("HGET", key .. child[2], "parentKey")
    if not state then
      return "after: " .. name .. " does not exist, or has expired"
    elseif state ~= "completed" and parent and call("EXISTS", parent) == 1
      and call("HEXISTS", parent, "finishedOn") == 0 then
      return "after: " .. parent .. " already waits for " .. name .. ", and BullMQ allows only one"
    end
  end
end

-- Make jobs that exist the children of a new one, as BullMQ's flows store them.
local function add_after(job)
  local states, count = {}, { pending = 0, failed = 0, completed = 0 }
  for position, child in ipairs(input.after) do
    local state = state_of(queue_key(child[1]), child[2])
    states[position] = state == "cancelled" and "failed" or count[state] and state or "pending"
    count[states[position]] = count[states[position]] + 1
  end
  local name = add(job, count.pending > 0 and count.failed == 0)
  local parent = queue_key(name) .. job.id
  local link = cjson.encode({ id = job.id, queueKey = app.prefix .. ":" .. name, fpof = true })
  for position, child in ipairs(input.after) do
    local key = queue_key(child[1]) .. child[2]
    if states[position] == "completed" then
      call("HSET", parent .. ":processed", key, call("HGET", key, "returnvalue") or "null")
    else
      local former = call("HGET", key, "parentKey")
      if former then
        call("SREM", former .. ":dependencies", key)
      end
      call("HSET", key, "parentKey", parent, "parent", link)
      if states[position] == "pending" then
        call("SADD", parent .. ":dependencies", key)
      else
        call("ZADD", parent .. ":unsuccessful", now, key)
        call("HSET", parent, "defa", "child " .. key .. " failed")
      end
    end
  end
  fail_without_delay(queue_key(name), job.id)
  return name
end

for _, job in ipairs(input.jobs) do
  local why_not = refusal(job)
  if why_not and not found_in(job) then
    return why_not
  end
end
local queues = {}
for position, job in ipairs(input.jobs) do
  queues[position] = found_in(job) or #input.after > 0 and add_after(job) or add(job)
end
return queues
