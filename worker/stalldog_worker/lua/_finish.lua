-- Ending an active job. `ending` is an Ending of jobs/ending.py. Its callback is added in the same
-- step, so that no kill can fall between the two.
-- Returns what BullMQ does: an error code under zero, zero, or the reply to a fetch.

local function finish(queue, ending, fetch)
  local keys = keys_of(queue, "wait", "active", "prioritized", "events", "stalled", "limiter",
    "delayed", "paused", "meta", "pc", ending.state, ending.id, "metrics:" .. ending.state, "marker")
  local opts = cmsgpack.pack({ token = ending.token, keepJobs = ending.keep, attempts = 0,
    lockDuration = input.lock_ms, maxMetricsSize = "" })
  local field = ending.state == "completed" and "returnvalue" or "failedReason"
  local parent = ending.state == "failed" and call("HGET", queue .. ending.id, "parent")
  local reply = bullmq.moveToFinished(keys, { ending.id, now, field, ending.value, ending.state,
    fetch and "1" or "", queue, opts, ending.fields and cmsgpack.pack(ending.fields) })
  if ending.callback and (reply == 0 or type(reply) == "table") then
    add(ending.callback)
  end
  if parent then
    parent = cjson.decode(parent)
    fail_without_delay(parent.queueKey .. ":", parent.id)
  end
  return reply
end

