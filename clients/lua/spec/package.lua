-- Packs the rock, installs it into an empty tree outside the checkout, and runs the README's examples.

local support = require "spec.support"

describe("the installed rock", function()
  local readme, folder, lua_path = support.read("README.md"), nil, nil

  local function example(language)
    return (readme:match("```" .. language .. "\n(.-)```"):gsub("/srv/www", folder))
  end

  lazy_setup(function()
    folder = support.new_folder()
    lua_path = folder .. "/tree/share/lua/5.1/?.lua"
    support.run("cp", "-R", support.client, folder .. "/source")
    -- lua-cjson is the system's, so no server of rocks is asked.
    support.run("sh", "-ec", [[
      cd "$1/source"
      luarocks lint forestall-*.rockspec
      luarocks --lua-version 5.1 --tree "$1/made" make --deps-mode none --pack-binary-rock
      luarocks --lua-version 5.1 --tree "$1/tree" install --deps-mode none forestall-*.all.rock
      rm -r "$1/source"
    ]], "sh", folder)
    support.write(folder .. "/site/index.html", "home")
    support.build_path_filter(folder)
  end)

  lazy_teardown(function()
    support.remove(folder)
  end)

  it("runs the README's program", function()
    local program = example("lua")
    local output = support.run("env", "LUA_PATH=" .. lua_path, "luajit", "-e", program)
    assert.equal(program:match("print%b() %-%- ([^\n]*)"), (output:gsub("\t", " ")))
  end)

  it("gates nginx with the README's configuration", function()
    local http = example("nginx"):gsub("listen 8080", "listen unix:" .. folder .. "/readme.sock")
    finally(support.start_nginx(folder, http, "readme", lua_path))
    assert.equal("home", support.request(folder, "readme", "/").body)
    assert.is_true(support.request(folder, "readme", "/wp-login.php").is_refused)
    assert.is_false(support.request(folder, "readme", "/api/products").is_refused)
  end)
end)
