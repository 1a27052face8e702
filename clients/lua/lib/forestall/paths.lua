-- What a path filter can say of a request's path, by the path rules of docs/folders.md.

local paths = {}

--- Whether the path is certainly spelled as a filter's keys are: without empty or dot segments, and
--- in Unicode's NFC. Lua has no tables for that, but text below U+0300 is always in NFC, and in
--- UTF-8 it has no byte from 0xCC up.
---@param path string
---@return boolean
function paths.is_normal(path)
  return path:sub(1, 1) == "/" and not path:find("[\204-\255]") and not (path .. "/"):find("/%.%.?/")
    and not path:find("//", 1, true)
end

--- Whether the filter may hold a file that the path stands for, or is redirected to.
---@param filter forestall.Filter
---@param path string
---@param suffixes string[]
---@return boolean
function paths.may_exist(filter, path, suffixes)
  local stem = path
  if path:sub(-1) == "/" then
    stem = path:sub(1, -2)
  elseif filter:may_contain(path) then
    return true
  end
  for at = 1, #suffixes do
    if filter:may_contain(stem .. suffixes[at]) then
      return true
    end
  end
  return false
end

return paths
