local cjson = require "cjson"
local files = require "forestall.files"

local support = {}

--- Only a broken test waits this many seconds.
local PATIENCE = 120

local function quote(word)
  return "'" .. word:gsub("'", [['\'']]) .. "'"
end

local function command_line(words)
  local quoted = {}
  for index, word in ipairs(words) do
    quoted[index] = quote(word)
  end
  return "PATH=$PATH:/usr/sbin " .. table.concat(quoted, " ")
end

local function shell(line)
  local pipe = assert(io.popen(line))
  local output = pipe:read("*a")
  pipe:close()
  return output
end

--- Runs a command, which must succeed, and returns its output without the last line feed.
function support.run(...)
  local output, status = shell(command_line { ... } .. " 2>&1; echo :$?"):match("^(.-)\n?:(%d+)\n$")
  assert(status == "0", ("%s failed: %s"):format(..., output))
  return output
end

function support.wait_until(what, holds)
  local start = os.time()
  while not holds() do
    assert(os.time() - start < PATIENCE, "gave up waiting until " .. what)
    os.execute("sleep 0.05")
  end
end

--- Starts a server whose output goes to `log`. Returns the function that stops it.
function support.start(log, ...)
  -- The shell ends the server when the pipe closes, even if the tests are killed.
  local line = ("%s >%s 2>&1 </dev/null & server=$!; read _; kill $server; wait"):format(command_line { ... }, quote(log))
  local pipe = assert(io.popen(line, "w"))
  return function() pipe:close() end
end

support.client = support.run("pwd")
support.root = support.client .. "/../.."

function support.read(path)
  return (assert(files.read(path)))
end

function support.read_json(path)
  return cjson.decode(support.read(support.root .. "/" .. path))
end

--- Writes a file in place, making its folder if need be.
function support.write(path, content)
  local file = io.open(path, "wb")
  if not file then
    support.run("mkdir", "-p", path:match("^(.*)/"))
    file = assert(io.open(path, "wb"))
  end
  file:write(content)
  file:close()
end

function support.new_folder()
  return support.run("mktemp", "-d")
end

function support.remove(path)
  support.run("rm", "-rf", path)
end

--- Builds the filter of `folder`/site into `folder`/site.filter, with the TypeScript client.
function support.build_path_filter(folder)
  local command = support.root .. "/clients/typescript/build/src/paths/command.js"
  support.run("node", command, folder .. "/site", "--output", folder .. "/site.filter", "--seed", "1")
end

local NGINX = [[
load_module /usr/lib/nginx/modules/ndk_http_module.so;
load_module /usr/lib/nginx/modules/ngx_http_lua_module.so;
daemon off;
user USER;
pid nginx.pid;
events {}
http {
  access_log off;
  client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
  include http.conf;
}
]]

--- Starts nginx in `folder`, with `http` in its http block, and waits for `folder`/`server`.sock.
function support.start_nginx(folder, http, server, lua_path)
  support.write(folder .. "/nginx.conf", (NGINX:gsub("USER", support.run("id", "-un") .. " " .. support.run("id", "-gn"))))
  support.write(folder .. "/http.conf", http)
  local log = folder .. "/nginx.log"
  local stop = support.start(log, "env", "LUA_PATH=" .. (lua_path or os.getenv("LUA_PATH")),
    "nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr")
  support.wait_until("nginx answers", function()
    local said = files.read(log) or ""
    assert(not said:find("emerg") and not said:find("init_by_lua error"), said)
    return pcall(support.request, folder, server, "/")
  end)
  return stop
end

--- Sends `target` as it is to the server at `folder`/`server`.sock.
function support.request(folder, server, target, method)
  local answer = support.run("curl", "-q", "--silent", "--show-error", "--include", "--max-time", tostring(PATIENCE),
    "--noproxy", "*", "--unix-socket", ("%s/%s.sock"):format(folder, server), "--request-target", target,
    method == "HEAD" and "--head" or "-X" .. (method or "GET"), "http://site.test/")
  local head, body = answer:match("^(.-)\r\n\r\n?(.*)$")
  return {
    status = tonumber(head:match("^%S+ (%d+)")),
    body = body,
    location = head:match("\n[Ll]ocation: ([^\r]*)"),
    is_refused = head:find("Cache-Status: forestall-client; detail=path-filter", 1, true) ~= nil,
  }
end

return support
