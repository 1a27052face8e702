//! Counts how much of the traffic in a log is useless work.
