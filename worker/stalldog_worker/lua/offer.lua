-- Offer slots of a schedule. Every replica does, and the first offer of each slot makes its job.
-- Input: schedule (its field), slots ({{time in ms, job}}, oldest first).
-- Returns {now, the time up to which the schedule is served}.
-- include: add

call("HSETNX", app.schedules, input.schedule, now)
local served_ms = tonumber(call("HGET", app.schedules, input.schedule))
for _, slot in ipairs(input.slots) do
  if served_ms < slot[1] and slot[1] <= now then
    served_ms = slot[1]
    call("HSET", app.schedules, input.schedule, served_ms)
    add(slot[2])
  end
end
return { now, served_ms }
