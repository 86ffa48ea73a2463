-- Cancel a job. Input: queue, ending. Returns 1, or 0 if it has finished or does not exist.
-- include: add finish

local queue, id = queue_key(input.queue), input.ending.id
local state = state_of(queue, id)

local pending = state == "waiting" or state == "delayed"
if state == "active" or pending and call("HEXISTS", queue .. id, "rjk") == 1 then
  -- Its owner looks for this. If the owner dies, whichever worker takes the job next obeys it.
  -- The job of a BullMQ scheduler is left to be taken too, since that is what makes the next one.
  call("HSET", queue .. id, "defa", CANCELLED)
  return 1
elseif state == "delayed" or state == "waiting-children" then
  call("ZREM", queue .. state, id)
elseif state ~= "waiting" then
  return 0
else
  remove_waiting(queue, id)
end
if call("HGET", queue .. "meta", "stalldog.retry") == id then
  call("HDEL", queue .. "meta", "stalldog.retry", "stalldog.retryAt")
end
-- BullMQ ends only an active job, and that is where it tells the job's parent and its listeners.
call("LPUSH", queue .. "active", id)
finish(input.ending)
if call("EXISTS", queue .. id) == 1 then
  call("HINCRBY", queue .. id, "atm", -1)
end
return 1
