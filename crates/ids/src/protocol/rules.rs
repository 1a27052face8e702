//! The protocol's safety rules, by name.
//!
//! The simulation shows that each is needed by switching it off. Only the `simulation` feature has
//! the switch; without it, [`Rule::holds`] is the constant `true`.

macro_rules! rules {
    ($($(#[$about:meta])* $name:ident,)*) => {
        /// A rule of the protocol.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Rule { $($(#[$about])* $name),* }

        #[cfg(feature = "simulation")]
        impl Rule {
            /// Every rule.
            pub const ALL: &[Rule] = &[$(Rule::$name),*];
        }
    };
}

rules! {
    /// A claim runs from when its poll was sent.
    ClaimFromSending,
    /// A claim is 2% shorter than `valid_ms`.
    DriftMargin,
    /// The old filter is fed while a new snapshot downloads.
    FeedOldFilter,
    /// A new snapshot is replayed up to the acknowledged number before it is used.
    ReplayBeforeSwap,
    /// `valid_ms` is worked out for the snapshot that the reader holds.
    ClaimForHeldSnapshot,
    /// A reply that stops short of the head has no claim.
    ClaimOnlyAtHead,
    /// A claim ends with the staleness bound.
    ClaimWithinStaleness,
    /// A scan's age runs from its start.
    AgeFromScanStart,
    /// The stream's age runs from when a heartbeat was sent.
    AgeFromHeartbeatSending,
    /// A heartbeat counts once it has come back through the database.
    HeartbeatThroughDatabase,
    /// An announce waits for the registered readers.
    AwaitReaders,
    /// An announce waits for its ticket to reach the disk.
    SyncTickets,
    /// No number of scans closes a ticket.
    TicketsNeverAge,
    /// A scan that saw the id closes no ticket.
    TicketsOutliveScans,
    /// Past the cap on tickets, claims stop, and no ticket is skipped.
    CapStopsClaims,
    /// A scan that began while the ticket table had overflowed is not published.
    NoSnapshotDuringOverflow,
    /// A rebuild merges the tickets that were open at its start.
    MergeTickets,
    /// Readers replay from the number that a rebuild recorded at its start.
    ReplayFromRebuildStart,
    /// A rebuild waits for open transactions.
    AwaitTransactions,
    /// A scan with a failed part is not published.
    WholeScansOnly,
    /// A restart, a lost stream or a schema change starts a new epoch.
    NewEpoch,
    /// Announces wait one lease after a new epoch starts.
    QuietAfterNewEpoch,
    /// A strict writer announces to every publisher.
    AnnounceToAll,
    /// A sync waits until the source has given every earlier commit.
    SyncAwaitsSource,
    /// After a sync, no claim rests on what was known before it.
    SyncStopsOlderClaims,
    /// A sync waits for the readers whose snapshot lacks what a scan found.
    SyncAwaitsSnapshot,
}

#[cfg(feature = "simulation")]
thread_local! {
    static OFF: std::cell::Cell<Option<Rule>> = const { std::cell::Cell::new(None) };
}

impl Rule {
    /// Whether the rule is in force.
    #[cfg(not(feature = "simulation"))]
    #[inline(always)]
    pub fn holds(self) -> bool {
        true
    }

    /// Whether the rule is in force on this thread.
    #[cfg(feature = "simulation")]
    pub fn holds(self) -> bool {
        OFF.get() != Some(self)
    }

    /// Switches one rule off, or none, on this thread.
    #[cfg(feature = "simulation")]
    pub fn switch_off(rule: Option<Rule>) {
        OFF.set(rule);
    }
}
