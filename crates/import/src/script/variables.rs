//! Expands nginx's variables into text and placeholders.

use super::Run;
use crate::condition::{Pattern, Test};
use crate::locations::{Matcher, pattern_part};
use crate::pcre;
use crate::value::Value;

const DEPTH_MAX: usize = 24;
const VALUE_BYTES_MAX: usize = 32 << 10;

const PLACEHOLDERS: &[(&str, &str)] = &[
    ("host", "hostname"),
    ("http_host", "host"),
    ("http_x_forwarded_host", "host"),
    ("ssl_server_name", "hostname"),
    ("scheme", "scheme"),
    ("http_x_forwarded_proto", "scheme"),
    ("request_uri", "target"),
    ("request_method", "method"),
    ("remote_addr", "client"),
    ("binary_remote_addr", "client"),
    ("proxy_protocol_addr", "client"),
    ("proxy_add_x_forwarded_for", "client"),
    ("http_x_forwarded_for", "client"),
    ("http_x_real_ip", "client"),
    ("remote_user", "user"),
    ("server_port", "port"),
    ("msec", "time"),
    ("request_id", "request_id"),
    ("content_type", "header.content-type"),
    ("ssl_client_s_dn", "subject"),
    ("upstream_cache_status", "cache_status"),
];

/// Request headers that no route sees, apart from those that start with `x-forwarded-`.
const STRIPPED: &str = "connection expect http2-settings keep-alive proxy-authorization \
    proxy-connection te transfer-encoding forestall-position forwarded front-end-https proxy \
    script-name surrogate-capability x-accel-mapping x-host x-http-host-override \
    x-middleware-subrequest x-now-route-matches x-original-host x-original-method x-original-uri \
    x-original-url x-rewrite-url x-scheme x-script-name x-sendfile-type x-url-scheme";

pub(crate) fn is_stripped(header: &str) -> bool {
    header.starts_with("x-forwarded-") || STRIPPED.split(' ').any(|name| name == header)
}

