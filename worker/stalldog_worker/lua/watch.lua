-- What a consumer must hear of while its jobs run.
-- Input: queue, ids. Returns {the queue's limit, {the ids that are to be cancelled}}.

local queue, cancelled = queue_key(input.queue), {}
for _, id in ipairs(input.ids) do
  if call("HGET", queue .. id, "defa") == CANCELLED then
    table.insert(cancelled, id)
  end
end
return { limit_of(queue), cancelled }
