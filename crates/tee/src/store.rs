//! A vault's records in secure storage, as a log over several objects.
//!
//! Only one write to one object is atomic, so a commit is one append. An open object costs the
//! TEE's kernel memory by its size, so the log is cut into segments. The head object holds the root
//! key and says which segments there are, so that none can go missing unnoticed. It stays open, which
//! keeps a second session from forking the vault.
//!
//! An entry is the name's length in one byte, the record's in four, the name and the record.

use alloc::collections::BTreeMap;
use alloc::{format, string::String, vec, vec::Vec};
use core::ops::RangeInclusive;

use sealmq_seal::{Secret, sign};
use sealmq_vault::{Fault, PAST_KEYS};
use sealmq_wire::FormatError;

use crate::{Object, Platform};

const VERSION: u8 = 1;
/// Opening an object checks every 4 KiB of it, and a record that is not cached pays for that.
const FULL_SEGMENT: usize = 64 << 10;
/// The length that marks a removal.
const REMOVED: u32 = u32::MAX;
/// The index is in the heap, so the oldest channel keys go once there are this many.
const MAX_PAST_KEYS: usize = 4096;

pub(crate) struct Store<P: Platform> {
    pub platform: P,
    pub root: Secret,
    name: String,
    head: P::Object,
    segments: RangeInclusive<u32>,
    newest: P::Object,
    /// The older segment that was read last.
    reading: Option<(u32, P::Object)>,
    index: BTreeMap<String, Place>,
    /// The bytes in all segments, and those of them that the index leads to.
    total: usize,
    live: usize,
}

#[derive(Clone, Copy, PartialEq)]
struct Place {
    segment: u32,
    offset: u32,
    len: u32,
}

impl<P: Platform> Store<P> {
    pub fn open(platform: P, handle: &Secret) -> Result<Option<Self>, Fault> {
        let name = object_name(handle);
        let Some(mut head) = platform.open(&name)? else { return Ok(None) };
        let (root, segments) = read_head(&mut head)?;
        let newest = open_segment(&platform, &name, *segments.end())?;
        let (reading, index, total, live) = (None, BTreeMap::new(), 0, 0);
        let mut store =
            Self { platform, root, name, head, segments, newest, reading, index, total, live };
        for segment in store.segments.clone() {
            let bytes = store.read_segment(segment)?;
            store.note(segment, 0, &bytes)?;
        }
        // A power cut may have come between the head's change and this.
        delete_segment(&store.platform, &store.name, store.segments.start() - 1)?;
        Ok(Some(store))
    }

    /// Opens the store, or makes it with a new root key.
    pub fn open_or_create(mut platform: P, handle: &Secret) -> Result<Self, Fault> {
        if let Some(store) = Self::open(platform.clone(), handle)? {
            return Ok(store);
        }
        let name = object_name(handle);
        create_segment(&platform, &name, 1)?;
        let head = head_bytes(&Secret::generate(&mut platform), &(1..=1));
        platform.create(&name, &head)?;
        Self::open(platform, handle)?.ok_or_else(|| lost("head"))
    }

    /// Removes a store, even one that no longer opens.
    pub fn erase(platform: &P, handle: &Secret) -> Result<(), Fault> {
        let name = object_name(handle);
        let Some(mut head) = platform.open(&name)? else { return Ok(()) };
        let (_, segments) = read_head(&mut head)?;
        for segment in segments.start() - 1..=segments.end() + 1 {
            delete_segment(platform, &name, segment)?;
        }
        head.delete()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.index.keys().map(String::as_str)
    }

    pub fn load(&mut self, name: &str) -> Result<Option<Vec<u8>>, Fault> {
        let Some(&Place { segment, offset, len }) = self.index.get(name) else { return Ok(None) };
        let mut record = vec![0; len as usize];
        self.segment(segment)?.read(offset as usize, &mut record).map(|()| Some(record))
    }

    pub fn commit(&mut self, mut changes: BTreeMap<String, Option<Vec<u8>>>) -> Result<(), Fault> {
        if changes.keys().any(|name| name.starts_with(PAST_KEYS)) {
            let past = self.names().filter(|name| name.starts_with(PAST_KEYS));
            let spare = past.collect::<Vec<_>>().into_iter().rev().skip(MAX_PAST_KEYS);
            changes.extend(spare.map(|name| (name.into(), None)));
        }
        // A vault writes some records again with each policy, and most commits are small.
        while self.total > 2 * (self.live + FULL_SEGMENT) && self.segments.clone().count() > 1 {
            self.clean_oldest()?;
        }
        let size = |(name, record): (&String, &Option<Vec<u8>>)| {
            entry_len(name, record.as_ref().map_or(0, Vec::len))
        };
        let mut entries = Vec::with_capacity(changes.iter().map(size).sum());
        changes.into_iter().for_each(|(name, record)| put(&mut entries, &name, record.as_deref()));
        self.append(&entries)
    }

