-- The paths that the rules of a `_redirects` file might apply to. A filter must never pre-empt a
-- rule, so a pattern is taken to match all that starts as it does, and a line that is not understood
-- to match everything.

local paths = require "forestall.paths"

---@class forestall.Redirects
---@field package exact table<string, true> Without trailing slashes.
---@field package prefixes table<string, true>
---@field package lengths integer[] Those that the prefixes have.
local Redirects = {}
Redirects.__index = Redirects

local function decode(text)
  return (text:gsub("%%(%x%x)", function(digits) return string.char(tonumber(digits, 16)) end))
end

--- Returns what a rule's paths start with, and whether that is all of them.
---@param source string
---@return string, boolean
local function literal_start(source)
  local pattern = source:match("^%a+://[^/]*(.*)") or source
  local literal = pattern:match("^[^*:?#]*")
  local decoded = decode(literal)
  -- A combining mark may join the letter before it, so the cut is at the start of its segment.
  local safe = decoded:find("[\128-\255]") and decoded:match("^[^\128-\255]*/") or decoded
  safe = safe:gsub("/+", "/")
  if not paths.is_normal(safe) then
    return "", false
  end
  return safe:gsub("/$", ""), literal == pattern and not decoded:find("[\128-\255]")
end

--- Returns nil and the reason if the text is not UTF-8.
---@param text string
---@return forestall.Redirects? redirects
---@return string? err
function Redirects.parse(text)
  if text:find("%z") then
    return nil, "it seems to be UTF-16; save it as UTF-8"
  end
  local self, has_length = setmetatable({ exact = {}, prefixes = {}, lengths = {} }, Redirects), {}
  for line in text:gsub("^\239\187\191", ""):gmatch("[^\r\n]+") do
    local source = line:match("%S+")
    if source and source:sub(1, 1) ~= "#" then
      local start, is_exact = literal_start(source)
      self[is_exact and "exact" or "prefixes"][start] = true
      if not is_exact and not has_length[#start] then
        has_length[#start] = true
        table.insert(self.lengths, #start)
      end
    end
  end
  return self
end

---@param path string
---@return boolean
function Redirects:may_match(path)
  for _, length in ipairs(self.lengths) do
    if self.prefixes[path:sub(1, length)] then
      return true
    end
  end
  return self.exact[path:sub(-1) == "/" and path:sub(1, -2) or path] == true
end

return Redirects
