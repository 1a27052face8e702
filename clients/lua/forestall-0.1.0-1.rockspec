rockspec_format = "3.0"
package = "forestall"
version = "0.1.0-1"
-- `luarocks make` builds from this folder.
source = { url = "file://." }
description = {
  summary = "Reads Forestall's Bloom filters, and gates an nginx site on its path filter",
  license = "MIT OR Apache-2.0",
  labels = { "bloom-filter", "luajit", "nginx", "openresty" },
}
-- It needs LuaJIT 2.1, which LuaRocks takes for Lua 5.1.
dependencies = { "lua == 5.1", "lua-cjson >= 2.1.0" }
build = {
  type = "builtin",
  modules = {
    ["forestall.files"] = "lib/forestall/files.lua",
    ["forestall.filter"] = "lib/forestall/filter.lua",
    ["forestall.format"] = "lib/forestall/format.lua",
    ["forestall.gate"] = "lib/forestall/gate.lua",
    ["forestall.paths"] = "lib/forestall/paths.lua",
    ["forestall.redirects"] = "lib/forestall/redirects.lua",
    ["forestall.xxh64"] = "lib/forestall/xxh64.lua",
  },
  copy_directories = {},
}
