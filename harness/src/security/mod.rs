//! What a secured cluster needs around it: certificates, tokens and tickets, all made on the spot.

mod authority;
mod kdc;
mod listener;
mod store;
mod token_endpoint;

pub use authority::{Authority, Identity, Subject};
pub use kdc::{Kdc, Keytab};
pub use listener::Listener;
pub(crate) use listener::{BoundListener, advertised_listeners, listener_settings};
pub use store::{Store, StoreType};
pub use token_endpoint::{Flaw, TokenEndpoint};
