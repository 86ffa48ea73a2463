-- The size of the message that a list gives next, and a mark that tells it from the others.
-- Kombu puts a message's own ids after its body.
local message = redis.call("LINDEX", KEYS[1], -1)
if not message then return {0, ""} end
local ends = #message > 65536 and message:sub(1, 8192) .. message:sub(-32768) or message
return {#message, redis.sha1hex(ends)}
