-- XXH64, on LuaJIT's 64-bit integers. The rocks that exist bind only the 32-bit hash, or need a C
-- library that an nginx image may lack.

local bit = require "bit"
local ffi = require "ffi"

local bxor, rol, rshift, cast = bit.bxor, bit.rol, bit.rshift, ffi.cast

assert(ffi.abi("le"), "forestall needs a little-endian machine")

local P1 = 0x9E3779B185EBCA87ULL
local P2 = 0xC2B2AE3D27D4EB4FULL
local P3 = 0x165667B19E3779F9ULL
local P4 = 0x85EBCA77C2B2AE63ULL
local P5 = 0x27D4EB2F165667C5ULL

local u8_pointer = ffi.typeof("const uint8_t *")
local u32_pointer = ffi.typeof("const uint32_t *")
local u64_pointer = ffi.typeof("const uint64_t *")

--- A `uint64_t`, which the type checker cannot tell from a number.
---@alias forestall.u64 integer

local function round(sum, lane)
  return rol(sum + lane * P2, 31) * P1
end

local function merge(hash, sum)
  return bxor(hash, round(0, sum)) * P1 + P4
end

-- In memory, since a 64-bit variable that lives across a loop is allocated.
local sums = ffi.new("uint64_t[4]") --[[@as forestall.u64[] ]]

local function stripe(lanes, at)
  sums[0], sums[1] = round(sums[0], lanes[at]), round(sums[1], lanes[at + 1])
  sums[2], sums[3] = round(sums[2], lanes[at + 2]), round(sums[3], lanes[at + 3])
end

local function stripes(lanes, count, seed)
  sums[0], sums[1], sums[2], sums[3] = seed + P1 + P2, seed + P2, seed, seed - P1
  -- Most keys stay out of the loop, which would split the compiled trace.
  stripe(lanes, 0)
  if count > 1 then stripe(lanes, 4) end
  if count > 2 then stripe(lanes, 8) end
  for at = 12, count * 4 - 1, 4 do
    stripe(lanes, at)
  end
  local a, b, c, d = sums[0], sums[1], sums[2], sums[3]
  return merge(merge(merge(merge(rol(a, 1) + rol(b, 7) + rol(c, 12) + rol(d, 18), a), b), c), d)
end

local function mix8(hash, lane)
  return rol(bxor(hash, round(0, lane)), 27) * P1 + P4
end

local function mix1(hash, byte)
  return rol(bxor(hash, byte * P5), 11) * P1
end

---@param data string|ffi.cdata*
---@param length integer
---@param seed forestall.u64
---@return forestall.u64
return function(data, length, seed)
  local bytes, lanes = cast(u8_pointer, data), cast(u64_pointer, data)
  local left = length % 32
  local at = length - left
  local hash = (at > 0 and stripes(lanes, at / 32, seed) or seed + P5) + length

  -- Unrolled, since the compiler does badly on loops that run a varying few times.
  if left >= 8 then hash = mix8(hash, lanes[at / 8]) end
  if left >= 16 then hash = mix8(hash, lanes[at / 8 + 1]) end
  if left >= 24 then hash = mix8(hash, lanes[at / 8 + 2]) end
  left = left % 8
  if left >= 4 then hash = rol(bxor(hash, cast(u32_pointer, bytes + length - left)[0] * P1), 23) * P2 + P3 end
  left = left % 4
  if left >= 3 then hash = mix1(hash, bytes[length - 3]) end
  if left >= 2 then hash = mix1(hash, bytes[length - 2]) end
  if left >= 1 then hash = mix1(hash, bytes[length - 1]) end

  hash = bxor(hash, rshift(hash, 33)) * P2
  hash = bxor(hash, rshift(hash, 29)) * P3
  return bxor(hash, rshift(hash, 32))
end
