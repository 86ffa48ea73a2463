-- BullMQ's own rescue, of active jobs whose lock has expired.
-- Input: queue, most_stalls, every_ms. Returns the ids of the jobs moved.

local queue = queue_key(input.queue)
return bullmq.moveStalledJobsToWait(
  keys_of(queue, "stalled", "wait", "active", "stalled-check", "meta", "paused", "marker", "events",
    "repeat"),
  { input.most_stalls, queue, now, input.every_ms })
