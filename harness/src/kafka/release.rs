//! The Kafka releases that the harness can run.

/// A pinned release of the Kafka broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Release {
    pub version: &'static str,
    pub(super) artifact: &'static str,
    pub(super) needs_zookeeper: bool,
}

impl Release {
    /// What the tests use unless they say otherwise. That goes for the Java clients and tools too.
    pub const MAIN: Self = Self::kraft("4.1.2");
    pub const NEWEST: Self = Self::kraft("4.4.0");
    pub const LAST_OF_3: Self = Self::kraft("3.9.1");
    /// The oldest source that doppel supports. It has no topic IDs.
    pub const OLDEST: Self = Self {
        version: "2.1.1",
        artifact: "kafka_2.12",
        needs_zookeeper: true,
    };

    /// No broker, but the jars of MirrorMaker 2 and Kafka Connect.
    pub(super) const MIRROR_MAKER: Self = Self {
        artifact: "connect-mirror",
        ..Self::MAIN
    };

    /// No broker, but the jars of Kafka Streams and the clients.
    pub(super) const STREAMS: Self = Self {
        artifact: "kafka-streams",
        ..Self::MAIN
    };

    /// No broker, but the jars of most command-line tools. The rest are in the broker's.
    pub(super) const fn tools(self) -> Self {
        Self {
            artifact: "kafka-tools",
            ..self
        }
    }

    const fn kraft(version: &'static str) -> Self {
        Self {
            version,
            artifact: "kafka_2.13",
            needs_zookeeper: false,
        }
    }
}
