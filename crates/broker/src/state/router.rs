//! Which subscriptions match a topic: a trie of filters behind a cache of answers.

use foldhash::HashMap;
use sealmq_mqtt::QoS;
use sealmq_store::Position;
use sealmq_wire::topic::is_control;
use slab::Slab;

use super::Slot;
use super::subject::is_bulletin;

/// The cache starts again once it has taken this much. That is room for 200,000 ordinary topics.
const CACHE_BYTES: usize = 48 << 20;
const ROOT: usize = 0;

/// One subscription, as routing needs it.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub slot: Slot,
    /// The subscription identifier, or 0.
    pub id: u32,
    /// It is owed the messages from here on.
    pub since: Position,
    pub qos: QoS,
    pub no_local: bool,
    pub keep_retain: bool,
}

/// The members of a shared subscription.
pub(crate) struct Group {
    name: Box<str>,
    /// Stands for the group in the log.
    pub tag: u32,
    pub members: Vec<Target>,
    /// Whose turn it is.
    pub turn: usize,
}

/// The subscriptions that match a topic.
#[derive(Default)]
pub(crate) struct Matches {
    /// Sorted by slot.
    pub targets: Vec<Target>,
    /// Keys into [`Router::groups`].
    pub groups: Vec<usize>,
}

pub(crate) struct Router {
    pub groups: Slab<Group>,
    nodes: Slab<Node>,
    cache: HashMap<Box<str>, (u64, Matches)>,
    cache_bytes: usize,
    /// Rises with each change, which outdates every cached answer without visiting it.
    generation: u64,
    /// Whether bulletins are kept from first-level wildcards.
    sealed: bool,
}

#[derive(Default)]
struct Node {
    children: HashMap<Box<str>, usize>,
    /// Sorted by slot.
    targets: Vec<Target>,
    groups: Vec<usize>,
}

impl Router {
    pub fn new(sealed: bool) -> Self {
        let mut nodes = Slab::new();
        nodes.insert(Node::default());
        Self {
            groups: Slab::new(),
            nodes,
            cache: HashMap::default(),
            cache_bytes: 0,
            generation: 1,
            sealed,
        }
    }

    /// Adds a subscription, or replaces the one that its session has for this filter.
    pub fn insert(&mut self, filter: &str, target: Target) {
        self.generation += 1;
        let (group, plain) = split_shared(filter);
        let mut node = ROOT;
        for level in plain.split('/') {
            node = self.nodes[node].children.get(level).copied().unwrap_or_else(|| {
                let child = self.nodes.insert(Node::default());
                self.nodes[node].children.insert(level.into(), child);
                child
            });
        }
        let list = match group {
            None => &mut self.nodes[node].targets,
            Some(name) => {
                let key = self.find_group(node, name).unwrap_or_else(|| {
                    let tag = crc32fast::hash(filter.as_bytes());
                    let group = Group { name: name.into(), tag, members: Vec::new(), turn: 0 };
                    let key = self.groups.insert(group);
                    self.nodes[node].groups.push(key);
                    key
                });
                &mut self.groups[key].members
            }
        };
        match list.binary_search_by_key(&target.slot, |other| other.slot) {
            Ok(at) => list[at] = target,
            Err(at) => list.insert(at, target),
        }
    }

    pub fn remove(&mut self, filter: &str, slot: Slot) {
        self.generation += 1;
        let (group, plain) = split_shared(filter);
        let mut path = Vec::new();
        let mut node = ROOT;
        for level in plain.split('/') {
            let Some(&child) = self.nodes[node].children.get(level) else { return };
            path.push((node, level, child));
            node = child;
        }
        let leave = |list: &mut Vec<Target>| {
            if let Ok(at) = list.binary_search_by_key(&slot, |other| other.slot) {
                list.remove(at);
            }
        };
        match group.map(|name| self.find_group(node, name)) {
            None => leave(&mut self.nodes[node].targets),
            Some(None) => {}
            Some(Some(key)) => {
                leave(&mut self.groups[key].members);
                if self.groups[key].members.is_empty() {
                    self.groups.remove(key);
                    self.nodes[node].groups.retain(|other| *other != key);
                }
            }
        }
        for (parent, level, child) in path.into_iter().rev() {
            let Node { children, targets, groups } = &self.nodes[child];
            if !(children.is_empty() && targets.is_empty() && groups.is_empty()) {
                break;
            }
            self.nodes.remove(child);
            self.nodes[parent].children.remove(level);
        }
    }

