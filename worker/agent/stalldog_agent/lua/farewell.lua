-- Leave word of the jobs that a process ends with, for the watchdog's account of a heal.
-- KEYS: the process's farewell.  ARGV: the jobs (JSON).

return call("SET", KEYS[1], ARGV[1], "EX", 600)
