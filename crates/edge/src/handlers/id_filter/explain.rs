//! The id filter's wording in `forestall explain`.

use super::filter::Lookup;
use super::set::Set;
use crate::config::ids::GateMode;
use crate::context::Trace;

pub(super) const NOT_FOUND: &str = "A 404 from the id filter, without asking the origin.";

#[cold]
pub(super) fn lookup(trace: &Trace, set: &Set, lookup: Lookup) {
    match (lookup, set.mode) {
        (Lookup::Absent, GateMode::Enforce) => step(trace, set, "absent"),
        (Lookup::Absent, GateMode::Shadow) => step(trace, set, "absent, but the mode is shadow"),
        (Lookup::Maybe, _) => step(trace, set, "maybe"),
        (Lookup::Skipped(why), _) => step(trace, set, &format!("maybe, since {why}")),
        (Lookup::NotGated, _) => step(trace, set, "only GET and HEAD are gated"),
    }
}

pub(super) fn create(trace: &Trace, set: &Set) {
    step(trace, set, "what this creates is announced");
}

fn step(trace: &Trace, set: &Set, finding: &str) {
    let name = &set.name;
    match set.reader.status().trouble {
        Some(trouble) => trace.step("id filter", format_args!("{name}: {finding} ({trouble})")),
        None => trace.step("id filter", format_args!("{name}: {finding}")),
    }
}
