-- Functions put before every script in this folder.
--
-- A "queue" is BullMQ's key prefix for it, such as "bull:store:". A job's lock holds a token that
-- starts with "stalldog:<boot id>:", which is how we know its owner at no extra write.

local call = redis.call
local MAX_INTERRUPTIONS = 3

local function now_ms()
  local time = call("TIME")
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

local function owned_by(token, boot_id)
  local prefix = "stalldog:" .. boot_id .. ":"
  return token and string.sub(token, 1, #prefix) == prefix
end

-- A lock can expire in an outage, or be evicted. The job is then still the claimant's if it is
-- active and nobody has started it since: BullMQ counts starts in "ats".
local function still_claimed(claim)
  local token = call("GET", claim.queue .. claim.id .. ":lock")
  if token then
    return token == claim.token
  end
  return tonumber(call("HGET", claim.queue .. claim.id, "ats")) == claim.starts
    and call("LPOS", claim.queue .. "active", claim.id) ~= false
end

local function renew_lock(claim, lock_ms)
  if not still_claimed(claim) then
    return false
  end
  call("SET", claim.queue .. claim.id .. ":lock", claim.token, "PX", lock_ms)
  call("SREM", claim.queue .. "stalled", claim.id)
  return true
end

-- The list in which a job is safe to wait. BullMQ 5 keeps a paused queue's jobs in "paused", and
-- resumes by renaming that over "wait". Version 6 leaves them in "wait", and resumes by merging the
-- two. So "wait" is used in a pause only if version 6 has left it there, and never beside "paused".
local function wait_list(queue)
  local wait, paused = queue .. "wait", queue .. "paused"
  if call("HEXISTS", queue .. "meta", "paused") == 0
    or call("EXISTS", wait) > call("EXISTS", paused) then
    return wait
  end
  while call("RPOPLPUSH", wait, paused) do
  end
  return paused
end

-- Move an active job to the head of its queue. Without its lock the old owner can neither complete
-- nor fail it. An interruption is counted in BullMQ's own "stc"; the last one sets "defa", which
-- makes whichever worker takes the job next fail it, with its parent and its events in order.
local function requeue(queue, id, interrupted, most_interruptions)
  if call("LREM", queue .. "active", 1, id) == 0 then
    return false
  end
  call("DEL", queue .. id .. ":lock")
  call("SREM", queue .. "stalled", id)
  if call("EXISTS", queue .. id) == 0 then
    return false
  end
  if interrupted then
    local count = call("HINCRBY", queue .. id, "stc", 1)
    if count >= most_interruptions then
      call("HSET", queue .. id, "defa", "interrupted " .. (count == 1 and "once" or count .. " times")
        .. ": each process that ran it died or had to be stopped")
    end
  end
  local meta = call("HMGET", queue .. "meta", "paused", "opts.maxLenEvents", "stalldog.lane")
  if meta[3] then
    -- A sequential lane takes this job next, even if BullMQ puts a flow's parent before it.
    call("HSET", queue .. "meta", "stalldog.retry", id, "stalldog.retryAt", 0)
  end
  call("RPUSH", wait_list(queue), id)
  if not meta[1] then
    call("ZADD", queue .. "marker", 0, "0")
  end
  local events, most = queue .. "events", meta[2] or 10000
  call("XADD", events, "MAXLEN", "~", most, "*", "event", "waiting", "jobId", id, "prev", "active")
  if interrupted then
    call("XADD", events, "MAXLEN", "~", most, "*", "event", "stalled", "jobId", id)
  end
  return true
end

-- Could this job have been running when its process ended? One that has come back for its last try
-- waits for its turn, and a process that states its limits has it recorded as begun before it runs.
local function may_have_begun(key, claim, most_interruptions)
  if claim then
    return not claim.waiting
  end
  local count = tonumber(call("HGET", key, "stc")) or 0
  return not most_interruptions or count == 0 or count < most_interruptions - 1
end

-- Requeue every job of a process that will run no more, and forget the process. `record` is its
-- entry in the claims hash, decoded. Returns the keys of the jobs moved.
local function requeue_all(boot_id, record, was_interrupted)
  local listed, moved = {}, {}
  for _, claim in ipairs(record.claims) do
    listed[claim.queue .. claim.id] = claim
  end
  for _, queue in ipairs(record.queues) do
    local most = (record.most_interruptions or {})[queue]
    -- Newest first, so that the oldest ends up at the very head.
    for _, id in ipairs(call("LRANGE", queue .. "active", 0, -1)) do
      local key = queue .. id
      local owned = owned_by(call("GET", key .. ":lock"), boot_id)
        or (listed[key] and still_claimed(listed[key]))
      local interrupted = owned and was_interrupted(key) and may_have_begun(key, listed[key], most)
      if owned and requeue(queue, id, interrupted, most or MAX_INTERRUPTIONS) then
        table.insert(moved, key)
      end
    end
  end
  call("ZREM", KEYS[1], boot_id)
  call("HDEL", KEYS[2], boot_id)
  return moved
end

