<?php
// WordPress's side of wordpress.toml. Copy it into wp-content/mu-plugins.

// The plugin Proxy Cache Purge sends its purges to `listen` under [purge].
define('VHP_VARNISH_IP', '127.0.0.1:8081');

// Any change purges the whole site. The plugin's own list of URLs leaves out archives by date,
// later pages of a list, search results and the REST API's lists.
define('VHP_VARNISH_MAXPOSTS', 1);

// Newer releases of WordPress mark a 404 as `private`, which no setting of the edge overrides.
add_filter('nocache_headers', function ($headers) {
    $is_not_found = isset($GLOBALS['wp_query']) && is_404();
    return $is_not_found && !is_user_logged_in() ? [] : $headers;
});
