//! The steps for a route that has conditions, access rules, rewrites, a search for files or rules on
//! its responses. A route with none of these skips them all. Start reading at `steps.rs`.

mod guards;
mod progress;
mod proxy_rule;
mod reroute;
mod steps;
mod sticky;
