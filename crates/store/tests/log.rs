//! The log against crashes, decay and a full disk.

use std::io;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sealmq_store::{Cursor, Disk, File, Folder, Log, SimDisk};

const FIRST: &str = "00000000000000000000.log";

fn open(disk: &SimDisk) -> Log {
    Log::open(Arc::new(disk.clone())).unwrap().0
}

fn read_all(log: &Log) -> (Vec<Vec<u8>>, u64) {
    let (mut cursor, mut bodies) = (Cursor::at(0), Vec::new());
    while let Some(record) = cursor.next(log).unwrap() {
        bodies.push(record.body.to_vec());
    }
    (bodies, cursor.take_skipped())
}

#[test]
fn records_cross_segments_and_restarts_on_a_real_disk() {
    let folder = tempfile::tempdir().unwrap();
    let disk = Arc::new(Folder::open(folder.path().join("a/b")).unwrap());
    let bodies = [vec![1; 10], vec![2; 300_000], vec![3; 1]];
    let (mut log, _) = Log::open(disk.clone()).unwrap();
    for body in &bodies {
        log.roll().unwrap();
        log.append(&[body]);
    }
    assert_eq!(read_all(&log), (bodies.to_vec(), 0));
    log.sync().unwrap();
    log.remove_before(log.segments()[2].start).unwrap();
    let (log, damage) = Log::open(disk).unwrap();
    assert_eq!((read_all(&log), damage), ((bodies[1..].to_vec(), 0), None));
}

#[test]
fn a_direct_log_reads_back_from_memory_and_from_disk_and_its_padding_is_no_damage() {
    let folder = tempfile::tempdir().unwrap();
    let disk = Arc::new(Folder::open(folder.path()).unwrap().direct());
    let (mut random, mut model) = (fastrand::Rng::with_seed(1), Vec::new());
    for _ in 0..4 {
        let (mut log, damage) = Log::open(disk.clone()).unwrap();
        assert_eq!(damage, None);
        for step in 1..=120 {
            let len = if random.u8(..30) == 0 { 1 << 20 } else { 5000 };
            model.push(vec![random.u8(..); random.usize(1..len)]);
            log.append(&[&model[model.len() - 1]]);
            match random.u8(..50) {
                0 => log.roll().unwrap(),
                1..25 => log.sync().unwrap(),
                _ => log.write().unwrap(),
            }
            assert!(step % 30 > 0 || read_all(&log) == (model.clone(), 0));
        }
        log.sync().unwrap();
    }
}

#[test]
fn a_zero_filled_tail_is_set_aside() {
    let disk = SimDisk::default();
    let mut log = open(&disk);
    log.append(&[b"kept"]);
    let torn = log.append(&[&[7; 100]]);
    log.sync().unwrap();
    disk.open(FIRST).unwrap().write_at(&[0; 500], torn + 40).unwrap();
    let (log, damage) = Log::open(Arc::new(disk.clone())).unwrap();
    let damage = damage.unwrap();
    assert_eq!((damage.position, damage.bytes), (torn, 540));
    assert_eq!(disk.open(&damage.saved_as.unwrap()).unwrap().size().unwrap(), 540);
    assert_eq!(read_all(&log), (vec![b"kept".to_vec()], 0));
}

#[test]
fn decay_in_synced_data_costs_only_the_record_that_it_hits() {
    for offset in [0, 20] {
        let disk = SimDisk::default();
        let mut log = open(&disk);
        let hit = log.append(&[b"first record"]);
        log.append(&[b"second"]);
        log.sync().unwrap();
        log.append(&[b"third"]);
        log.sync().unwrap();
        disk.open(FIRST).unwrap().write_at(&[0xff], hit + offset).unwrap();
        assert_eq!(read_all(&open(&disk)), (vec![b"second".to_vec(), b"third".to_vec()], 28));
    }
}

#[test]
fn a_full_disk_loses_nothing() {
    let disk = SimDisk::default();
    let mut log = open(&disk);
    disk.set_full(true);
    log.append(&[b"waits"]);
    assert!(log.sync().is_err() && log.roll().is_err());
    disk.set_full(false);
    log.sync().unwrap();
    assert_eq!(read_all(&open(&disk)).0, [b"waits"]);
}

#[test]
fn a_later_format_is_refused_untouched() {
    let disk = SimDisk::default();
    open(&disk);
    disk.open(FIRST).unwrap().write_at(&[2], 7).unwrap();
    let error = Log::open(Arc::new(disk)).err().unwrap();
    assert!(error.to_string().contains("upgrade sealmq"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_power_cut_leaves_a_prefix_with_all_that_was_synced(
        steps in prop::collection::vec((1..3000usize, 0..10u8, any::<u64>()), 1..60),
    ) {
        let disk = SimDisk::default();
        let (mut log, mut model, mut synced) = (open(&disk), Vec::new(), 0);
        for (len, action, seed) in steps {
            model.push(vec![seed as u8 | 1; len]);
            log.append(&[&model[model.len() - 1]]);
            match action {
                0 => log.roll().unwrap(),
                1 => log.sync().unwrap(),
                _ => log.write().unwrap(),
            }
            if action == 2 {
                disk.cut_power(seed);
                log = open(&disk);
                let (found, skipped) = read_all(&log);
                prop_assert!(skipped == 0 && found.len() >= synced && model.starts_with(&found));
                model = found;
            }
            if action <= 2 {
                synced = model.len();
            }
        }
    }
}

/// A disk that can name a new segment but not open it.
struct NoSecondSegment(SimDisk);

impl Disk for NoSecondSegment {
    fn list(&self) -> io::Result<Vec<String>> {
        self.0.list()
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        if name == FIRST { self.0.open(name) } else { Err(io::Error::other("too many files")) }
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.0.create(name)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.0.rename(from, to)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.remove(name)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync()
    }
}

#[test]
fn a_failed_roll_leaves_a_log_that_opens_even_if_a_power_cut_undoes_the_cleaning() {
    for seed in 0..16 {
        let disk = SimDisk::default();
        let (mut log, _) = Log::open(Arc::new(NoSecondSegment(disk.clone()))).unwrap();
        log.append(&[b"a"]);
        assert!(log.roll().is_err());
        assert_eq!(disk.list().unwrap(), [FIRST]);
        log.append(&[b"b"]);
        log.sync().unwrap();
        disk.cut_power(seed);
        assert_eq!(read_all(&open(&disk)), (vec![b"a".to_vec(), b"b".to_vec()], 0));
    }
}
