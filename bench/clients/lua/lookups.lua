-- Times lookups beside libbloom, called through the FFI. Lua has no Bloom library in common use.
--
--     luajit lookups.lua DRIVER
--
-- DRIVER is the TypeScript client's, which builds the filter.

local Filter = require "forestall.filter"
local ffi = require "ffi"

local KEYS, LOOKUPS, RATE, ROUNDS = 1000000, 100000, 0.001, 7

ffi.cdef [[
  int bloom_init(void *bloom, int entries, double error);
  int bloom_add(void *bloom, const void *buffer, int length);
  int bloom_check(void *bloom, const void *buffer, int length);
]]
local libbloom = ffi.load("libbloom.so.1")

local function keys_from(first, count, pattern)
  local keys = {}
  for index = 1, count do
    keys[index] = pattern:format(first + index)
  end
  return keys
end

local function ours(members)
  local list, output = os.tmpname(), os.tmpname()
  local file = assert(io.open(list, "wb"))
  file:write(table.concat(members, "\n"), "\n")
  file:close()
  os.execute(("'%s' build '%s' '%s' text %s 0"):format(arg[1], list, output, RATE))
  local filter, err = Filter.open(output)
  os.remove(list)
  os.remove(output)
  assert(filter, err)
  return function(keys)
    local passed = 0
    for index = 1, LOOKUPS do
      passed = passed + (filter:may_contain(keys[index]) and 1 or 0)
    end
    return passed
  end
end

local function theirs(members)
  -- Room for a `struct bloom`.
  local bloom = ffi.new("uint64_t[32]")
  assert(libbloom.bloom_init(bloom, KEYS, RATE) == 0)
  for _, key in ipairs(members) do
    libbloom.bloom_add(bloom, key, #key)
  end
  return function(keys)
    local passed = 0
    for index = 1, LOOKUPS do
      passed = passed + libbloom.bloom_check(bloom, keys[index], #keys[index])
    end
    return passed
  end
end

--- Returns nanoseconds a key, and how many keys passed.
local function time(count, keys)
  local start = os.clock()
  local passed = count(keys)
  return (os.clock() - start) * 1e9 / LOOKUPS, passed
end

local function summary(times)
  table.sort(times)
  return ("%.0f (%.0f-%.0f)"):format(times[(ROUNDS + 1) / 2], times[1], times[ROUNDS])
end

print("| Keys | Library | Absent key, ns | Present key, ns | Measured rate |\n|---|---|---|---|---|")
for _, shape in ipairs { { "Ids", "%d" }, { "Paths", "/catalogue/products/%d/index.html" } } do
  local members, others = keys_from(0, KEYS, shape[2]), keys_from(KEYS, LOOKUPS, shape[2])
  local contenders = {
    { name = "forestall", count = ours(members), absent = {}, present = {} },
    { name = "libbloom", count = theirs(members), absent = {}, present = {} },
  }
  collectgarbage()
  -- Round 0 warms up.
  for round = 0, ROUNDS do
    for _, each in ipairs(contenders) do
      each.absent[round], each.passed = time(each.count, others)
      each.present[round], each.found = time(each.count, members)
      assert(each.found == LOOKUPS, each.name .. " has lost a key")
    end
  end
  for _, each in ipairs(contenders) do
    local row = "| %s | %s | %s | %s | %.3f%% |"
    print(row:format(shape[1], each.name, summary(each.absent), summary(each.present), each.passed * 100 / LOOKUPS))
  end
end
