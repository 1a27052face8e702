//! What `explain` says of an origin that is in trouble.

use super::Explanation;
use crate::origin::Origin;

impl Explanation {
    /// Adds the servers' problems as steps. Returns the cache's `verdict`, corrected if the request
    /// would go to an origin that cannot answer it.
    pub(super) fn with_origin_status(&mut self, origin: &Origin, verdict: String) -> String {
        for problem in origin.problems() {
            self.step("origin", problem);
        }
        let Some(outage) = origin.outage() else { return verdict };
        if verdict.starts_with("A hit") {
            verdict
        } else if verdict.starts_with("A miss") {
            // A failed request leaves nothing in the cache, so the cache's guess at why is no help.
            format!("A miss, and the origin {outage}. Nothing can be stored until it answers.")
        } else {
            format!("{verdict} The origin {outage}.")
        }
    }
}
