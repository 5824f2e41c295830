//! The judge: what each bed took, and what the reader was handed. It goes by the readings' own
//! text, and by nothing that the product says of them.

use sealmq_wire::ranges::Ranges;

use super::Outcome;

/// Every reading starts with this, so finding it anywhere shows that a reading was disclosed.
pub const MARKER: &str = "heart rate of a made-up patient";
const READING_BYTES: usize = 512;

/// It does not grow while readings keep arriving.
#[derive(Default)]
pub struct Ledger {
    /// For each bed, how many readings it has taken, and which have been delivered.
    beds: Vec<(u32, Ranges)>,
    duplicated: u64,
    /// Deliveries of what no bed took, or on another bed's topic.
    forged: u64,
}

/// How many readings each bed had taken at some moment.
pub struct Mark(Vec<u32>);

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
        Self { beds: vec![Default::default(); beds], ..Self::default() }
    }

    /// Takes a bed's next reading.
    pub fn take(&mut self, bed: usize) -> String {
        self.beds[bed].0 += 1;
        reading(bed, self.beds[bed].0 - 1)
    }

    pub fn deliver(&mut self, on: &str, payload: &[u8]) {
        let mut is_new = || {
            let mut words = str::from_utf8(payload).ok()?.strip_prefix(MARKER)?.split_whitespace();
            let (bed, number): (usize, u32) =
                (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
            let (taken, delivered) = self.beds.get_mut(bed)?;
            let is_true = on == topic(bed) && payload == reading(bed, number).as_bytes();
            (is_true && number < *taken).then(|| delivered.insert(number))
        };
        match is_new() {
            Some(is_new) => self.duplicated += u64::from(!is_new),
            None => self.forged += 1,
        }
    }

    pub fn mark(&self) -> Mark {
        Mark(self.beds.iter().map(|(taken, _)| *taken).collect())
    }

    /// How many readings from before `mark` have yet to be delivered.
    pub fn missing_before(&self, mark: &Mark) -> u64 {
        let missing = |((_, delivered), &taken): (&(_, Ranges), &u32)| {
            let runs =
                delivered.runs().map(|run| taken.min(run.end() + 1).saturating_sub(*run.start()));
            u64::from(taken - runs.sum::<u32>())
        };
        self.beds.iter().zip(&mark.0).map(missing).sum()
    }

    /// Whether a reading from after `mark` has been delivered for every bed.
    pub fn has_each_after(&self, mark: &Mark) -> bool {
        self.beds
            .iter()
            .zip(&mark.0)
            .all(|((_, delivered), taken)| delivered.last() >= Some(*taken))
    }

    /// Fills in the counts, and fails the drill unless every reading came once and nothing else did.
    pub fn judge(&self, outcome: &mut Outcome) {
        outcome.beds = self.beds.len();
        outcome.sent = self.beds.iter().map(|(taken, _)| u64::from(*taken)).sum();
        outcome.lost = self.missing_before(&self.mark());
        outcome.delivered = outcome.sent - outcome.lost;
        (outcome.duplicated, outcome.forged) = (self.duplicated, self.forged);
        for (count, fault) in [
            (outcome.lost, "were lost"),
            (outcome.duplicated, "were delivered again"),
            (outcome.forged, "were delivered altered, or as another bed's"),
        ] {
            outcome.failures.extend((count > 0).then(|| format!("{count} readings {fault}")));
        }
    }
}

fn reading(bed: usize, number: u32) -> String {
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
