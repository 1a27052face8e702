//! `forestall filter`, driven as a user drives it.

mod building;
mod damage;
mod key_files;
#[cfg(target_os = "linux")]
mod memory;
mod querying;
mod shell;
mod tables;
