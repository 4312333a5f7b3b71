//! Unmodified applications and tools. All scenarios but the failover also run on Kafka, which
//! shows that they expect the right thing.

pub mod app;
mod copying;
mod failover;
mod librdkafka;
pub mod messages;
mod rebalances;
pub mod server;
mod streams;
mod tools;

/// Declares, for each client, a test of a scenario on doppel and one on Kafka.
macro_rules! for_clients {
    ($scenario:ident: $($module:ident = $client:ident),+) => {
        mod $scenario {$(
            mod $module {
                use crate::applications::app::Client;
                use crate::applications::server::Kind;

                #[test]
                fn on_doppel() {
                    super::super::$scenario(Client::$client, Kind::Doppel);
                }

                #[test]
                #[ignore = "it starts a Kafka broker of its own"]
                fn on_kafka() {
                    super::super::$scenario(Client::$client, Kind::Kafka);
                }
            }
        )+}
    };
}
use for_clients;
