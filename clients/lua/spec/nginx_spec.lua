-- The gate in real nginx, on a filter that the TypeScript client built.

local files = require "forestall.files"
local support = require "spec.support"

local site = support.read_json("crates/edge/tests/edge/paths.json")

local HTTP = [[
init_by_lua_block {
  gate = require("forestall.gate").new {
    filter = "FOLDER/site.filter", redirects = "FOLDER/site/_redirects", pass = { "/api/" },
  }
}
root FOLDER/site;
server { listen unix:FOLDER/plain.sock; include static.conf; }
server { listen unix:FOLDER/gated.sock; include static.conf; access_by_lua_block { gate:access() } }
server {
  listen unix:FOLDER/proxy.sock;
  location / { access_by_lua_block { gate:access() } proxy_pass http://127.0.0.1:PORT; }
}
]]

local STATIC = [[
error_page 404 /404.html;
location / { try_files $uri $uri.html $uri/ =404; }
location = /moved { return 301 /about; }
location = /alias { rewrite ^ /about.html last; }
location /api/ { content_by_lua_block { ngx.print("api") } }
location /private/ { deny all; }
]]

describe("in nginx, the gate", function()
  local folder, stop_forestall, stop_nginx

  local function request(server, target, method)
    return support.request(folder, server, target, method)
  end

  lazy_setup(function()
    folder = support.new_folder()
    for _, name in ipairs(site.files) do
      support.write(folder .. "/site/" .. name, name)
    end
    for name, target in pairs(site.links) do
      support.run("ln", "-s", target, folder .. "/site/" .. name)
    end
    support.write(folder .. "/site/_redirects", "/home / 302\n/manual/* /guide/:splat 200\n")
    support.build_path_filter(folder)

    local log, port = folder .. "/forestall.log", nil
    stop_forestall = support.start(log, "env", "HOME=" .. folder, os.getenv("FORESTALL"), "serve", folder .. "/site",
      "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--workers", "1")
    support.wait_until("forestall listens", function()
      port = (files.read(log) or ""):match("http://127%.0%.0%.1:(%d+)%D")
      return port
    end)
    support.write(folder .. "/static.conf", STATIC)
    stop_nginx = support.start_nginx(folder, (HTTP:gsub("%u+", { FOLDER = folder, PORT = port })), "plain")
  end)

  lazy_teardown(function()
    for _, stop in pairs { stop_nginx, stop_forestall } do
      stop()
    end
    support.remove(folder)
  end)

  it("changes no answer of the path rules, and refuses their 404s", function()
    local forwarded = {}
    for _, case in ipairs(site.cases) do
      local answer = request("proxy", case.target, case.method)
      assert.equal(case.status, answer.status, case.target)
      assert.equal(case.location, answer.location, case.target)
      if case.status == 200 then
        assert.equal(case.file, answer.body, case.target)
      elseif case.status == 404 and not answer.is_refused then
        table.insert(forwarded, case.target)
      end
    end
    assert.same({ "/library%2Fos.html" }, forwarded)
  end)

  it("leaves to the origin its redirects, and what it reads in another way", function()
    assert.equal(302, request("proxy", "/home").status)
    assert.equal("guide/intro.html", request("proxy", "/manual/intro.html").body)
    assert.equal("about.html", request("proxy", "/a%2Fb/../about.html").body)
    assert.equal(405, request("proxy", "/nope", "POST").status)
  end)

  it("changes none of nginx's own answers for what the path rules serve", function()
    for _, case in ipairs(site.cases) do
      if case.status ~= 404 then
        assert.same(request("plain", case.target, case.method), request("gated", case.target, case.method), case.target)
      end
    end
  end)

  it("comes after nginx's redirects, rewrites and access rules, and keeps its error page", function()
    assert.equal(301, request("gated", "/moved").status)
    assert.equal("about.html", request("gated", "/alias").body)
    assert.equal(403, request("gated", "/private/nope").status)
    assert.equal("api", request("gated", "/api/products/1").body)
    assert.same({ status = 404, body = "404.html", is_refused = true }, request("gated", "/nope?a=%2F"))
    assert.is_true(request("gated", "/nope", "HEAD").is_refused)
  end)

  it("follows a new build, and stands aside for a damaged one, without a reload of nginx", function()
    support.write(folder .. "/site/new.html", "new")
    assert.is_true(request("gated", "/new").is_refused)
    support.build_path_filter(folder)
    support.wait_until("the new page is served", function() return request("gated", "/new").body == "new" end)

    support.write(folder .. "/site.filter", support.read(folder .. "/site.filter"):sub(1, 1000))
    support.wait_until("nothing is refused", function() return not request("gated", "/nope").is_refused end)
    assert.matches("site.filter: the filter is damaged: .*; no path is refused", support.read(folder .. "/nginx.log"))

    support.build_path_filter(folder)
    support.wait_until("paths are refused again", function() return request("gated", "/nope").is_refused end)
  end)
end)
