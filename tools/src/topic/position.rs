//! A place in a log, as people name it.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::Result;
use chrono::DateTime;
use doppel_net::{EARLIEST, Isolation, LATEST};
use doppel_runtime::Offset;

use super::route::Route;
use crate::client::Client;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Position {
    Earliest,
    Latest,
    At(Offset),
    /// The first record at or after this many ms since 1970, or else the end.
    Time(i64),
}

impl FromStr for Position {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let time = DateTime::parse_from_rfc3339(text).map(|it| it.timestamp_millis());
        match (text, text.parse(), time) {
            ("earliest", ..) => Ok(Self::Earliest),
            ("latest", ..) => Ok(Self::Latest),
            (_, Ok(offset @ 0..), _) => Ok(Self::At(Offset(offset))),
            // ListOffsets gives negative times other meanings.
            (.., Ok(ms)) => Ok(Self::Time(ms.max(0))),
            _ => Err(
                "use earliest, latest, an offset from 0 up, or a time with its zone, such as \
                 2026-01-31T08:00:00Z",
            ),
        }
    }
}

impl Position {
    /// Its offset in each partition. One that was given as a number may be outside the log.
    pub async fn find(
        self,
        client: &mut Client,
        route: &mut Route,
        partitions: &[i32],
    ) -> Result<BTreeMap<i32, Offset>> {
        let mut ask = async |which| {
            let isolation = Isolation::ReadUncommitted;
            route
                .all_offsets(client, partitions, which, isolation)
                .await
        };
        match self {
            Self::Earliest => ask(EARLIEST).await,
            Self::Latest => ask(LATEST).await,
            Self::At(offset) => Ok(partitions.iter().map(|&it| (it, offset)).collect()),
            Self::Time(ms) => {
                // The ends come first, so that no record that arrives meanwhile is passed over.
                let mut offsets = ask(LATEST).await?;
                offsets.extend(ask(ms).await?.into_iter().filter(|(_, it)| it.0 >= 0));
                Ok(offsets)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_needs_its_zone_and_a_number_is_an_offset() {
        assert_eq!(
            "1970-01-01T01:00:01.5+01:00".parse(),
            Ok(Position::Time(1500))
        );
        assert_eq!("1969-12-31T23:59:59.999Z".parse(), Ok(Position::Time(0)));
        assert_eq!("20260131".parse(), Ok(Position::At(Offset(20_260_131))));
        for wrong in ["2026-01-31T08:00:00", "2026-01-31", "-1", "", "Latest"] {
            assert!(wrong.parse::<Position>().is_err(), "{wrong}");
        }
    }
}
