//! Systems without `/proc`, where a replay reports no counters.

use std::net::SocketAddr;

use super::{MachineCounters, ProcessUsage};

pub(in crate::replay) fn machine_counters() -> Option<MachineCounters> {
    None
}

pub(in crate::replay) fn process_usage(_root: u32) -> Option<ProcessUsage> {
    None
}

pub(in crate::replay) fn listener_at(_address: SocketAddr) -> Option<u32> {
    None
}
