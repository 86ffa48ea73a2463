-- Input: queue, id. Returns {state, the job's hash}, or nothing.

local queue = queue_key(input.queue)
local state = state_of(queue, input.id)
return state and { state, call("HGETALL", queue .. input.id) }
