//! The protocol of `spec/ids.md`: its messages, and its clients' rules without I/O or clocks.
//!
//! **Internal:** the publisher and its simulation use this. It may change in any release.

pub mod claim;
pub mod clock;
pub mod follower;
pub mod round;
pub mod rules;
pub mod wire;

/// 64 bits from the system's source of randomness.
pub fn random() -> u64 {
    getrandom::u64().expect("the system has a source of randomness")
}
