-- Taking the next job. Returns {the job's hash or 0, its id, ms of rate limit, when one is due},
-- and then 1 if the lane is shut.
--
-- A sequential lane is BullMQ's global concurrency of 1, which other BullMQ workers obey too. That
-- alone lets later jobs pass one that backs off, so the lane is shut until that job's time.

-- When the job that backs off may run, or nil if the lane is open.
local function shut_until(queue)
  local id, retry_ms = unpack(call("HMGET", queue .. "meta", "stalldog.retry", "stalldog.retryAt"))
  if not id or call("HEXISTS", queue .. "meta", "paused") == 1 then
    return nil
  end
  if call("LPOS", queue .. "wait", id, "RANK", -1) then
    if tonumber(retry_ms) > now then
      return tonumber(retry_ms)
    end
    -- BullMQ puts a flow's parent at the head, which is this job's place.
    call("LREM", queue .. "wait", -1, id)
    call("RPUSH", queue .. "wait", id)
  end
  call("HDEL", queue .. "meta", "stalldog.retry", "stalldog.retryAt")
end

local function take(queue, token, sequential)
  local meta, retry_ms = queue .. "meta", sequential and shut_until(queue)
  if sequential then
    -- Even while it is shut, BullMQ must move the delayed jobs that are due to their place in line.
    call("HSET", meta, "concurrency", retry_ms and 0 or 1, "stalldog.lane", "sequential")
  elseif call("HEXISTS", meta, "stalldog.lane") == 1 then
    call("HDEL", meta, "concurrency", "stalldog.lane", "stalldog.retry", "stalldog.retryAt")
  end
  local reply = bullmq.moveToActive(
    keys_of(queue, "wait", "active", "prioritized", "events", "stalled", "limiter", "delayed",
      "paused", "meta", "pc", "marker"),
    { queue, now, cmsgpack.pack({ token = token, lockDuration = input.lock_ms }) })
  if retry_ms then
    call("HSET", meta, "concurrency", 1)
    reply[4], reply[5] = retry_ms, 1
  elseif sequential and reply[1] ~= 0 then
    call("ZREM", queue .. "marker", "0") -- It would wake another replica for nothing.
  end
  return reply
end

