//! The leader of `__mirror_state`, around the real table. An entry's value is its record's number in the history.

use doppel_cluster::Leadership;
use doppel_runtime::{NodeId, Offset};

use super::Sabotage;
use super::invariants::Broken;
use super::network::Message;
use super::node::Scene;
use super::replica::Place;
use super::topics::MIRRORED;
use crate::{Admitted, StateError, StateRecord, StateTable, Tenure};

#[derive(Clone, Debug)]
pub(super) struct StateCall {
    /// No other call has it.
    pub(super) number: u64,
    /// Of the caller's metadata.
    pub(super) version: u64,
    pub(super) asker: Tenure,
    /// `None` for a load.
    pub(super) record: Option<Box<StateRecord>>,
}

pub(super) type StateAnswer = Result<Option<Box<StateRecord>>, StateError>;

#[derive(Default)]
pub(super) struct Keeper {
    /// They wait for the metadata that their callers have.
    pub(super) calls: Vec<(NodeId, StateCall)>,
    held: Vec<Held>,
}

/// An answer that waits for the high watermark to reach `end`.
struct Held {
    to: NodeId,
    call: StateCall,
    answer: StateAnswer,
    end: Offset,
}

impl Keeper {
    pub(super) fn step(
        &mut self,
        at: &mut Place<'_>,
        leadership: &mut Leadership,
        scene: &mut Scene<'_>,
    ) -> Result<(), Broken> {
        let version = at.view.image.version();
        for (to, call) in self.calls.extract_if(.., |it| it.1.version <= version) {
            let (answer, end) = match serve(&call, at, leadership, scene)? {
                Ok((found, end)) => (Ok(found), end),
                Err(error) => (Err(error), Offset(0)),
            };
            self.held.push(Held {
                to,
                call,
                answer,
                end,
            });
        }
        let is_hasty = scene.breaks(Sabotage::StatesNeedNoCommit);
        for held in
            (self.held).extract_if(.., |it| is_hasty || it.end <= leadership.high_watermark())
        {
            match &held.answer {
                Ok(found) => scene.history.mirror.answered(
                    &held.call,
                    found.as_deref(),
                    &at.known.metadata,
                )?,
                Err(error) => scene
                    .history
                    .seen
                    .extend((*error == StateError::Fenced).then_some("fenced leader")),
            }
            scene.send(held.to, Message::StateAnswer(held.call.number, held.answer));
        }
        Ok(())
    }
}

type Served = Result<(Option<Box<StateRecord>>, Offset), StateError>;

fn serve(
    call: &StateCall,
    at: &mut Place<'_>,
    leadership: &mut Leadership,
    scene: &mut Scene<'_>,
) -> Result<Served, Broken> {
    let id = at.view.partitions[MIRRORED].id;
    let current = match scene.breaks(Sabotage::StoresIgnoreElections) {
        true => Some(call.asker),
        false => Tenure::of(id, &at.view.image),
    };
    let (mut table, records) = (StateTable::default(), &mut scene.history.mirror.records);
    if let Some(last) = at.log.entries.last() {
        table.put(id, records[last.value as usize].clone(), at.log.end());
    }
    let Some(record) = &call.record else {
        return Ok(table
            .load(id, call.asker, current)
            .map(|found| match found {
                Some((record, end)) => (Some(record.clone().into()), *end),
                None => (None, Offset(0)),
            }));
    };
    Ok(match table.admit(id, record, current) {
        Ok(Admitted::Held(end)) => Ok((None, end)),
        Ok(Admitted::Append { .. }) if leadership.shortage().is_some() => {
            Err(StateError::Unanswered(0, "its ISR is too small".to_owned()))
        }
        Ok(Admitted::Append { .. }) => {
            let value = records.len() as u64;
            records.push(StateRecord::clone(record));
            at.append(value, leadership, scene)?;
            Ok((None, at.log.end()))
        }
        Err(error) => Err(error),
    })
}
