//! The transaction that users write in, and the one pipeline that every message goes through.

mod handle;
mod limits;
mod listener;
#[cfg(feature = "mongodb")]
mod mongo;
mod outbox;
mod pipeline;
mod sql;
mod unit;
mod warnings;

pub use handle::OutboxHandle;
pub(crate) use handle::Shared;
pub(crate) use limits::{SizeLimits, check_isolation_level, check_length, check_name};
pub(crate) use listener::Listener;
#[cfg(feature = "mongodb")]
pub use mongo::MongoSession;
pub use outbox::Outbox;
pub(crate) use pipeline::{Headers, Pipeline, Provider};
pub(crate) use unit::Unit;
pub(crate) use warnings::Warnings;
