-- Refuses, inside nginx, the paths that a site does not have. It may only save work: without a sound
-- filter, and for any path that might be read in another way, it lets the request pass.

local Filter = require "forestall.filter"
local Redirects = require "forestall.redirects"
local files = require "forestall.files"
local paths = require "forestall.paths"

--- Enough to hold a filter's header, whose checksum tells one filter from another.
local HEAD_BYTES = 1024
local OPTIONS = { filter = "string", pass = "table", redirects = "string", suffixes = "table", interval = "number" }

---@class forestall.GateOptions
---@field filter string The filter's file.
---@field pass string[]? Prefixes of paths that are never refused.
---@field redirects string? The site's `_redirects` file. No path that a rule might match is refused.
---@field suffixes string[]? More endings that make a path into a file's name, such as `/index.php`.
---@field interval number? The seconds between looks at the files. The default is 1.

---@class forestall.GateStatus
---@field trouble string? Why nothing is being refused.
---@field refused integer The paths that were refused.
---@field loads integer The filters that were loaded.

---@class forestall.Gate
---@field package options forestall.GateOptions
---@field package pass string[]
---@field package suffixes string[]
---@field package filter forestall.Filter?
---@field package filter_mark string?
---@field package redirects forestall.Redirects?
---@field package redirects_text string?
---@field package looked number
---@field package trouble string?
---@field package refused integer
---@field package loads integer
local Gate = {}
Gate.__index = Gate

local function now()
  return ngx and ngx.now() or os.time()
end

---@return string? err
local function check_options(options)
  if type(options) ~= "table" or not options.filter then
    return 'a gate needs a filter\'s file, as in Gate.new { filter = "/srv/site.filter" }'
  end
  for name, value in pairs(options) do
    if type(value) ~= OPTIONS[name] then
      return OPTIONS[name] and ("the option %s must be a %s"):format(name, OPTIONS[name])
        or ("%s is not an option; those are filter, pass, redirects, suffixes and interval"):format(name)
    end
  end
  for name, start in pairs { pass = "^/", suffixes = "^[/.]" } do
    for index, item in pairs(options[name] or {}) do
      if type(index) ~= "number" or type(item) ~= "string" or not item:find(start) then
        return 'pass is a list such as { "/api/" }, and suffixes one such as { ".php", "/index.php" }'
      end
    end
  end
  local interval = options.interval or 0
  return (interval < 0 or interval ~= interval) and "the interval must be 0 or more seconds" or nil
end

local function joined(first, rest)
  for _, item in pairs(rest or {}) do
    table.insert(first, item)
  end
  return first
end

--- Raises an error for a bad option. A file that is missing or damaged is only logged.
---@param options forestall.GateOptions
---@return forestall.Gate
function Gate.new(options)
  local err = check_options(options)
  if err then
    error("forestall: " .. err, 2)
  end
  local self = setmetatable({
    options = options,
    -- ACME clients put their challenges there, after the site was built.
    pass = joined({ "/.well-known/" }, options.pass),
    suffixes = joined({ ".html", "/index.html" }, options.suffixes),
    refused = 0,
    loads = 0,
  }, Gate)
  self:refresh()
  return self
end

---@param self forestall.Gate
---@return string? err
local function load_filter(self)
  local path = self.options.filter
  local head, err, size = files.read(path, HEAD_BYTES)
  local mark = head and size .. head
  if self.filter and mark == self.filter_mark then
    return nil
  end
  -- The old filter goes even if the new one is unsound: the site has probably changed with it.
  self.filter, self.filter_mark = nil, mark
  if head then
    self.filter, err = Filter.open(path)
  end
  if self.filter and self.filter.key_type ~= "text" then
    self.filter, err = nil, path .. ": it is a filter of ids, not of paths"
  end
  self.loads = self.loads + (self.filter and 1 or 0)
  return err
end

---@param self forestall.Gate
---@return string? err
local function load_redirects(self)
  local path = self.options.redirects
  if not path then
    return nil
  end
  local text, err = files.read(path)
  if text and not (self.redirects and text == self.redirects_text) then
    self.redirects, err = Redirects.parse(text)
    self.redirects_text, err = text, err and path .. ": " .. err
  end
  return err
end

--- Reloads the files now, if they have changed. The gate does this by itself, once in each interval.
---@return boolean ok
---@return string? err Why nothing will be refused.
function Gate:refresh()
  -- A filter that is too large for LuaJIT's memory raises an error.
  local _, trouble = pcall(function() return load_filter(self) or load_redirects(self) end)
  if ngx and trouble ~= self.trouble then
    ngx.log(trouble and ngx.ERR or ngx.NOTICE, "forestall: ", trouble and trouble .. "; no path is refused" or "the gate is on")
  end
  self.trouble, self.looked = trouble, now()
  return trouble == nil, trouble
end

---@param self forestall.Gate
---@param path string
local function is_exempt(self, path)
  for _, prefix in ipairs(self.pass) do
    -- nginx redirects `/api` to a location `/api/`.
    if path:sub(1, #prefix) == prefix or path .. "/" == prefix then
      return true
    end
  end
  return self.redirects ~= nil and self.redirects:may_match(path) or not paths.is_normal(path)
end

--- Returns false only if the site has nothing at `path`.
---@param path string Decoded, and without its query, as nginx's `$uri` is.
---@return boolean
function Gate:allows(path)
  -- The clock may have been set back.
  if math.abs(now() - self.looked) >= (self.options.interval or 1) then
    self:refresh()
  end
  if self.trouble or paths.may_exist(self.filter --[[@as forestall.Filter]], path, self.suffixes) or is_exempt(self, path) then
    return true
  end
  self.refused = self.refused + 1
  return false
end

--- Call this in `access_by_lua_block`. It ends the request with a 404 if the site lacks its path.
function Gate:access()
  local method = ngx.req.get_method()
  -- After `rewrite`, `try_files` or `error_page`, the path is the configuration's, not the client's.
  if method ~= "GET" and method ~= "HEAD" or ngx.req.is_internal() then
    return
  end
  -- nginx takes `%2F` for a slash. An origin behind it may not.
  if ngx.var.request_uri:find("^[^?]-%%2[Ff]") or self:allows(ngx.var.uri) then
    return
  end
  ngx.header["Cache-Status"] = "forestall-client; detail=path-filter"
  ngx.header["Cache-Control"] = "no-store"
  return ngx.exit(ngx.HTTP_NOT_FOUND)
end

--- How the gate stands in this worker process.
---@return forestall.GateStatus
function Gate:status()
  return { trouble = self.trouble, refused = self.refused, loads = self.loads }
end

return Gate
