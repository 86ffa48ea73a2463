-- Runs several commands and scripts in one call. The agent puts `scripts` before this, which has
-- each script that may be named as a function of KEYS and ARGV.
-- ARGV, for each: the script's name or "", the number of its keys, the number of its words, the words.
-- Returns the reply of each. One that fails has an error in its place, and does not stop the others.

local replies, at = {}, 1
while at <= #ARGV do
  local name, first = ARGV[at], at + 3
  local first_argument, last = first + ARGV[at + 1], first + ARGV[at + 2] - 1
  local keys, arguments = { unpack(ARGV, first, first_argument - 1) }, { unpack(ARGV, first_argument, last) }
  local worked, reply
  if name == "" then
    worked, reply = pcall(call, unpack(arguments))
  else
    worked, reply = pcall(scripts[name], keys, arguments)
  end
  replies[#replies + 1] = not worked and { err = "ERR it failed in the batch" } or reply or false
  at = last + 1
end
return replies
