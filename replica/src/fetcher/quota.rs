//! Fetching under a source's quota.
//!
//! Kafka withholds a whole response that would break the quota, and does not count it. One that is
//! larger than the quota's window would be withheld for ever, so requests shrink until they pass.

const LEAST_BYTES: i32 = 16 * 1024;
/// This many responses withheld in a row are more than a quota's ordinary pacing.
const STARVED_AFTER: u32 = 5;

pub(super) struct Quota {
    most_bytes: i32,
    max_bytes: i32,
    withheld: u32,
}

impl Quota {
    pub(super) fn new(most_bytes: i32) -> Self {
        Self {
            most_bytes,
            max_bytes: most_bytes,
            withheld: 0,
        }
    }

    /// For the next request.
    pub(super) fn max_bytes(&self) -> i32 {
        self.max_bytes
    }

    /// Notes a response. Gives a cause to show once the quota lets nothing through.
    pub(super) fn answered(&mut self, withheld: bool) -> Option<&'static str> {
        let (count, bytes) = match withheld {
            true => (self.withheld.saturating_add(1), self.max_bytes / 2),
            false => (0, self.max_bytes.saturating_mul(2)),
        };
        self.withheld = count;
        self.max_bytes = bytes.max(LEAST_BYTES).min(self.most_bytes);
        (count >= STARVED_AFTER).then_some(
            "the source's quota withholds every response; raise consumer_byte_rate for the mirror's \
             client ID, so that its largest batch fits the quota's window",
        )
    }
}

#[test]
fn requests_shrink_until_they_pass_and_starvation_is_named() {
    let mut quota = Quota::new(50 << 20);
    let causes = [true; 6].map(|withheld| quota.answered(withheld).is_some());
    assert_eq!(causes, [false, false, false, false, true, true]);
    assert_eq!(quota.max_bytes(), 800 << 10);
    (0..7).for_each(|_| assert_eq!(quota.answered(false), None));
    assert_eq!(quota.max_bytes(), 50 << 20);
}
