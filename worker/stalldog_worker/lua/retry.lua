-- Put failed jobs at the tail of their queue, with all their attempts.
-- Input: queue, ids, cancelled_too. Returns {how many were moved, {ids with a failed child}}.

local queue, moved, blocked = queue_key(input.queue), 0, {}
for _, id in ipairs(input.ids) do
  local state = state_of(queue, id)
  local failed = state == "failed" or state == "cancelled" and input.cancelled_too
  if failed and call("ZCARD", queue .. id .. ":unsuccessful") > 0 then
    table.insert(blocked, id)
  elseif failed then
    bullmq.reprocessJob(
      keys_of(queue, id, "events", "failed", "wait", "meta", "active", "marker", "prioritized", "pc"),
      { id, "LPUSH", "failedReason", "failed", "1", "0" })
    call("HDEL", queue .. id, "stc")
    if call("SCARD", queue .. id .. ":dependencies") > 0 then -- BullMQ would run it before them.
      remove_waiting(queue, id)
      call("ZADD", queue .. "waiting-children", now, id)
    end
    moved = moved + 1
  end
end
return { moved, blocked }
