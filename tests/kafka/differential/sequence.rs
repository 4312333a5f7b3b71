//! One seed's requests, each sent to both brokers before the next is made up.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::thread;

use anyhow::ensure;
use serde_json::{Value, json};

use super::allowed;
use super::codec::trim;
use super::compare::{Difference, differences, is_refusal, regroup};
use super::moves::{Effect, effect};
use super::schema::Schema;
use super::side::{Link, SILENT, Side};
use crate::rig::eventually;

pub type Advertised = BTreeMap<&'static str, RangeInclusive<i16>>;

/// Why a move ends early.
pub enum Stop {
    /// It needs an API that is not advertised.
    Unserved,
    /// The brokers may no longer hold the same state, so the sequence is over.
    Parted,
}

pub struct Step {
    pub api: &'static str,
    pub version: i16,
    pub request: Value,
    /// Kafka's and doppel's, with names in place of invented values.
    pub answers: [Value; 2],
    pub faults: Vec<Difference>,
    /// The reasons for the differences that are allowed.
    pub excuses: Vec<&'static str>,
}

/// A request whose answers are still to be read.
#[derive(Clone, Copy)]
pub struct Sent {
    place: usize,
    link: Link,
}

pub struct Sequence<'a> {
    schema: &'a Schema,
    pub advertised: &'a Advertised,
    sides: [Side<'a>; 2],
    pub steps: Vec<Step>,
}

impl<'a> Sequence<'a> {
    pub fn new(schema: &'a Schema, advertised: &'a Advertised, sides: [Side<'a>; 2]) -> Self {
        Self {
            schema,
            advertised,
            sides,
            steps: Vec::new(),
        }
    }

    /// Compares the answers, and returns Kafka's.
    pub fn call(&mut self, api: &'static str, version: i16, request: Value) -> Result<Value, Stop> {
        let link = if ["Fetch", "ShareFetch", "ShareAcknowledge"].contains(&api) {
            Link::Fetch
        } else {
            Link::Main
        };
        let sent = self.send_on(link, api, version, request)?;
        self.collect(sent)
    }

    /// Sends a request that may wait for later ones.
    pub fn send(&mut self, api: &'static str, version: i16, request: Value) -> Result<Sent, Stop> {
        self.send_on(Link::Own(self.steps.len()), api, version, request)
    }

    fn send_on(
        &mut self,
        link: Link,
        api: &'static str,
        version: i16,
        mut request: Value,
    ) -> Result<Sent, Stop> {
        if !self.advertised.contains_key(api) {
            return Err(Stop::Unserved);
        }
        trim(&self.schema.request(api).fields, version, &mut request);
        if !self.sides.iter().all(|side| side.symbols.knows(&request)) {
            return Err(Stop::Parted);
        }
        for side in &mut self.sides {
            side.symbols.begin_step();
            let mut own = request.clone();
            side.symbols.resolve("", &mut own);
            side.send(link, api, version, &own);
        }
        let place = self.steps.len();
        self.steps.push(Step {
            api,
            version,
            request,
            answers: Default::default(),
            faults: Vec::new(),
            excuses: Vec::new(),
        });
        Ok(Sent { place, link })
    }

    /// Whether a JoinGroup waits for the other members of its group, which was stable.
    pub fn begins_rebalance(&mut self, sent: Sent) -> Result<bool, Stop> {
        let group = &self.steps[sent.place].request["GroupId"];
        let waits = (self.sides.each_mut()).map(|side| side.begins_rebalance(sent.link, group));
        if waits[0] != waits[1] {
            let answers = [0, 1].map(|side| match waits[side] {
                true => json!("it begins a rebalance"),
                false => self.steps[sent.place].answer_of(&mut self.sides[side], sent.link),
            });
            self.judge(sent, answers)?;
        }
        Ok(waits[0])
    }

    /// Repeats a call outside the comparison, on each side until its answer passes `test`.
    pub fn wait_until(&mut self, api: &str, request: Value, test: impl Fn(&Value) -> bool) {
        for side in &mut self.sides {
            eventually(&format!("{api} {request} shows a change"), || {
                let answer = side.ask(api, 0, request.clone());
                ensure!(test(&answer), "{answer}");
                Ok(())
            });
        }
    }

    pub fn collect(&mut self, sent: Sent) -> Result<Value, Stop> {
        let (step, [kafka, doppel]) = (&self.steps[sent.place], &mut self.sides);
        let answer_of = |side| step.answer_of(side, sent.link);
        let answers = match effect(step.api) {
            // Most of a run is spent waiting for these to settle.
            Effect::Metadata => thread::scope(|scope| {
                let second = scope.spawn(|| answer_of(doppel));
                [answer_of(kafka), second.join().unwrap()]
            }),
            _ => [kafka, doppel].map(answer_of),
        };
        self.judge(sent, answers)
    }

    fn judge(&mut self, sent: Sent, answers: [Value; 2]) -> Result<Value, Stop> {
        let step = &mut self.steps[sent.place];
        let changes = effect(step.api) != Effect::Nothing
            && step.request["ValidateOnly"] != true
            && step.request["validateOnly"] != true;
        let mut parted = false;
        for mut difference in differences(&answers[0], &answers[1]) {
            difference.request = step.request.clone();
            parted |= changes && difference.is_of_outcomes();
            match allowed::reason(step.api, &difference) {
                Some(reason) => step.excuses.push(reason),
                None => step.faults.push(difference),
            }
        }
        if answers[0] == SILENT {
            parted = true;
            step.faults.push(Difference {
                kafka: Some(json!(SILENT)),
                doppel: Some(answers[1].clone()),
                ..Difference::default()
            });
        }
        step.answers = answers;
        match parted {
            true => Err(Stop::Parted),
            false => Ok(step.answers[0].clone()),
        }
    }

    pub fn finish(mut self) -> Vec<Step> {
        self.sides.iter_mut().for_each(Side::clean_up);
        self.steps
    }
}

impl Step {
    /// Reads one side's answer, and waits until that side has applied it.
    fn answer_of(&self, side: &mut Side, link: Link) -> Value {
        let mut answer = match self.request["Acks"] == 0 {
            true => side.outlive(),
            false => side.receive(link, self.api, self.version),
        };
        match effect(self.api) {
            Effect::Metadata if self.api == "Metadata" && !is_refusal(&answer) => {}
            Effect::Metadata => side.settle_metadata(),
            Effect::Markers => side.settle_transactions(),
            Effect::Nothing | Effect::State => {}
        }
        side.symbols.end_step();
        regroup(&mut answer);
        side.symbols.name("", &mut answer, "");
        answer
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [kafka, doppel] = &self.answers;
        writeln!(f, "{} v{} {}", self.api, self.version, self.request)?;
        if self.faults.is_empty() {
            return writeln!(f, "    both:   {kafka}");
        }
        writeln!(f, "    Kafka:  {kafka}\n    doppel: {doppel}")?;
        let mut faults = self.faults.iter();
        faults.try_for_each(|fault| writeln!(f, "    DIFFERS in {fault}"))
    }
}
