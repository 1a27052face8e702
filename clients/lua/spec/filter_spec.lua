local Filter = require "forestall.filter"
local bit = require "bit"
local cjson = require "cjson"
local ffi = require "ffi"
local support = require "spec.support"
local xxh64 = require "forestall.xxh64"

local portable = support.read_json("spec/vectors/portable.json")

--- A filter with these parameters and bits, under a sound checksum.
local function make_file(key_type, m, k, s, text)
  local parameters = ffi.string(ffi.new("struct { uint64_t n; double p; uint64_t m, k, s; }", 0, 0.5, m, k, s), 40) .. key_type
  local checksum = bit.tohex(xxh64(text, #text, xxh64(parameters, #parameters, 0ULL)), 16)
  local form = '{"version":"forestall-1","bloom":{"n":0,"p":0.5,"m":%.0f,"k":%d,"s":%.0f},'
    .. '"forestall":{"key":"%s","xxh64":"%s"}}\n"'
  return form:format(m, k, s, key_type, checksum) .. text .. '"\n'
end

local function empty_filter(key_type)
  return assert(Filter.from_bytes(make_file(key_type, 6, 1, 0, "A")))
end

describe("the vectors'", function()
  it("hashes", function()
    for _, case in ipairs(portable.hashes) do
      assert.equal(case.h1, bit.tohex(xxh64(case.key, #case.key, 0ULL + case.s), 16))
      assert.equal(case.h2, bit.tohex(xxh64(case.key, #case.key, 1ULL + case.s), 16))
    end
  end)

  it("bit positions, past 2^32 too", function()
    for _, case in ipairs(portable.hashes) do
      -- Stands in for gigabytes of text, in which only the wanted bit of each probed character is set.
      local filter, probed = assert(Filter.from_bytes(make_file("text", 6, case.k, case.s, "A"))), 0
      filter.bits = 0ULL + case.m
      filter.text = setmetatable({}, {
        __index = function(_, index)
          probed = probed + 1
          assert.equal(math.floor(case.bits[probed] / 6), index)
          return ("gQIECB"):byte(case.bits[probed] % 6 + 1)
        end,
      })
      assert.is_true(filter:may_contain(case.key))
      assert.equal(#case.bits, probed)
    end
  end)

  it("spellings", function()
    local function check(key_type, key, wanted)
      assert.equal(wanted ~= cjson.null and wanted or nil, empty_filter(key_type).canonical(key))
      assert.equal(wanted == cjson.null, empty_filter(key_type):may_contain(key))
    end
    for _, case in ipairs(portable.spellings) do
      check(case.type, case.key, case.canonical)
    end
    for _, case in ipairs(support.read_json("spec/vectors/ids.json").spellings) do
      check(case.type, case.id, case.looked_up)
    end
  end)

  for _, list in ipairs { "built", "readable" } do
    it(list .. " files", function()
      for _, case in ipairs(portable[list]) do
        local filter, err = Filter.from_bytes(case.file)
        assert.is_nil(err, case.name)
        for _, key in ipairs(case.members) do
          assert.is_true(filter:may_contain(key), case.name)
        end
        for _, key in ipairs(case.absent) do
          assert.is_false(filter:may_contain(key), case.name)
        end
      end
    end)
  end

  it("refused files", function()
    for _, case in ipairs(portable.refused) do
      local filter, err = Filter.from_bytes(case.file)
      assert.is_nil(filter, case.name)
      assert.matches("^the filter", err)
    end
  end)
end)

describe("a filter", function()
  it("takes a whole number for its digits, and says maybe to any other value", function()
    local filter, seen = empty_filter("int"), {}
    filter.canonical = function(key) table.insert(seen, key) return key end
    for _, key in ipairs { 42, -0.0, 2 ^ 53 - 1 } do
      assert.is_false(filter:may_contain(key))
    end
    assert.same({ "42", "0", "9007199254740991" }, seen)
    for _, key in ipairs { 2 ^ 53, 1.5, 0 / 0, math.huge, {}, false, cjson.null } do
      assert.is_true(filter:may_contain(key))
    end
    assert.is_true(filter:may_contain(nil))
  end)

  it("says maybe where a character is not Base64", function()
    assert.is_true(assert(Filter.from_bytes(make_file("text", 6, 3, 0, "!"))):may_contain("a"))
  end)

  it("is refused with any byte changed or missing", function()
    local file = portable.readable[1].file
    for at = 1, #file - 1 do
      assert.is_nil((Filter.from_bytes(file:sub(1, at - 1))))
      assert.is_nil((Filter.from_bytes(file:sub(1, at - 1) .. string.char(bit.bxor(file:byte(at), 1)) .. file:sub(at + 1))))
    end
  end)

  it("keeps its bytes from the collector", function()
    local filter = assert(Filter.from_bytes(make_file("text", 6e6, 1, 0, ("A"):rep(1e6))))
    collectgarbage()
    assert.equal(1e6, #("/"):rep(1e6))
    assert.is_false(filter:may_contain("a"))
  end)

  it("that cannot be opened is named, with the cause", function()
    assert.matches("^spec/none: No such file", select(2, Filter.open("spec/none")))
    assert.matches("^spec: Is a directory", select(2, Filter.open("spec")))
    assert.matches("^README.md: .* JSON header", select(2, Filter.open("README.md")))
    assert.matches("UTF%-16", select(2, Filter.from_bytes("\255\254{\0")))
  end)
end)
