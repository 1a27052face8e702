# The Lua client. Its tests build their filters with the TypeScript client.

LUA := clients/lua
LUA_LIB := $(abspath $(LUA))/lib/?.lua;;
LUA_TOOLS := .tools/clients/lua
LUA_LS := $(LUA_TOOLS)/language-server
LUA_BUSTED = cd $(LUA) && FORESTALL=$(FORESTALL) LUA_PATH='$(LUA_LIB)' busted --lua=luajit

.PHONY: client-lua-driver client-lua-tools test-client-lua test-client-lua-package bench-client-lua

test-clients: test-client-lua test-client-lua-package

# Debian's plain luajit conflicts with what nginx's module installs.
client-lua-driver:
	@scripts/need luajit luajit2
	@luajit -e 'require "cjson.safe"' 2>/dev/null || scripts/need /usr/share/doc/lua-cjson lua-cjson
	@mkdir -p $(LUA_TOOLS)
	@printf '#!/bin/sh\nLUA_PATH="%s" exec luajit "%s" "$$@"\n' '$(LUA_LIB)' '$(abspath $(LUA))/spec/driver.lua' >$(LUA_TOOLS)/driver
	@chmod +x $(LUA_TOOLS)/driver

client-lua-tools: client-lua-driver client-typescript-driver
	scripts/need busted lua-busted
	scripts/need curl curl
	scripts/need nginx nginx
	scripts/need /usr/lib/nginx/modules/ngx_http_lua_module.so libnginx-mod-http-lua

test-client-lua: client-lua-tools clients-forestall $(LUA_LS)/installed ## The Lua client's lints and tests, in LuaJIT and nginx
	scripts/need luacheck lua-check
	cd $(LUA) && luacheck --quiet . && luacheck --quiet --no-config --std luajit $(abspath bench/clients/lua)
	PATH=$(abspath $(LUA_LS))/bin:$$PATH lua-language-server --check $(abspath $(LUA)) --checklevel Information \
		--logpath $(abspath $(LUA_LS))/log --metapath $(abspath $(LUA_LS))/meta
	$(LUA_BUSTED) spec

test-client-lua-package: client-lua-tools ## Install the rock into an empty tree, and run its README
	scripts/need luarocks luarocks
	$(LUA_BUSTED) spec/package.lua

bench-client-lua: client-lua-driver client-typescript-driver ## Time Lua lookups beside libbloom
	scripts/need /usr/share/doc/libbloom1 libbloom1
	LUA_PATH='$(LUA_LIB)' luajit bench/clients/lua/lookups.lua $(TS_DRIVER)

$(LUA_LS)/installed:
	@command -v lua-language-server >/dev/null || command -v micromamba >/dev/null || \
		{ echo 'lua-language-server is missing; put it on the PATH, or install micromamba so that it can be fetched' >&2; exit 1; }
	command -v lua-language-server || \
		micromamba create --quiet --yes --prefix $(abspath $(@D)) --override-channels -c conda-forge lua-language-server=3.17.1
	mkdir -p $(@D)
	touch $@
