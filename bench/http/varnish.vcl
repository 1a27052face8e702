# Varnish as a contender. Like nginx, it does the least that each row allows.
vcl 4.1;

backend origin {
    .host = "@ORIGIN@";
}

sub vcl_recv {
    if (req.url ~ "^/hit/") {
        return (hash);
    }
    if (req.url ~ "^/pass/") {
        return (pass);
    }
    return (synth(404));
}

# Without streaming, a small response crosses between its two threads once.
sub vcl_backend_response {
    set beresp.do_stream = false;
}

sub vcl_synth {
    set resp.http.Content-Type = "text/html";
    set resp.body = "@NOT_FOUND@";
    return (deliver);
}
