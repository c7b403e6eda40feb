//! The router on a paused clock, over scripted providers.
#![cfg(feature = "router")]
#![allow(clippy::unwrap_used, clippy::panic, reason = "in a test's helper, a panic is the report")]

mod adaptive;
mod answers;
mod backups;
mod bills;
mod cache;
mod calls;
mod chaos;
mod clients;
mod clouds;
mod grammar;
mod held;
mod media;
mod memory;
mod misreadings;
mod oddities;
mod overload;
mod ownership;
mod paths;
mod pools;
mod principles;
mod priority;
mod quota;
mod repairs;
mod reservations;
mod resume;
mod routing;
mod script;
mod spend;
mod state;
mod streams;
mod support;
mod translation;
