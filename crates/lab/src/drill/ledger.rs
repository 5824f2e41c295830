//! The judge: what each bed took, and what the reader was handed. It goes by the readings' own
//! text, and by nothing that the product says of them.

use super::Outcome;

/// Every reading starts with this, so finding it anywhere shows that a reading was disclosed.
pub const MARKER: &str = "heart rate of a made-up patient";
const READING_BYTES: usize = 512;

pub struct Ledger {
    /// For each bed, how often each of its readings has been delivered.
    beds: Vec<Vec<u32>>,
    /// Deliveries of what no bed took, or on another bed's topic.
    forged: u64,
}

/// How many readings each bed had taken at some moment.
pub struct Mark(Vec<usize>);

pub fn name(bed: usize) -> String {
    format!("bed{bed}")
}

pub fn topic(bed: usize) -> String {
    format!("ward1/bed{bed}/vitals")
}

/// How many readings can be read in `bytes`.
pub fn legible(bytes: &[u8]) -> usize {
    bytes.windows(MARKER.len()).filter(|window| *window == MARKER.as_bytes()).count()
}

impl Ledger {
    pub fn new(beds: usize) -> Self {
        Self { beds: vec![Vec::new(); beds], forged: 0 }
    }

    /// Takes a bed's next reading.
    pub fn take(&mut self, bed: usize) -> String {
        self.beds[bed].push(0);
        reading(bed, self.beds[bed].len() - 1)
    }

    pub fn deliver(&mut self, on: &str, payload: &[u8]) {
        let mut note = || {
            let mut words = str::from_utf8(payload).ok()?.strip_prefix(MARKER)?.split_whitespace();
            let (bed, number) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
            (on == topic(bed) && payload == reading(bed, number).as_bytes()).then_some(())?;
            self.beds.get_mut(bed)?.get_mut(number).map(|count: &mut u32| *count += 1)
        };
        self.forged += u64::from(note().is_none());
    }

    pub fn mark(&self) -> Mark {
        Mark(self.beds.iter().map(Vec::len).collect())
    }

    /// How many readings from before `mark` have yet to be delivered.
    pub fn missing_before(&self, mark: &Mark) -> usize {
        let counts = self.beds.iter().zip(&mark.0).flat_map(|(bed, taken)| &bed[..*taken]);
        counts.filter(|count| **count == 0).count()
    }

    /// Whether a reading from after `mark` has been delivered for every bed.
    pub fn has_each_after(&self, mark: &Mark) -> bool {
        self.beds.iter().zip(&mark.0).all(|(bed, taken)| bed[*taken..].iter().any(|it| *it > 0))
    }

    /// Fills in the counts, and fails the drill unless every reading came once and nothing else did.
    pub fn judge(&self, outcome: &mut Outcome) {
        let counts = || self.beds.iter().flatten();
        outcome.beds = self.beds.len();
        outcome.sent = counts().count() as u64;
        outcome.lost = self.missing_before(&self.mark()) as u64;
        (outcome.delivered, outcome.forged) = (outcome.sent - outcome.lost, self.forged);
        outcome.duplicated = counts().map(|count| u64::from(count.saturating_sub(1))).sum();
        for (count, fault) in [
            (outcome.lost, "were lost"),
            (outcome.duplicated, "were delivered again"),
            (outcome.forged, "were delivered altered, or as another bed's"),
        ] {
            outcome.failures.extend((count > 0).then(|| format!("{count} readings {fault}")));
        }
    }
}

fn reading(bed: usize, number: usize) -> String {
    format!("{:.<READING_BYTES$}", format!("{MARKER} {bed} {number} "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_fault_is_counted_and_fails_the_drill() {
        let mut ledger = Ledger::new(2);
        let [once, twice, _lost, moved] = [0, 0, 1, 1].map(|bed| ledger.take(bed));
        for payload in [&once, &twice, &twice, &moved, &once.replace("..", ".,"), &reading(0, 2)] {
            ledger.deliver(&topic(0), payload.as_bytes());
        }
        let mut it = Outcome::default();
        ledger.judge(&mut it);
        assert_eq!([it.sent, it.delivered, it.lost, it.duplicated, it.forged], [4, 2, 2, 1, 3]);
        assert_eq!(it.failures.len(), 3);
    }
}
