-- End jobs, and for each ending with `fetch` take the next under the same token.
-- Input: queue, endings, lock_ms. Returns {now, the queue's limit, {the reply of each `finish`}}.
-- include: add finish take

local queue, sequential, replies = queue_key(input.queue), app.lanes[input.queue] == "sequential", {}
for position, ending in ipairs(input.endings) do
  local reply = finish(ending, ending.fetch and not sequential)
  if sequential and reply == 0 then
    if ending.fetch then
      reply = take(queue, ending.token, true)
    else
      call("ZADD", queue .. "marker", 0, "0")
    end
  end
  replies[position] = reply
end
return { now, limit_of(queue), replies }
