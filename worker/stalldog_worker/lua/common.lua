-- Functions put before every script in this folder, after those of the folder above.
--
-- `bullmq.NAME(keys, args)` is BullMQ's own script of that name, from the installed package. To call
-- it from here makes several steps atomic, and gives it Redis's clock instead of the caller's.
--
-- Each script takes one argument, the MessagePack map `input`. Every `input` has `app`: BullMQ's
-- `prefix`, the `lanes` of its queues by name, and our keys `routes`, `limits` and `schedules`.

local input, now = cmsgpack.unpack(ARGV[1]), now_ms()
local app = input.app
local CANCELLED = "cancelled on request"

local function queue_key(name)
  return app.prefix .. ":" .. name .. ":"
end

local function keys_of(queue, ...)
  local keys = { ... }
  for position, name in ipairs(keys) do
    keys[position] = queue .. name
  end
  return keys
end

-- Nil if there is no such job. It never searches the wait list, which may be long.
local function state_of(queue, id)
  if redis.pcall("HEXISTS", queue .. id, "timestamp") ~= 1 then
    return nil
  end
  for _, state in ipairs({ "completed", "failed", "delayed", "waiting-children" }) do
    if call("ZSCORE", queue .. state, id) then
      local cancelled = state == "failed" and call("HGET", queue .. id, "failedReason") == CANCELLED
      return cancelled and "cancelled" or state
    end
  end
  return call("LPOS", queue .. "active", id) and "active" or "waiting"
end

local function limit_of(queue)
  return tonumber(call("HGET", app.limits, queue)) or 0
end

-- What BullMQ's scripts get for `redis.call`. They are version 6's, which adds to "wait" in a pause.
local function bullmq_call(command, key, ...)
  if (command == "LPUSH" or command == "RPUSH") and string.sub(key, -5) == ":wait" then
    key = wait_list(string.sub(key, 1, -5))
  end
  return call(command, key, ...)
end

local function remove_waiting(queue, id)
  if call("ZREM", queue .. "prioritized", id) + call("LREM", queue .. "paused", 1, id) == 0 then
    call("LREM", queue .. "wait", 1, id)
  end
end

