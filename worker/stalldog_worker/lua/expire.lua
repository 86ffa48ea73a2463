-- Remove finished jobs that are too old or too many, oldest first.
-- Input: queue, keep ({age_ms, count} by state), most. Returns 1 if there may be more to remove.

local queue, more = queue_key(input.queue), 0
for state, keep in pairs(input.keep) do
  local old = keep.age_ms and call("ZCOUNT", queue .. state, 0, now - keep.age_ms) or 0
  local excess = math.max(old, keep.count and call("ZCARD", queue .. state) - keep.count or 0)
  if excess > 0 then
    local removed = bullmq.cleanJobsInSet(keys_of(queue, state, "events", "repeat"),
      { queue, 2 ^ 52, math.min(excess, input.most), state })
    if #removed > 0 and excess > input.most then
      more = 1
    end
  end
end
return more
