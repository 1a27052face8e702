-- Finds a portable filter's two lines, and verifies them. spec/filters.md has the format.

local bit = require "bit"
local cjson = require "cjson.safe"
local ffi = require "ffi"
local xxh64 = require "forestall.xxh64"

local VERSION = "forestall-1"
local KEY_TYPES = { text = true, int = true, uuid = true }
local HEADER_BYTES_MAX = 64 * 1024
local COUNT_MAX = 2 ^ 53 - 1
local QUOTE = ('"'):byte()
local SPACE = { [0x09] = true, [0x0A] = true, [0x0C] = true, [0x0D] = true, [0x20] = true }

-- An instance of our own, since the shared one's settings belong to the application.
local json = cjson.new()
json.decode_invalid_numbers(false)

local parameters_type = ffi.typeof("struct { uint64_t n; double p; uint64_t m, k, s; }")

--- The letters are the format's: planned keys, planned rate, bits, probes and seed.
---@class forestall.Header
---@field n integer
---@field p number
---@field m integer
---@field k integer
---@field s integer
---@field key_type "text"|"int"|"uuid"
---@field checksum string

local format = {}

local function damaged(why)
  return nil, "the filter is damaged: " .. why
end

-- A larger number may have been rounded.
local function is_count(value, least, most)
  return type(value) == "number" and value % 1 == 0 and value >= least and value <= (most or COUNT_MAX)
end

local function as_table(value)
  return type(value) == "table" and value or {}
end

---@return forestall.Header?, string?
local function parse_header(line)
  local fields = as_table(json.decode(line))
  if type(fields.version) ~= "string" then
    return damaged("its first line is not a filter's header")
  elseif fields.version ~= VERSION then
    local shown = fields.version:sub(1, 40):gsub("[^ -~]", "?")
    return nil, ('the filter\'s version is "%s"; this release reads only "%s"'):format(shown, VERSION)
  end
  local bloom, extras = as_table(fields.bloom), as_table(fields.forestall)
  local n, p, m, k, s = bloom.n, bloom.p, bloom.m, bloom.k, bloom.s
  if not (is_count(n, 0) and type(p) == "number" and is_count(m, 1) and is_count(k, 1, 255) and is_count(s, 0)) then
    return damaged("one of n, p, m, k and s is missing or out of range")
  elseif type(extras.xxh64) ~= "string" then
    return damaged("its header has lost its checksum")
  elseif not KEY_TYPES[extras.key] then
    return nil, "the filter's key type is none of text, int and uuid"
  end
  return { n = n, p = p, m = m, k = k, s = s, key_type = extras.key, checksum = extras.xxh64 }
end

local function checksum(header, text, length)
  local numbers = parameters_type(header.n, header.p, header.m, header.k, header.s)
  local parameters = ffi.string(numbers, 40) .. header.key_type
  return bit.tohex(xxh64(text, length, xxh64(parameters, #parameters, 0ULL)), 16)
end

local function skip_space(file, at, step)
  while SPACE[file:byte(at)] do
    at = at + step
  end
  return at
end

--- Returns the header, and a pointer to the bits, which is good for as long as `file` is kept.
---@param file string
---@return forestall.Header? header
---@return ffi.cdata*|string text_or_error
function format.open(file)
  -- Editors and Git add byte-order marks and change line ends. Neither changes the filter.
  local start = skip_space(file, file:sub(1, 3) == "\239\187\191" and 4 or 1, 1)
  local head = file:sub(start, start + HEADER_BYTES_MAX - 1)
  local line_end = head:find("\n", 1, true)
  if head == "" then
    return damaged("it is empty")
  elseif head:find("^[\254\255]") or head:find("^.?%z") then
    return damaged("it seems to be UTF-16; save it as UTF-8")
  elseif head:sub(1, 1) ~= "{" then
    return damaged("it does not start with a JSON header")
  elseif not line_end then
    return damaged("no second line follows its header")
  end
  local header, err = parse_header(head:sub(1, line_end))
  if not header then
    return nil, err --[[@as string]]
  end

  local opening, closing = skip_space(file, start + line_end, 1), skip_space(file, #file, -1)
  if opening >= closing or file:byte(opening) ~= QUOTE or file:byte(closing) ~= QUOTE then
    return damaged("its second line is cut short, or is not one quoted string")
  end
  local text, length = ffi.cast("const uint8_t *", file) + opening, closing - opening - 1
  if length * 6 < header.m then
    return damaged(("its second line has %d characters, too few for %.0f bits"):format(length, header.m))
  elseif checksum(header, text, length) ~= header.checksum then
    return damaged("its checksum does not match")
  end
  return header, text
end

return format