    fn append(&mut self, entries: &[u8]) -> Result<(), Fault> {
        if entries.is_empty() {
            return Ok(());
        }
        if self.newest.size()? >= FULL_SEGMENT {
            let next = self.segments.end() + 1;
            let newest = create_segment(&self.platform, &self.name, next)?;
            self.set_segments(*self.segments.start()..=next)?;
            self.newest = newest;
        }
        let end = self.newest.size()?;
        self.newest.write(end, entries)?;
        self.note(*self.segments.end(), end, entries)
    }

    /// Moves what is still current from the oldest segment to the newest, and removes that segment.
    fn clean_oldest(&mut self) -> Result<(), Fault> {
        let oldest = *self.segments.start();
        let (bytes, mut kept) = (self.read_segment(oldest)?, Vec::new());
        for (name, place) in self.index.iter().filter(|(_, place)| place.segment == oldest) {
            put(&mut kept, name, Some(&bytes[place.offset as usize..][..place.len as usize]));
        }
        self.append(&kept)?;
        self.set_segments(oldest + 1..=*self.segments.end())?;
        (self.total, self.reading) = (self.total - bytes.len(), None);
        delete_segment(&self.platform, &self.name, oldest)
    }

    /// Indexes entries that begin at `start` in `segment`.
    fn note(&mut self, segment: u32, start: usize, entries: &[u8]) -> Result<(), Fault> {
        let mut rest = entries;
        while !rest.is_empty() {
            let (name, len) = take_entry(&mut rest).ok_or_else(|| lost("entry"))?;
            let earlier = match len {
                None => self.index.remove(name),
                Some(len) => {
                    let offset = (start + entries.len() - rest.len()) as u32 - len;
                    self.live += entry_len(name, len as usize);
                    self.index.insert(name.into(), Place { segment, offset, len })
                }
            };
            self.live -= earlier.map_or(0, |place| entry_len(name, place.len as usize));
        }
        self.total += entries.len();
        Ok(())
    }

    fn set_segments(&mut self, segments: RangeInclusive<u32>) -> Result<(), Fault> {
        self.head.write(0, &head_bytes(&self.root, &segments))?;
        self.segments = segments;
        Ok(())
    }

    fn read_segment(&mut self, segment: u32) -> Result<Vec<u8>, Fault> {
        let object = self.segment(segment)?;
        let mut bytes = vec![0; object.size()?];
        object.read(0, &mut bytes).map(|()| bytes)
    }

    fn segment(&mut self, segment: u32) -> Result<&mut P::Object, Fault> {
        if segment == *self.segments.end() {
            return Ok(&mut self.newest);
        }
        let object = match self.reading.take().filter(|(open, _)| *open == segment) {
            Some((_, object)) => object,
            None => open_segment(&self.platform, &self.name, segment)?,
        };
        Ok(&mut self.reading.insert((segment, object)).1)
    }
}

