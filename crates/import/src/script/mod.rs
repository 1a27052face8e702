//! Runs `if`, `set`, `rewrite`, `return` and `break` for a request that is only partly known.
//!
//! Where the outcome depends on the request, the run asks [`Facts`]. `branches` repeats the run
//! with each answer, and every outcome becomes a route with conditions.

mod branches;
mod maps;
mod predicates;
mod steps;
mod variables;

use std::collections::HashMap;

pub(crate) use branches::{Branch, Facts, explore};
pub(crate) use maps::{MapEntries, MapKey, map_entries};
pub(crate) use steps::{Script, Step};
pub(crate) use variables::{is_stripped, split_name};

use crate::condition::Test;
use crate::context::Context;
use crate::listeners::Server;
use crate::locations::{Location, Matcher};
use crate::nginx::{Directive, Scope, guards_access};
use crate::value::Value;

/// One pass through a location.
pub(crate) struct Run<'a, 'r> {
    pub(crate) context: &'r Context<'a>,
    pub(crate) server: &'r Server<'a>,
    pub(crate) location: &'r Location<'a>,
    pub(crate) facts: &'r Facts,
    /// The location's, or that of the last `if` that held.
    pub(crate) scope: Scope<'a>,
    pub(crate) request: RequestState,
    /// Conditions that always hold, and that the route needs for their groups.
    pub(crate) required: Vec<Test>,
    /// An `if` that asked for the request's file, and the route for when there is none.
    pub(crate) if_missing: Option<(&'a Directive, String)>,
    script: &'r Script<'a>,
    entry: Entry,
    assignments: Vec<Assignment<'a>>,
    /// How many variables are being evaluated inside each other.
    depth: usize,
}

/// What directives have changed so far.
#[derive(Clone, Debug, Default)]
pub(crate) struct RequestState {
    pub(crate) path: Option<Value>,
    pub(crate) args: Option<Value>,
    /// By number or by name.
    captures: HashMap<String, Value>,
}

/// Where a run starts. Any but the first is a named route.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Entry {
    pub(crate) step: usize,
    pub(crate) is_rewritten: bool,
}

/// A `set`. It is evaluated only if its variable is used, so that unused ones make no routes.
#[derive(Clone, Debug)]
struct Assignment<'a> {
    set: &'a Directive,
    /// The `if` around it, and how many assignments came before that.
    guard: Option<(&'a Directive, usize)>,
    request: RequestState,
}

pub(crate) enum Ending<'a> {
    Return(&'a Directive),
    Redirect(&'a Directive, u64, Value),
    Reroute(String),
    /// The location's handler answers.
    Content,
}

/// A directive without which the route must refuse.
pub(crate) struct Failure<'a> {
    pub(crate) directive: &'a Directive,
    pub(crate) why: String,
}

impl<'a> Failure<'a> {
    pub(crate) fn of(directive: &'a Directive) -> impl Fn(String) -> Failure<'a> {
        move |why| Failure { directive, why }
    }
}

impl<'a, 'r> Run<'a, 'r> {
    pub(crate) fn new(
        context: &'r Context<'a>,
        server: &'r Server<'a>,
        location: &'r Location<'a>,
        script: &'r Script<'a>,
        entry: Entry,
        facts: &'r Facts,
    ) -> Run<'a, 'r> {
        let mut run = Run {
            context,
            server,
            location,
            facts,
            scope: location.scope.clone(),
            request: RequestState::default(),
            required: Vec::new(),
            if_missing: None,
            script,
            entry,
            assignments: Vec::new(),
            depth: 0,
        };
        for directive in script.earlier(entry) {
            run.assign(directive);
        }
        if !entry.is_rewritten {
            run.capture_from_location();
        }
        run
    }

    pub(crate) fn execute(&mut self) -> Result<Ending<'a>, Failure<'a>> {
        let mut position = self.entry.step;
        if let Some(block) = self.script.block_around(position) {
            self.scope = self.location.scope.inside(block);
        }
        while let Some(&step) = self.script.steps.get(position) {
            self.context.spend(1);
            position += 1;
            match step {
                Step::Assign(directive) => self.assign(directive),
                Step::SetArgs(directive) => match self.expand(directive.arg(1)) {
                    Ok(args) => self.request.args = Some(args),
                    Err(why) => self.context.report.left_out(directive, why),
                },
                Step::If { directive, end } => position = self.branch(directive, position, end)?,
                Step::Return(directive) => return Ok(Ending::Return(directive)),
                Step::Break => return self.stop_rewriting(),
                Step::Rewrite(directive) => match self.rewrite(directive, position) {
                    Ok(Some(ending)) => return Ok(ending),
                    Ok(None) => {}
                    Err(why) => self.context.report.left_out(directive, why),
                },
            }
        }
        if self.is_rewritten() { self.search_again() } else { self.stop_rewriting() }
    }

    pub(crate) fn is_rewritten(&self) -> bool {
        self.entry.is_rewritten || self.request.path.is_some()
    }

    /// The request's path and query, if a directive has changed either.
    pub(crate) fn changed_target(&self) -> Result<Option<String>, String> {
        if self.request.path.is_none() && self.request.args.is_none() {
            return Ok(None);
        }
        target(&self.path(), self.request.args.as_ref()).map(Some)
    }

