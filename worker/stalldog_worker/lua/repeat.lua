-- Add the job that follows one of a BullMQ job scheduler, or a legacy repeatable job. It does
-- nothing if the schedule has been removed, or has gone past this job.
-- Input: queue, id, next_ms, opts (of the next job).

local queue, id, opts = queue_key(input.queue), input.id, input.opts
local key, name, data = unpack(call("HMGET", queue .. id, "rjk", "name", "data"))
local due_ms = key and call("ZSCORE", queue .. "repeat", key)
local stem, own_ms = string.match(id, "^(.*):(%d+)$")
if not due_ms or tonumber(due_ms) ~= tonumber(own_ms) then
  return 0
end

if stem == "repeat:" .. key then
  -- A legacy repeatable job has no template, and version 6 would give the next one no data.
  if data and data ~= "{}" then
    call("HSETNX", queue .. "repeat:" .. key, "data", data)
  end
  bullmq.updateJobScheduler(
    keys_of(queue, "repeat", "delayed", "wait", "paused", "meta", "prioritized", "marker", "id",
      "events", "pc", id, "active"),
    { input.next_ms, key, data, cmsgpack.pack(opts), now, queue, id })
else -- The oldest kind, whose ids hold a digest of the key.
  opts.jobId = stem .. ":" .. string.format("%.0f", input.next_ms)
  call("ZADD", queue .. "repeat", input.next_ms, key)
  bullmq.addDelayedJob(keys_of(queue, "marker", "meta", "id", "delayed", "completed", "events"),
    { cmsgpack.pack({ queue, opts.jobId, name, now }), data, cmsgpack.pack(opts) })
  call("HSET", queue .. opts.jobId, "rjk", key)
end
return 1
