//! The shape of every message that is decoded, in wire order.
//!
//! Every tag that `kafka-protocol` knows must be listed. A field of a nested struct needs no version
//! of its own unless it differs from the struct's.

mod admin;
mod cluster;
mod controller;
mod groups;
mod records;
mod sasl;
mod share;
mod transactions;
