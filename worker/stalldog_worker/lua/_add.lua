-- Adding a job. `job` is a NewJob of jobs/new_job.py.

local function destination(job)
  local route = call("HGET", app.routes, queue_key(job.home) .. job.name)
  return app.lanes[route] and route or job.queue
end

-- BullMQ keeps the order of only 4,096 delayed jobs in one millisecond.
local function is_full(queue, due_ms)
  local last = (due_ms + 1) * 4096 - 1
  return call("ZCOUNT", queue .. "delayed", last, last) > 0
end

-- BullMQ would have a job whose child has failed sit out its delay first. It keeps it for a retry.
local function fail_without_delay(queue, id)
  local doom, delay_ms = unpack(call("HMGET", queue .. id, "defa", "delay"))
  if doom and call("ZSCORE", queue .. "delayed", id) then
    bullmq.promote(keys_of(queue, "delayed", "wait", "paused", "meta", "prioritized", "active",
      "pc", "events", "marker"), { queue, id })
    call("HSET", queue .. id, "delay", delay_ms)
  end
end

-- Returns the name of the queue. A job that is `blocked` waits for children that the caller adds.
local function add(job, blocked)
  local name, opts = destination(job), job.opts
  local queue = queue_key(name)
  if name ~= job.home then
    opts.stalldog = opts.stalldog or {}
    opts.stalldog.home = job.home
  end
  opts.jobId = job.id
  opts.delay = job.at_ms and math.max(0, job.at_ms - now) or opts.delay or 0
  while opts.delay > 0 and is_full(queue, now + opts.delay) do
    opts.delay = opts.delay + 1
  end
  local args = { cmsgpack.pack({ queue, job.id, job.name, now }), job.data, cmsgpack.pack(opts) }
  if blocked then
    bullmq.addParentJob(
      keys_of(queue, "meta", "id", "delayed", "waiting-children", "completed", "events"), args)
  elseif opts.delay > 0 then
    bullmq.addDelayedJob(
      keys_of(queue, "marker", "meta", "id", "delayed", "completed", "events"), args)
  elseif opts.priority then
    bullmq.addPrioritizedJob(keys_of(queue, "marker", "meta", "id", "prioritized", "delayed",
      "completed", "active", "events", "pc"), args)
  else
    bullmq.addStandardJob(keys_of(queue, "wait", "paused", "meta", "id", "completed", "delayed",
      "active", "events", "marker"), args)
  end
  return name
end

