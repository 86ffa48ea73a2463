-- Put back a lock that expired or was evicted, if the job is still the claimant's.
-- ARGV: claim (JSON), lock duration in ms.  Returns 1 if it is, else 0.

return renew_lock(cjson.decode(ARGV[1]), ARGV[2]) and 1 or 0
