//! `promote` and `check` with Kafka as the source. `applications/streams.rs` moves an application.

mod permissions;
mod promote;
