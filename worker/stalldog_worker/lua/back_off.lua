-- Let an active job run again after a delay. With the `fields` of a failure, it counts an attempt.
-- Input: queue, id, token, delay_ms, lifo, fields. Returns zero, or BullMQ's error code.

local queue, id = queue_key(input.queue), input.id
local fields = input.fields and cmsgpack.pack(input.fields) or ""
local delay_ms = call("HGET", queue .. id, "defa") == CANCELLED and 0 or input.delay_ms

if app.lanes[input.queue] == "sequential" then
  if call("GET", queue .. id .. ":lock") ~= input.token or not requeue(queue, id, false) then
    return -2
  end
  if input.fields then
    call("HSET", queue .. id, unpack(input.fields))
    call("HINCRBY", queue .. id, "atm", 1)
  end
  call("HSET", queue .. "meta", "stalldog.retry", id, "stalldog.retryAt", now + delay_ms)
  return 0
elseif delay_ms > 0 or not input.fields then
  return bullmq.moveToDelayed(
    keys_of(queue, "marker", "active", "prioritized", "delayed", id, "events", "meta", "stalled",
      "wait", "limiter", "pc"),
    { queue, now, id, input.token, delay_ms, input.fields and "0" or "1", fields, "0" })
end
return bullmq.retryJob(
  keys_of(queue, "active", "wait", "paused", id, "meta", "events", "delayed", "prioritized", "pc",
    "marker", "stalled"),
  { queue, now, input.lifo and "RPUSH" or "LPUSH", id, input.token, fields })
