//! The crate from outside: frames in memory, and clients against scripted brokers on loopback.

mod cluster;
mod connection;
mod fetch_reply;
mod frames;
mod scripted;
