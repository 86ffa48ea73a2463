-- Take a job. Input: queue, token, lock_ms. Returns {now, the queue's limit, the reply of `take`}.
-- include: take

local queue = queue_key(input.queue)
return { now, limit_of(queue), take(queue, input.token, app.lanes[input.queue] == "sequential") }
