std = "ngx_lua"
max_line_length = 130
files["spec"] = { std = "+busted" }
include_files = { "**/*.lua", "*.rockspec", ".luacheckrc" }
