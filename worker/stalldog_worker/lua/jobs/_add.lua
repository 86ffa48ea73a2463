-- Adding a job. `job` is a NewJob of jobs/new_job.py.

local function destination(job)
  local route = call("HGET", app.routes, queue_key(job.home) .. job.name)
  return app.lanes[route] and route or job.queue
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

