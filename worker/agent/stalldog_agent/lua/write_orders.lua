-- Replace the watchdog's orders, and stamp them with this server's time.
-- KEYS: orders.  ARGV: field, value, field, value, ...

call("DEL", KEYS[1])
call("HSET", KEYS[1], "written_ms", now_ms())
for position = 1, #ARGV, 2 do
  call("HSET", KEYS[1], ARGV[position], ARGV[position + 1])
end
return 1
