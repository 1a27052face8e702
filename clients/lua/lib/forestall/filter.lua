-- Reads a Bloom filter in Forestall's portable format. The bits are probed through a pointer into
-- the file's own Base64 text: nothing is decoded or copied, and a probe makes no string.

local bit = require "bit"
local ffi = require "ffi"
local files = require "forestall.files"
local format = require "forestall.format"
local xxh64 = require "forestall.xxh64"

local band, rshift, floor, tonumber, type = bit.band, bit.rshift, math.floor, tonumber, type

local ALPHABET = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
local UUID = "^" .. ("xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx"):gsub(".", "%%%0") .. "$"

-- Each byte's Base64 value. Any other byte has every bit set, so that damage never says "absent".
local VALUES = ffi.new("uint8_t[256]", 63) --[[@as table<integer, integer>]]
for value = 0, 63 do
  VALUES[ALPHABET:byte(value + 1)] = value
end

-- A database may take `042` for the id 42, so only one spelling of a key can be absent.
---@type table<string, fun(key: string): string?>
local CANONICAL = {
  text = function(key) return key end,
  int = function(key) return (key == "0" or key:find("^%-?[1-9][0-9]*$")) and key or nil end,
  uuid = function(key) return key:find(UUID) and key:lower() or nil end,
}

---@class forestall.Filter
---@field key_type "text"|"int"|"uuid" What the keys spell.
---@field package file string Keeps what `text` points into from being collected.
---@field package text table<integer, integer>
---@field package bits forestall.u64
---@field package probes integer
---@field package seed forestall.u64
---@field package canonical fun(key: string): string?
local Filter = {}
Filter.__index = Filter

--- Opens a file's contents, and verifies their checksum.
---@param file string
---@return forestall.Filter? filter
---@return string? err Why it cannot be trusted. Treat every key as "maybe".
function Filter.from_bytes(file)
  if type(file) ~= "string" then
    error("a filter is opened from a string, not from a " .. type(file), 2)
  end
  local header, text = format.open(file)
  if not header then
    return nil, text --[[@as string]]
  end
  local filter = setmetatable({
    key_type = header.key_type,
    file = file,
    text = text,
    bits = 0ULL + header.m,
    probes = header.k,
    seed = 0ULL + header.s,
    canonical = CANONICAL[header.key_type],
  }, Filter)
  return filter
end

--- Reads the file at `path`, and opens it.
---@param path string
---@return forestall.Filter? filter
---@return string? err
function Filter.open(path)
  local file, read_err = files.read(path)
  if not file then
    return nil, read_err
  end
  local filter, err = Filter.from_bytes(file)
  return filter, err and path .. ": " .. err
end

local function exact_text(key)
  if type(key) == "string" then
    return key
  end
  -- `tostring` would round a long one. Adding zero turns -0 into 0.
  return type(key) == "number" and key % 1 == 0 and math.abs(key) < 2 ^ 53 and ("%.0f"):format(key + 0) or nil
end

-- The probe's hash and its stride. In variables, they would be allocated on the way into the loop.
local hashes = ffi.new("uint64_t[2]") --[[@as forestall.u64[] ]]

---@param filter forestall.Filter
local function is_probe_set(filter)
  local position = tonumber(hashes[0] % filter.bits)
  local index = floor(position / 6)
  return band(VALUES[filter.text[index]], rshift(32, position - index * 6)) ~= 0
end

--- Returns false only if the filter was built without `key`. It never raises an error: `042` as an
--- `int`, a number that may have been rounded, and a value of any other type all give true.
---@param key string|integer
---@return boolean
function Filter:may_contain(key)
  local spelled = exact_text(key)
  spelled = spelled and self.canonical(spelled)
  if not spelled then
    return true
  end
  hashes[0] = xxh64(spelled, #spelled, self.seed)
  -- The first probe settles half of the lookups of absent keys, and needs no second hash.
  if not is_probe_set(self) then
    return false
  end
  hashes[1] = xxh64(spelled, #spelled, self.seed + 1)
  for _ = 2, self.probes do
    hashes[0] = hashes[0] + hashes[1]
    if not is_probe_set(self) then
      return false
    end
  end
  return true
end

return Filter
