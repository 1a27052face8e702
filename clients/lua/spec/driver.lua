-- The conformance run's driver. clients/conformance/README.md describes its commands.

local Filter = require "forestall.filter"
local files = require "forestall.files"

local function or_fail(value, err)
  if not value then
    io.stderr:write(err, "\n")
    os.exit(1)
  end
  return value
end

if arg[1] == "commands" then
  return print("query")
end
or_fail(arg[1] == "query" and arg[3], "usage: driver query FILTER KEYS")
local filter = or_fail(Filter.open(arg[2]))
for key in or_fail(files.read(arg[3])):gmatch("([^\n]*)\n") do
  io.write(filter:may_contain(key) and "1" or "0")
end
io.write("\n")