    /// Replaces `out` with the matches of `topic`.
    #[inline]
    pub fn resolve(&mut self, topic: &str, out: &mut Matches) {
        match self.cache.get(topic) {
            Some((generation, matches)) if *generation == self.generation => out.copy(matches),
            _ => self.resolve_afresh(topic, out),
        }
    }

    fn resolve_afresh(&mut self, topic: &str, out: &mut Matches) {
        out.targets.clear();
        out.groups.clear();
        let reserved = topic.starts_with('$') || is_control(topic); // [MQTT-4.7.2-1]
        let reserved = reserved || self.sealed && is_bulletin(topic);
        self.collect(&self.nodes[ROOT], Some(topic), !reserved, out);
        out.targets.sort_by_key(|target| target.slot);
        if self.cache_bytes > CACHE_BYTES {
            self.cache.clear();
            self.cache_bytes = 0;
        }
        let entry = match self.cache.get_mut(topic) {
            Some(entry) => entry,
            None => {
                self.cache_bytes += topic.len() + 128;
                self.cache.entry(topic.into()).or_default()
            }
        };
        self.cache_bytes -= entry.1.footprint();
        entry.0 = self.generation;
        entry.1.targets.reserve_exact(out.targets.len().saturating_sub(entry.1.targets.len()));
        entry.1.copy(out);
        self.cache_bytes += entry.1.footprint();
    }

    fn collect(&self, node: &Node, rest: Option<&str>, wildcards: bool, out: &mut Matches) {
        let child = |level: &str| node.children.get(level).map(|&key| &self.nodes[key]);
        let ends = [child("#").filter(|_| wildcards), rest.is_none().then_some(node)];
        for end in ends.into_iter().flatten() {
            out.targets.extend_from_slice(&end.targets);
            out.groups.extend_from_slice(&end.groups);
        }
        let Some(rest) = rest else { return };
        let (level, rest) = rest.split_once('/').map_or((rest, None), |(a, b)| (a, Some(b)));
        for next in [child(level), child("+").filter(|_| wildcards)].into_iter().flatten() {
            self.collect(next, rest, true, out);
        }
    }

    /// Whether a shared subscription has any member.
    pub fn has_group(&self, filter: &str) -> bool {
        let (name, plain) = split_shared(filter);
        let child = |node: usize, level| self.nodes[node].children.get(level).copied();
        let node = plain.split('/').try_fold(ROOT, child);
        node.zip(name).is_some_and(|(node, name)| self.find_group(node, name).is_some())
    }

    fn find_group(&self, node: usize, name: &str) -> Option<usize> {
        self.nodes[node].groups.iter().copied().find(|&key| *self.groups[key].name == *name)
    }
}

impl Matches {
    #[inline]
    fn copy(&mut self, other: &Self) {
        self.targets.clone_from(&other.targets);
        self.groups.clone_from(&other.groups);
    }

    fn footprint(&self) -> usize {
        self.targets.capacity() * size_of::<Target>() + self.groups.capacity() * size_of::<usize>()
    }
}

/// Splits `$share/NAME/FILTER` into its name and filter. Any other filter has no name.
pub(crate) fn split_shared(filter: &str) -> (Option<&str>, &str) {
    match filter.strip_prefix("$share/") {
        None => (None, filter),
        Some(rest) => rest.split_once('/').map_or((Some(rest), ""), |(a, b)| (Some(a), b)),
    }
}

/// Whether a filter, shared or not, has the syntax of sections 4.7.1 and 4.8.2.
pub(crate) fn is_valid_filter(filter: &str) -> bool {
    let (group, filter) = split_shared(filter);
    let misplaced = |level: &str| level.len() > 1 && level.contains(['+', '#']);
    group.is_none_or(|name| !name.is_empty() && !name.contains(['+', '#']))
        && !filter.is_empty()
        && !filter.contains("#/")
        && !filter.split('/').any(misplaced)
}
