//! What is done for the sets between requests: trusting a filter again, and closing tickets.

use std::sync::Arc;
use std::time::Duration;

use forestall_ids::KeyType;
use futures_util::future::{join, join_all};
use tokio::time::sleep;

use super::set::Set;
use super::sets::Sets;
use crate::edge::Edge;

const REVIEW_PAUSE: Duration = Duration::from_millis(100);
const CLOSE_PAUSE: Duration = Duration::from_millis(500);
const WIND_DOWN_TRIES: u32 = 120;

/// Every set's upkeep. It goes on until it is dropped, and loses nothing by that.
pub(crate) async fn upkeep(edge: Arc<Edge>) {
    let sets = edge.sets.0.iter().enumerate();
    join_all(sets.map(|(index, set)| join(review(&edge, index), close(set))).collect::<Vec<_>>())
        .await;
}

async fn review(edge: &Edge, index: usize) {
    let (set, mut known) = (edge.sets.get(index), None);
    loop {
        sleep(REVIEW_PAUSE).await;
        set.review();
        // The key type travels with the filter, so a missing pattern cannot be found at the start.
        let key_type = set.reader.status().key_type.or(known);
        if std::mem::replace(&mut known, key_type) != key_type && key_type == Some(KeyType::Text) {
            for route in &edge.routes {
                let gate = route.gate.as_ref().filter(|gate| gate.set == index);
                if gate.is_some_and(|gate| gate.place.is_some() && gate.pattern.is_none()) {
                    let (route, set) = (&route.name, &set.name);
                    tracing::error!(
                        "{route} refuses nothing: {set} has text keys; add `id_pattern`"
                    );
                }
            }
        }
    }
}

async fn close(set: &Set) {
    loop {
        sleep(CLOSE_PAUSE).await;
        set.announcer.close_the_rest().await;
    }
}

impl Sets {
    /// Closes the tickets of sets that are no longer in use, once nothing else holds them.
    ///
    /// Writes that are under way hold them. Tickets that a publisher has not taken back within
    /// [`WIND_DOWN_TRIES`] tries stay open.
    pub(crate) async fn wind_down(self: Arc<Self>) {
        let mut tries = 0;
        while tries < WIND_DOWN_TRIES {
            let is_alone = Arc::strong_count(&self) == 1;
            join_all(self.0.iter().map(|set| set.announcer.close_the_rest()).collect::<Vec<_>>())
                .await;
            if is_alone && self.0.iter().all(|set| set.announcer.is_idle()) {
                return;
            }
            tries +=
                u32::from(is_alone && !self.0.iter().any(|set| set.announcer.awaits_settling()));
            sleep(CLOSE_PAUSE).await;
        }
    }
}
