//! Kafka's GroupMetadataValue.

use super::{ClassicGroup, Member, Protocol, State};
use crate::Unreadable;
use crate::fields::Writer;
use crate::group::context::{Context, Id};
use crate::group::key::{Key, open_value};

const VERSION: i16 = 3;

impl ClassicGroup {
    /// Of each member's protocols only the group's is kept.
    pub fn store(&self, cx: &mut Context) {
        let value = Writer::new(VERSION, false)
            .text(self.protocol_type.as_deref().unwrap_or_default())
            .fixed(self.generation.to_be_bytes())
            .optional_text(self.protocol.as_deref())
            .optional_text(self.leader.as_deref())
            .fixed(self.state_since_ms.to_be_bytes())
            .array(self.members.iter(), |value, (id, member)| {
                let metadata = member.metadata(self.protocol.as_ref());
                value
                    .text(id)
                    .optional_text(member.instance_id.as_deref())
                    .text(&member.client_id)
                    .text(&member.client_host)
                    .fixed(member.rebalance_timeout_ms.to_be_bytes())
                    .fixed(member.session_timeout_ms.to_be_bytes())
                    .blob(metadata.map_or(&[], |it| it))
                    .blob(&member.assignment);
            })
            .finish();
        cx.write(Key::Classic, value);
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        let (mut value, _) = open_value(bytes, &[VERSION], 4)?;
        let mut group = Self {
            protocol_type: Some(Id::from(value.text()?)).filter(|it| !it.is_empty()),
            generation: value.i32()?,
            protocol: value.optional_text()?.map(Id::from),
            leader: value.optional_text()?.map(Id::from),
            state_since_ms: value.i64()?,
            ..Self::default()
        };
        value.array::<_, ()>(|value| {
            let id = value.text()?.into();
            let member = Member {
                instance_id: value.optional_text()?.map(Id::from),
                client_id: value.text()?.into(),
                client_host: value.text()?.into(),
                rebalance_timeout_ms: value.i32()?,
                session_timeout_ms: value.i32()?,
                protocols: vec![Protocol {
                    name: group.protocol.clone().unwrap_or_default(),
                    metadata: value.blob()?,
                }],
                assignment: value.blob()?,
                ..Member::default()
            };
            group.add(id, member);
            group.state = State::Stable;
            Ok(())
        })?;
        group.note_topics();
        Ok(group)
    }
}