fn object_name(handle: &Secret) -> String {
    sign::digest(handle.expose())[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

fn open_segment<P: Platform>(platform: &P, name: &str, segment: u32) -> Result<P::Object, Fault> {
    platform.open(&format!("{name}/{segment}"))?.ok_or_else(|| lost("segment"))
}

/// One that the head does not name yet may be left from a power cut.
fn create_segment<P: Platform>(platform: &P, name: &str, segment: u32) -> Result<P::Object, Fault> {
    delete_segment(platform, name, segment)?;
    platform.create(&format!("{name}/{segment}"), &[])
}

/// It need not exist.
fn delete_segment<P: Platform>(platform: &P, name: &str, segment: u32) -> Result<(), Fault> {
    platform.open(&format!("{name}/{segment}"))?.map_or(Ok(()), Object::delete)
}

fn head_bytes(root: &Secret, segments: &RangeInclusive<u32>) -> Vec<u8> {
    let [first, last] = [segments.start(), segments.end()].map(|number| number.to_be_bytes());
    [&[VERSION][..], &first, &last, root.expose()].concat()
}

fn read_head(head: &mut impl Object) -> Result<(Secret, RangeInclusive<u32>), Fault> {
    let mut bytes = [0; 41];
    head.read(0, &mut bytes)?;
    let [version, a, b, c, d, e, f, g, h, root @ ..] = bytes;
    if version != VERSION {
        return Err(Fault::Record("head".into(), FormatError::Version(version)));
    }
    Ok((
        Secret::from_bytes(root),
        u32::from_be_bytes([a, b, c, d])..=u32::from_be_bytes([e, f, g, h]),
    ))
}

fn entry_len(name: &str, len: usize) -> usize {
    5 + name.len() + len
}

fn put(entries: &mut Vec<u8>, name: &str, record: Option<&[u8]>) {
    entries.push(u8::try_from(name.len()).expect("a vault's records have short names"));
    entries.extend(record.map_or(REMOVED, |record| record.len() as u32).to_be_bytes());
    entries.extend_from_slice(name.as_bytes());
    entries.extend_from_slice(record.unwrap_or_default());
}

/// Gives an entry's name and its record's length, and moves past it.
fn take_entry<'a>(entries: &mut &'a [u8]) -> Option<(&'a str, Option<u32>)> {
    let ([name_len, len @ ..], rest) = entries.split_first_chunk::<5>()?;
    let (name, rest) = rest.split_at_checked((*name_len).into())?;
    let len = Some(u32::from_be_bytes(*len)).filter(|len| *len != REMOVED);
    *entries = rest.get(len.unwrap_or(0) as usize..)?;
    Some((str::from_utf8(name).ok()?, len))
}

fn lost(what: &str) -> Fault {
    Fault::Tee(format!(
        "a {what} of the vault's secure storage is missing or damaged\nhint: check that \
         tee-supplicant has its own folder; if that is lost, revoke this node and add it again"
    ))
}

#[cfg(all(test, feature = "std"))]
mod tests {
    use sealmq_seal::OsRandom;

    use super::*;
    use crate::MemoryPlatform;

    type Memory = MemoryPlatform<OsRandom>;

    fn open(platform: &Memory) -> Result<Store<Memory>, Fault> {
        Store::open_or_create(platform.clone(), &Secret::from_bytes([1; 32]))
    }

    fn platform() -> Memory {
        MemoryPlatform { disk: Default::default(), random: OsRandom }
    }

    #[test]
    fn each_commit_is_all_or_nothing_wherever_the_power_is_cut_and_old_records_are_cleared() {
        let (platform, mut random) = (platform(), fastrand::Rng::with_seed(1));
        let (mut model, root) = (BTreeMap::new(), open(&platform).unwrap().root);
        for _ in 0..200 {
            let mut store = open(&platform).unwrap();
            let names: Vec<_> = store.names().map(String::from).collect();
            let held = names.into_iter().map(|name| (name.clone(), store.load(&name).unwrap()));
            assert!(held.eq(model.clone()) && store.root.expose() == root.expose());
            platform.disk.changes_left.set(Some(random.usize(..20)));
            loop {
                let change = |_| {
                    let record =
                        (random.u8(..5) > 0).then(|| vec![random.u8(..); random.usize(..9000)]);
                    (format!("record/{}", random.u8(..40)), record)
                };
                let changes: BTreeMap<_, _> = (0..3).map(change).collect();
                if store.commit(changes.clone()).is_err() {
                    break;
                }
                model.extend(changes);
                model.retain(|_, record| record.is_some());
            }
            platform.disk.changes_left.set(None);
        }
        assert!(platform.disk.objects.borrow().values().map(Vec::len).sum::<usize>() < 800_000);
        Store::erase(&platform, &Secret::from_bytes([1; 32])).unwrap();
        assert!(platform.disk.objects.borrow().is_empty());
    }

    #[test]
    fn a_store_does_not_open_twice_or_with_any_segment_missing() {
        let platform = platform();
        let mut store = open(&platform).unwrap();
        for name in ["a", "b", "c"] {
            store.commit([(name.into(), Some(vec![0; FULL_SEGMENT]))].into()).unwrap();
        }
        assert!(open(&platform).is_err());
        drop(store);
        let whole = platform.disk.objects.take();
        assert_eq!(whole.len(), 4);
        for missing in whole.keys().skip(1) {
            platform.disk.objects.replace(whole.clone());
            platform.disk.objects.borrow_mut().remove(missing);
            assert!(open(&platform).err().unwrap().to_string().contains("missing or damaged"));
        }
    }

    #[test]
    fn only_the_newest_channel_keys_are_kept() {
        let mut store = open(&platform()).unwrap();
        let name = |epoch| format!("{PAST_KEYS}{}", 1_800_000_000 + epoch);
        store
            .commit((0..MAX_PAST_KEYS + 9).map(|epoch| (name(epoch), Some(vec![]))).collect())
            .unwrap();
        store.commit([(name(9999), Some(vec![]))].into()).unwrap();
        assert_eq!(store.names().next(), Some(&*name(9)));
    }
}
