local Gate = require "forestall.gate"
local support = require "spec.support"

describe("a gate", function()
  local folder, filter, redirects, first, second, time

  lazy_setup(function()
    folder = support.new_folder()
    filter, redirects = folder .. "/site.filter", folder .. "/_redirects"
    support.write(folder .. "/site/a.html", "")
    support.write(folder .. "/site/blog/index.php", "")
    support.build_path_filter(folder)
    first = support.read(filter)
    support.write(folder .. "/site/b.html", "")
    support.build_path_filter(folder)
    second = support.read(filter)
    stub(os, "time", function() return time end)
  end)

  lazy_teardown(function()
    os.time:revert() -- luacheck: ignore 143
    support.remove(folder)
  end)

  before_each(function()
    time = 1000
    support.write(filter, first)
  end)

  local function assert_parts(gate, allowed, refused)
    for _, path in ipairs(allowed) do
      assert.is_true(gate:allows(path), path)
    end
    for _, path in ipairs(refused) do
      assert.is_false(gate:allows(path), path)
    end
  end

  it("refuses only a path that is certainly spelled as the keys are", function()
    local gate = Gate.new { filter = filter }
    assert_parts(gate, { "/a", "/a/", "/a.html", "//x", "/x/../a", "/x/.", "x", "", "/e\204\129", "/\226\132\170" },
      { "/", "/x", "/a.html/", "/caf\195\169", "/.env", "/blog/" })
    assert.same({ refused = 6, loads = 1 }, gate:status())
  end)

  it("passes listed prefixes, and tries listed suffixes", function()
    local gate = Gate.new { filter = filter, pass = { "/api/", "/health" }, suffixes = { "/index.php" } }
    assert_parts(gate, { "/api", "/api/x", "/healthz", "/.well-known/acme-challenge/x", "/blog", "/blog/" },
      { "/apix", "/x/api/" })
  end)

  it("reloads a changed file after its interval, or when the clock is set back", function()
    local gate = Gate.new { filter = filter, interval = 5 }
    support.write(filter, second)
    time = 1004
    assert.is_false(gate:allows("/b"))
    time = 1005
    assert.is_true(gate:allows("/b"))
    time = 1010
    assert.is_false(gate:allows("/c"))
    assert.equal(2, gate:status().loads)
    support.write(filter, first)
    time = 0
    assert.is_false(gate:allows("/b"))
  end)

  it("refuses nothing while its file is missing, damaged or of ids, and recovers", function()
    local gate = Gate.new { filter = filter, interval = 0 }
    local of_ids = support.read_json("spec/vectors/portable.json").built[2].file
    local cleared = second:sub(1, 2000) .. "/" .. second:sub(2002)
    local faults = { ["No such file"] = false, empty = "", ["cut short"] = first:sub(1, 2000), checksum = cleared, ids = of_ids }
    for cause, content in pairs(faults) do
      os.remove(filter)
      if content then
        support.write(filter, content)
      end
      assert.is_true(gate:allows("/x"), cause)
      assert.matches(cause, gate:status().trouble)
      support.write(filter, first)
      assert.is_false(gate:allows("/x"), cause)
    end
  end)

  it("passes whatever a redirect might match", function()
    support.write(redirects, "\239\187\191# /x /y\r\n\r\n/old/ /a\r/news/* /a\n  /p/:id.php /a\n/a%20b /a\n"
      .. "https://old.test/moved/* /a\n/store id=:id /a\n/fr/cafe\204\129 /a\n")
    local gate = Gate.new { filter = filter, redirects = redirects, interval = 0 }
    assert_parts(gate, { "/old", "/old/", "/news", "/news/1/2", "/p/1.php", "/a b", "/moved/x", "/store", "/fr/caf\195\169" },
      { "/x", "/old/x", "/new", "/a%20b", "/store/x" })

    for _, text in ipairs { "/* /index.html 200", "/:page /a", "nonsense", "\255\254/\0o\0" } do
      support.write(redirects, text)
      assert.is_true(gate:allows("/x"), text)
    end
    assert.matches("_redirects: .*UTF%-16", gate:status().trouble)
    os.remove(redirects)
    assert.is_true(gate:allows("/x"))
    support.write(redirects, "")
    assert.is_false(gate:allows("/old"))
  end)

  it("raises an error for a bad option", function()
    for message, options in pairs {
      ["needs a filter"] = {},
      ["prefixes is not an option"] = { filter = filter, prefixes = {} },
      ["pass must be a table"] = { filter = filter, pass = "/api/" },
      ["pass is a list"] = { filter = filter, pass = { "api" } },
      ["0 or more"] = { filter = filter, interval = -1 },
    } do
      assert.error_matches(function() Gate.new(options) end, message)
    end
  end)
end)
