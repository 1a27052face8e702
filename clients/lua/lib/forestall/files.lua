-- Reads files whole. They are not mapped: a worker would die of SIGBUS if one were cut short in place.

--- The longest string in LuaJIT.
local BYTES_MAX = 0x7FFFFF00

local files = {}

--- Returns up to `limit` bytes from the start of a file, and its size; or nil and why not.
---@param path string
---@param limit integer?
---@return string? content
---@return string? err
---@return integer? size
function files.read(path, limit)
  local handle, open_err = io.open(path, "rb")
  if not handle then
    return nil, open_err
  end
  -- A folder opens, and has a size, but fails here.
  local _, err = handle:read(0)
  local size, content = handle:seek("end") or 0, nil
  if not err and not limit and size >= BYTES_MAX then
    err = "it is larger than the 2 GiB that LuaJIT can hold"
  elseif not err then
    handle:seek("set")
    content, err = handle:read(math.min(size, limit or size))
  end
  handle:close()
  if err then
    return nil, path .. ": " .. err
  end
  return content or "", nil, size
end

return files
