//! Deals kinds of event in a random order, each once before any comes again.

use std::fmt::Debug;

use fastrand::Rng;

use crate::tally::Tally;

pub(crate) struct Deck<'a, T> {
    tally: &'a Tally,
    group: &'static str,
    kinds: Vec<T>,
    left: Vec<T>,
}

impl<'a, T: Copy + Debug> Deck<'a, T> {
    /// The soak fails unless each kind is dealt.
    pub(crate) fn new(tally: &'a Tally, group: &'static str, kinds: &[T]) -> Self {
        tally.require(group, kinds.iter().map(|kind| format!("{kind:?}")));
        Deck { tally, group, kinds: kinds.to_vec(), left: Vec::new() }
    }

    pub(crate) fn deal(&mut self, random: &mut Rng) -> T {
        if self.left.is_empty() {
            self.left.clone_from(&self.kinds);
        }
        let kind = self.left.swap_remove(random.usize(..self.left.len()));
        self.tally.count(self.group, format_args!("{kind:?}"));
        kind
    }

    /// Deals, and notes the event.
    pub(crate) fn announce(&mut self, random: &mut Rng) -> T {
        let kind = self.deal(random);
        self.tally.note(format_args!("{}: {kind:?}", self.group));
        kind
    }
}

pub(crate) fn any<'a, T>(random: &mut Rng, items: &'a [T]) -> &'a T {
    &items[random.usize(..items.len())]
}
