//! One face for every kind of filter, so that each promise is tested once for all of them.

use forestall_filter::{
    CountingFilter, Error, GuavaFilter, GuavaKey, GuavaStrategy, PortableFilter, RotatingFilter,
    SplitBlockFilter, Stats,
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Portable,
    Guava32,
    Guava64,
    SplitBlock,
    Counting,
    Rotating,
}

pub(crate) const KINDS: [Kind; 6] = [
    Kind::Portable,
    Kind::Guava32,
    Kind::Guava64,
    Kind::SplitBlock,
    Kind::Counting,
    Kind::Rotating,
];

#[derive(Debug, Clone)]
pub(crate) enum Any {
    Portable(PortableFilter),
    Guava(GuavaFilter),
    SplitBlock(SplitBlockFilter),
    Counting(CountingFilter),
    Rotating(RotatingFilter),
}

impl Kind {
    pub(crate) fn with_capacity(self, keys: u64, rate: f64) -> Result<Any, Error> {
        let guava = |strategy| GuavaFilter::with_strategy(keys, rate, strategy).map(Any::Guava);
        match self {
            Self::Portable => PortableFilter::with_capacity(keys, rate, 7).map(Any::Portable),
            Self::Guava32 => guava(GuavaStrategy::Mitz32),
            Self::Guava64 => guava(GuavaStrategy::Mitz64),
            Self::SplitBlock => SplitBlockFilter::with_capacity(keys, rate).map(Any::SplitBlock),
            Self::Counting => CountingFilter::with_capacity(keys, rate).map(Any::Counting),
            Self::Rotating => RotatingFilter::with_capacity(keys, rate).map(Any::Rotating),
        }
    }

    pub(crate) fn holding(self, planned: usize, rate: f64, keys: &[[u8; 16]]) -> Any {
        let mut filter = self.with_capacity(planned as u64, rate).expect("a sound plan");
        keys.iter().for_each(|key| filter.insert(key));
        filter
    }

    pub(crate) fn read(self, bytes: &[u8]) -> Result<Any, Error> {
        match self {
            Self::Portable => PortableFilter::from_bytes(bytes.to_vec()).map(Any::Portable),
            Self::Guava32 | Self::Guava64 => GuavaFilter::from_bytes(bytes).map(Any::Guava),
            Self::SplitBlock => SplitBlockFilter::from_bytes(bytes).map(Any::SplitBlock),
            Self::Counting => CountingFilter::from_bytes(bytes).map(Any::Counting),
            Self::Rotating => RotatingFilter::from_bytes(bytes).map(Any::Rotating),
        }
    }

    pub(crate) fn is_guava(self) -> bool {
        matches!(self, Self::Guava32 | Self::Guava64)
    }
}

macro_rules! on_any {
    ($any:expr, $filter:ident => $call:expr) => {
        on_any!($any, $filter => $call, guava => $call)
    };
    ($any:expr, $filter:ident => $call:expr, guava => $guava:expr) => {
        match $any {
            Any::Portable($filter) => $call,
            Any::Guava($filter) => $guava,
            Any::SplitBlock($filter) => $call,
            Any::Counting($filter) => $call,
            Any::Rotating($filter) => $call,
        }
    };
}

impl Any {
    pub(crate) fn insert(&mut self, key: &[u8]) {
        on_any!(self, f => { f.insert(key); }, guava => f.insert(GuavaKey::Bytes(key)));
    }

    pub(crate) fn may_contain(&self, key: &[u8]) -> bool {
        on_any!(self, f => f.may_contain(key), guava => f.may_contain(GuavaKey::Bytes(key)))
    }

    pub(crate) fn has_all(&self, keys: &[[u8; 16]]) -> bool {
        keys.iter().all(|key| self.may_contain(key))
    }

    pub(crate) fn stats(&self) -> Stats {
        on_any!(self, f => f.stats())
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        on_any!(self, f => f.to_bytes())
    }

    pub(crate) fn insert_shared(&self, key: &[u8]) {
        match self {
            Self::Portable(filter) => filter.insert(key),
            Self::Guava(filter) => filter.insert(GuavaKey::Bytes(key)),
            Self::SplitBlock(filter) => filter.insert(key),
            _ => panic!("{self:?} takes keys only through &mut"),
        }
    }

    pub(crate) fn union_with(&mut self, other: &Self) -> Result<(), Error> {
        match (self, other) {
            (Self::Portable(ours), Self::Portable(theirs)) => ours.union_with(theirs),
            (Self::Guava(ours), Self::Guava(theirs)) => ours.union_with(theirs),
            (Self::SplitBlock(ours), Self::SplitBlock(theirs)) => ours.union_with(theirs),
            (Self::Counting(ours), Self::Counting(theirs)) => ours.union_with(theirs),
            _ => panic!("there is no union with {other:?}"),
        }
    }
}
