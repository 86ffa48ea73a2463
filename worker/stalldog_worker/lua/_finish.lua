-- Ending an active job. `ending` is an Ending of jobs/ending.py. Its callback is added in the same
-- step, so that no kill can fall between the two.
-- Returns what BullMQ does: an error code under zero, zero, or the reply to a fetch.

-- Made once for a batch, whose jobs are all of `input.queue`. Redis is slow to format a number.
local finish_keys, now_text = {}, tostring(now)

local function finish(ending, fetch)
  local queue, state = queue_key(input.queue), ending.state
  local keys = finish_keys[state] or keys_of(queue, "wait", "active", "prioritized", "events",
    "stalled", "limiter", "delayed", "paused", "meta", "pc", state, "", "metrics:" .. state, "marker")
  finish_keys[state], keys[12] = keys, queue .. ending.id
  local opts = cmsgpack.pack({ token = ending.token, keepJobs = ending.keep, attempts = 0,
    lockDuration = input.lock_ms, maxMetricsSize = "" })
  local field = state == "completed" and "returnvalue" or "failedReason"
  local parent = state == "failed" and call("HGET", queue .. ending.id, "parent")
  local reply = bullmq.moveToFinished(keys, { ending.id, now_text, field, ending.value, state,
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

