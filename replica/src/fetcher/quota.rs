//! Fetching under a source's quota.
//!
//! Kafka withholds a whole response that would break the quota, and does not count it. One that is
//! larger than the quota's window would be withheld for ever, so requests shrink until they pass.

const LEAST_BYTES: i32 = 16 * 1024;
/// This many responses withheld in a row are more than a quota's ordinary pacing.
const STARVED_AFTER: u32 = 5;

#[derive(Default)]
pub(super) struct Quota {
    /// How often the request's size is halved.
    halvings: u32,
    is_least: bool,
    withheld: u32,
}

impl Quota {
    /// For the next request, which would otherwise ask for `most_bytes`.
    pub(super) fn max_bytes(&mut self, most_bytes: i32) -> i32 {
        let halved = most_bytes >> self.halvings;
        self.is_least = halved <= LEAST_BYTES;
        halved.max(LEAST_BYTES).min(most_bytes)
    }

    /// Notes a response. Gives a cause to show once the quota lets nothing through.
    pub(super) fn answered(&mut self, withheld: bool) -> Option<&'static str> {
        (self.withheld, self.halvings) = match withheld {
            true => (
                self.withheld.saturating_add(1),
                self.halvings + u32::from(!self.is_least),
            ),
            false => (0, self.halvings.saturating_sub(1)),
        };
        (self.withheld >= STARVED_AFTER).then_some(
            "the source's quota withholds every response; raise consumer_byte_rate for the mirror's \
             client ID, so that its largest batch fits the quota's window",
        )
    }
}

#[test]
fn requests_shrink_until_they_pass_and_starvation_is_named() {
    let mut quota = Quota::default();
    let causes = [true; 6].map(|withheld| quota.answered(withheld).is_some());
    assert_eq!(causes, [false, false, false, false, true, true]);
    assert_eq!(quota.max_bytes(50 << 20), 800 << 10);
    (0..7).for_each(|_| assert_eq!(quota.answered(false), None));
    assert_eq!(quota.max_bytes(50 << 20), 50 << 20);
}
