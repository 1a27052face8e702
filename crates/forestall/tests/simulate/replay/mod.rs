//! `forestall replay`.

mod compare;
mod nginx;
mod proxy;
mod target;