    pub(crate) fn path(&self) -> Value {
        self.request.path.clone().unwrap_or_else(|| Value::placeholder("path"))
    }

    fn args(&self) -> Value {
        self.request.args.clone().unwrap_or_else(|| Value::placeholder("args"))
    }

    fn capture_from_location(&mut self) {
        // The locations around it have groups too.
        for regex in &self.location.outer_regexes {
            self.capture(regex, |group| {
                Value::placeholder(format!("{}{group}", regex.group_prefix))
            });
        }
        if let Matcher::Regex(regex) = &self.location.matcher {
            self.capture(regex, |group| Value::placeholder(group.to_string()));
        }
    }

    /// `directive` is a `set`, or an `if` with some.
    fn assign(&mut self, directive: &'a Directive) {
        let request = &self.request;
        if directive.name == "set" {
            let assignment = Assignment { set: directive, guard: None, request: request.clone() };
            return self.assignments.push(assignment);
        }
        let guard = Some((directive, self.assignments.len()));
        for set in directive.children().iter().filter(|it| it.name == "set") {
            self.assignments.push(Assignment { set, guard, request: request.clone() });
        }
    }

    /// Returns the next step: `inside` the `if`, or at its `end`.
    fn branch(
        &mut self,
        directive: &'a Directive,
        inside: usize,
        end: usize,
    ) -> Result<usize, Failure<'a>> {
        let holds = match self.asks_for_own_file(directive) {
            Some(if_exists) if !self.is_rewritten() && self.if_missing.is_none() => {
                let step = if if_exists { end } else { inside };
                let name = self.script.route_for(Entry { step, is_rewritten: false });
                self.if_missing = Some((directive, name));
                Ok(if_exists)
            }
            _ => self.if_holds(directive),
        };
        match holds {
            Ok(true) if self.script.is_of_server(inside - 1) => Ok(inside),
            Ok(true) => {
                self.scope = self.location.scope.inside(directive.children());
                Ok(inside)
            }
            Ok(false) => Ok(end),
            Err(why) if guards_access(directive) => Err(Failure { directive, why }),
            Err(why) => {
                self.context.report.left_out(directive, why);
                Ok(end)
            }
        }
    }

    /// `None` if the step `next` follows.
    fn rewrite(
        &mut self,
        directive: &'a Directive,
        next: usize,
    ) -> Result<Option<Ending<'a>>, String> {
        let regex = self.context.regex(directive.arg(0), false)?;
        if !self.matches(&self.path(), &regex)? {
            return Ok(None);
        }
        let replacement = directive.arg(1);
        let without_args = replacement.strip_suffix('?');
        let (path, mut args) = self.expand(without_args.unwrap_or(replacement))?.split_query();
        if without_args.is_some() {
            args.get_or_insert_default();
        } else if let Some(own) = args.take() {
            let separator = if self.args().is_empty() { "" } else { "&" };
            args = Some(own.then_text(separator).then(&self.args()));
        }
        let args = args.or_else(|| self.request.args.clone());

        let flag = directive.arg(2);
        let is_url =
            ["http://", "https://", "$scheme"].iter().any(|it| replacement.starts_with(it));
        if is_url || matches!(flag, "redirect" | "permanent") {
            let url = match args {
                None if path.has_query() => path,
                None => path.then(&Value::placeholder("query")),
                Some(args) if args.is_empty() => path,
                Some(args) => path.then_text("?").then(&args),
            };
            let status = if flag == "permanent" { 301 } else { 302 };
            return Ok(Some(Ending::Redirect(directive, status, url)));
        }
        let new_target = target(&path, args.as_ref())?;
        let is_known = path.constant().is_some();
        self.request.path = Some(path);
        self.request.args = args;
        Ok(match flag {
            "break" if !self.script.is_of_server(next - 1) => Some(Ending::Content),
            "last" | "break" => Some(Ending::Reroute(new_target)),
            // Conditions see only a request's own path, so later tests need a new pass.
            _ if !is_known && self.script.has_tests_from(next) => {
                let name = self.script.route_for(Entry { step: next, is_rewritten: true });
                let slash = if new_target.starts_with(['/', '{']) { "" } else { "/" };
                Some(Ending::Reroute(format!("{name}{slash}{new_target}")))
            }
            _ => None,
        })
    }

    fn stop_rewriting(&self) -> Result<Ending<'a>, Failure<'a>> {
        let is_changed = self.is_rewritten() || self.request.args.is_some();
        if self.script.is_for_server && is_changed {
            self.search_again()
        } else {
            Ok(Ending::Content)
        }
    }

    fn search_again(&self) -> Result<Ending<'a>, Failure<'a>> {
        let target = target(&self.path(), self.request.args.as_ref());
        target.map(Ending::Reroute).map_err(Failure::of(self.location.directive))
    }
}

/// A template for `rewrite` or `reroute`. Without `args`, the request keeps its query.
pub(crate) fn target(path: &Value, args: Option<&Value>) -> Result<String, String> {
    let mut target = path.clone();
    let Some(args) = args.filter(|args| args.as_placeholder() != Some("args")) else {
        return target.target_template();
    };
    if !args.is_empty() {
        target = target.then_text("?").then(args);
    }
    if !target.has_query() {
        target = target.then_text("?");
    }
    target.target_template()
}
