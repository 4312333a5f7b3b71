//! What one entry of the log holds.

use std::fmt;
use std::sync::Arc;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::raft_types::LeaderId;
use crate::Record;

/// Without a ticket it is stored as the array of its records.
#[derive(Clone, Debug)]
pub(super) struct Proposal {
    pub records: Arc<Vec<Record>>,
    pub ticket: Option<Ticket>,
}

/// Lets a proposer learn from its own copy of the log what became of a proposal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Ticket {
    pub number: u64,
    /// The records apply only if this leadership appended them. So once an entry of a later one has
    /// applied and they have not, they never will, and may be proposed again.
    pub leader: LeaderId,
}

#[derive(Serialize, Deserialize)]
struct Ticketed {
    ticket: Ticket,
    records: Arc<Vec<Record>>,
}

impl Serialize for Proposal {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let records = self.records.clone();
        match self.ticket {
            None => records.serialize(serializer),
            Some(ticket) => Ticketed { ticket, records }.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Proposal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(EitherForm)
    }
}

/// An untagged enum would first copy the records, and lose the reason why they cannot be read.
struct EitherForm;

impl<'de> Visitor<'de> for EitherForm {
    type Value = Proposal;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("records, with or without a ticket")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, records: A) -> Result<Proposal, A::Error> {
        Ok(Proposal {
            records: Deserialize::deserialize(SeqAccessDeserializer::new(records))?,
            ticket: None,
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Proposal, A::Error> {
        let Ticketed { ticket, records } =
            Deserialize::deserialize(MapAccessDeserializer::new(fields))?;
        let ticket = Some(ticket);
        Ok(Proposal { records, ticket })
    }
}
