//! Tests that reach inside the tier.
