//! The durable queue: one append-only log for each pipeline, and a cursor for each exporter.
//!
//! What must stay true:
//! - A commit succeeds only once it is synced, and readers see nothing before that.
//! - Commits enter the log in the order of their tickets.
//! - Once a write fails, every ticket of that epoch fails, so the log never holds a commit that
//!   depends on a lost one.
//! - A segment is deleted only when every cursor, and the snapshot, has passed its end, and no
//!   waiting span is parked in it.
//!
//! `docs/storage.md` gives the format.

mod cursor;
mod folder;
mod frame;
mod log;
mod parked;
mod reader;
mod segment;
mod shared;
mod snapshot;
mod store;
mod tail;
mod writer;

pub use self::cursor::MAX_LEASES;
pub use self::frame::{Kind, Payload, Position, Record};
pub use self::log::{Epoch, Log, Receipt, Reservation, Ticket, Unavailable};
pub use self::parked::Parked;
pub use self::reader::{Backlog, Chunk, Lease, Reader, Retention, Watcher};
pub use self::snapshot::Snapshot;
pub use self::store::{OpenError, Store};