impl<'a> Run<'a, '_> {
    pub(crate) fn expand(&mut self, word: &str) -> Result<Value, String> {
        let mut value = Value::default();
        let mut rest = word;
        while let Some((before, after)) = rest.split_once('$') {
            let (name, after) = split_name(after)?;
            rest = after;
            value = value.then_text(before);
            if name == "is_args"
                && self.request.args.is_none()
                && let Some(after) =
                    ["$args", "$query_string"].iter().find_map(|it| rest.strip_prefix(it))
            {
                rest = after;
                value = value.then(&Value::placeholder("query"));
                continue;
            }
            if self.depth == DEPTH_MAX || !self.context.spend(1) {
                return Err(format!("`${name}` depends on itself, or on too many other variables"));
            }
            self.depth += 1;
            let expanded = self.variable(name);
            self.depth -= 1;
            value = value.then(&expanded?);
            if value.byte_count() > VALUE_BYTES_MAX {
                return Err(format!("its value is longer than {VALUE_BYTES_MAX} bytes"));
            }
        }
        Ok(value.then_text(rest))
    }

    fn variable(&mut self, written: &str) -> Result<Value, String> {
        let name = written.to_ascii_lowercase();
        if name.parse::<u8>().is_ok() {
            return Ok(self.request.captures.get(&name).cloned().unwrap_or_default());
        }
        if let Some(value) = self.assigned(&name)? {
            return Ok(value);
        }
        if let Some(value) = self.request.captures.get(&name) {
            return Ok(value.clone());
        }
        if let Some(map) = self.context.maps.get(&name) {
            return self.look_up(map);
        }
        if let Some((_, placeholder)) = PLACEHOLDERS.iter().find(|(known, _)| *known == name) {
            return Ok(Value::placeholder(*placeholder));
        }
        Ok(match name.split_once('_') {
            Some(("http", header)) if !header.is_empty() => {
                Value::placeholder(format!("header.{}", header.replace('_', "-")))
            }
            Some(("arg", own)) if !own.is_empty() && self.request.args.is_none() => {
                Value::placeholder(format!("query.{}", &written["arg_".len()..]))
            }
            Some(("cookie", own)) if !own.is_empty() => {
                Value::placeholder(format!("cookie.{}", &written["cookie_".len()..]))
            }
            _ => self.computed(&name)?,
        })
    }

    fn computed(&mut self, name: &str) -> Result<Value, String> {
        Ok(match name {
            "uri" | "document_uri" => self.path(),
            "args" | "query_string" => self.args(),
            "is_args" => {
                let is_empty = match &self.request.args {
                    Some(args) if args.as_placeholder() != Some("args") => args.is_empty(),
                    _ => self.facts.holds(&Test::equals("args", "")),
                };
                Value::text(if is_empty { "" } else { "?" })
            }
            "https" => Value::text(if self.is_https() { "on" } else { "" }),
            "server_name" => Value::text(self.server.first_name),
            "document_root" | "realpath_root" => self.document_root()?,
            "request_filename" => self.document_root()?.then(&self.path_below_root()?),
            "fastcgi_script_name" => self.split_script()?.0,
            "fastcgi_path_info" => self.split_script()?.1,
            "invalid_referer" => Value::text(if self.has_valid_referer()? { "" } else { "1" }),
            _ if self.assignments.iter().any(|it| names(it.set.arg(0), name)) => Value::default(),
            _ => return Err(format!("Forestall has nothing for `${name}`")),
        })
    }

    /// The value of the last `set` that applies.
    fn assigned(&mut self, name: &str) -> Result<Option<Value>, String> {
        for index in (0..self.assignments.len()).rev() {
            if !names(self.assignments[index].set.arg(0), name) || name == "args" {
                continue;
            }
            // Go back to the time of the `set`, and then return.
            let assignment = self.assignments[index].clone();
            let request = std::mem::replace(&mut self.request, assignment.request);
            let holds = match assignment.guard {
                Some((guard, earlier)) => self.as_of(earlier, |run| run.if_holds(guard)),
                None => Ok(true),
            };
            let value = match holds {
                Ok(true) => {
                    Some(self.as_of(index, |run| run.expand_in_set(assignment.set.arg(1), name)))
                }
                Ok(false) => None,
                Err(why) => Some(Err(why)),
            };
            self.request = request;
            if let Some(value) = value {
                return value.map(Some);
            }
        }
        Ok(None)
    }

    /// In `set $flag "${flag}1"`, a variable that has not been set is empty.
    fn expand_in_set(&mut self, word: &str, name: &str) -> Result<Value, String> {
        let is_new = !self.assignments.iter().any(|it| names(it.set.arg(0), name));
        if is_new && !self.context.maps.contains_key(name) {
            self.request.captures.entry(name.to_owned()).or_default();
        }
        self.expand(word)
    }

    /// Evaluates something with only the first `count` assignments.
    fn as_of<T>(&mut self, count: usize, evaluate: impl FnOnce(&mut Self) -> T) -> T {
        let later = self.assignments.split_off(count);
        let result = evaluate(self);
        self.assignments.extend(later);
        result
    }

    /// The `root`, or the `alias`.
    pub(crate) fn document_root(&mut self) -> Result<Value, String> {
        let directive = self.scope.all_of(&["root", "alias"]).pop();
        let root = self.expand(directive.map_or("html", |it| it.arg(0)))?;
        let start = root.start();
        if start.is_empty() {
            return Err("a folder's path must start with text, not with a variable".to_owned());
        }
        let mut absolute = self.context.path(start).display().to_string();
        let is_alias = directive.is_some_and(|it| it.name == "alias");
        if start.ends_with('/') && (is_alias || root.constant().is_none()) && absolute != "/" {
            absolute.push('/');
        }
        Ok(Value::text(&absolute).then(&root.skip(start.len())))
    }

    /// What nginx appends to [`Self::document_root`] to name the request's file.
    pub(crate) fn path_below_root(&mut self) -> Result<Value, String> {
        match self.aliased_prefix() {
            None => Ok(self.path()),
            Some(_) if self.is_rewritten() => {
                Err("nginx cannot use `alias` after `break`".to_owned())
            }
            Some("") => Ok(Value::default()),
            Some(prefix) => Ok(self.path_after(prefix)),
        }
    }

    /// The prefix that an `alias` replaces. It is empty if that replaces the whole path.
    pub(crate) fn aliased_prefix(&self) -> Option<&'a str> {
        let alias = self.scope.all_of(&["root", "alias"]).pop().filter(|it| it.name == "alias")?;
        let mut owners = self.location.prefixes.iter();
        let owner = owners.find(|(_, block)| block.iter().any(|it| std::ptr::eq(it, alias)));
        Some(owner.map_or("", |(prefix, _)| prefix))
    }

    /// What follows a prefix that the request's path starts with.
    pub(crate) fn path_after(&mut self, prefix: &str) -> Value {
        let is_own = matches!(self.location.matcher, Matcher::Prefix(own) if own == prefix);
        if is_own && prefix.ends_with('/') && pattern_part(prefix) == prefix {
            return Value::placeholder("rest");
        }
        let regex = format!("^{}(?<tail>.*)", pcre::escape(prefix));
        self.required.push(Test::new("path", Pattern::Regex(regex)));
        Value::placeholder("tail")
    }

    /// `$fastcgi_script_name` and `$fastcgi_path_info`.
    fn split_script(&mut self) -> Result<(Value, Value), String> {
        if let Some(split) = self.scope.get("fastcgi_split_path_info") {
            if split.arg(0).contains("php") {
                return Ok((Value::placeholder("script"), Value::placeholder("path_info")));
            }
            let regex = self.context.regex(split.arg(0), false)?;
            let request = self.request.clone();
            if self.matches(&self.path(), &regex)? {
                let groups = (self.variable("1")?, self.variable("2")?);
                self.request = request;
                return Ok(groups);
            }
        }
        let mut script = self.path();
        if let Some(index) = self.scope.get("fastcgi_index")
            && !matches!(&self.location.matcher, Matcher::Regex(it) if it.text.ends_with('$'))
            && self.test(&script, vec![Pattern::Regex("/$".to_owned())])?
        {
            script = script.then_text(index.arg(0));
        }
        Ok((script, Value::default()))
    }
}

fn names(written: &str, name: &str) -> bool {
    written.strip_prefix('$').is_some_and(|own| own.eq_ignore_ascii_case(name))
}

/// Splits what follows a `$` into a variable's name and the rest.
pub(crate) fn split_name(text: &str) -> Result<(&str, &str), String> {
    let is_in_name = |it: char| it.is_ascii_alphanumeric() || it == '_';
    let (name, rest) = match text.strip_prefix('{') {
        Some(braced) => braced.split_once('}').unwrap_or_default(),
        None if text.starts_with(|it: char| it.is_ascii_digit()) => text.split_at(1),
        None => text.split_at(text.find(|it| !is_in_name(it)).unwrap_or(text.len())),
    };
    if name.is_empty() || !name.chars().all(is_in_name) {
        return Err("a `$` is not followed by a variable's name".to_owned());
    }
    Ok((name, rest))
}
