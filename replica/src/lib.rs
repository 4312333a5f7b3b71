//! A live partition, and the fetcher that fills it.
