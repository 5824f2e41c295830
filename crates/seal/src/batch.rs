//! One signature over up to 64 envelopes, through a Merkle tree.

use alloc::vec::Vec;

use sealmq_wire::Refusal;
use sealmq_wire::envelope::{ChannelEnvelope, MAX_LEAVES, Proof};
use sealmq_wire::policy::SiteId;
use sha2::{Digest, Sha256};

use crate::sign::{SigningKey, VerifyingKey};

type Hash = [u8; 32];

const PURPOSE: &str = "batch";
/// From this length BLAKE3 hashes several chunks at once, and beats SHA-256 by up to three times.
const LONG_LEAF: usize = 4096;
/// The leaves' level and the six above it.
const LEVELS: usize = MAX_LEAVES.ilog2() as usize + 1;

/// The envelopes that will share a signature.
#[derive(Default)]
pub struct Batch {
    levels: [Vec<Hash>; LEVELS],
}

/// A signed [`Batch`].
pub struct SignedBatch<'a> {
    batch: &'a mut Batch,
    signature: [u8; 64],
}

/// Verifies one gateway's envelopes. It remembers the nodes that the last signature vouched for,
/// so the rest of that batch costs one or two hashes each.
pub struct Verifier {
    site: SiteId,
    key: VerifyingKey,
    signed: Option<([u8; 64], u8)>,
    /// The trusted nodes, in heap order: the root is 1, and the children of `n` are `2n`, `2n + 1`.
    trusted: [Option<Hash>; 2 * MAX_LEAVES],
}

/// An envelope that its gateway signed, on the topic that it came on. [`Verifier::verify`] is the
/// only source of one.
pub struct Verified<'a>(ChannelEnvelope<'a>);

impl Batch {
    /// Adds an envelope's header, ciphertext and tag.
    ///
    /// # Panics
    /// If it [`is_full`](Self::is_full).
    pub fn push(&mut self, topic: &str, sealed: &[u8]) {
        assert!(!self.is_full());
        self.levels[0].push(leaf(topic, sealed));
    }

    /// Whether it must be signed before it takes another.
    pub fn is_full(&self) -> bool {
        self.levels[0].len() == MAX_LEAVES
    }

    /// Signs it, unless it is empty. It is empty again once the result is dropped.
    pub fn sign(&mut self, site: &SiteId, key: &SigningKey) -> Option<SignedBatch<'_>> {
        for level in 1..LEVELS {
            let (below, above) = self.levels.split_at_mut(level);
            above[0].extend(below[level - 1].chunks(2).map(|pair| match pair {
                [left, right] => node(left, right),
                _ => pair[0],
            }));
        }
        let root = self.levels[LEVELS - 1].first()?;
        let signature =
            key.sign_digest(PURPOSE, site, &statement(self.levels[0].len() as u8, root));
        Some(SignedBatch { batch: self, signature })
    }
}

impl SignedBatch<'_> {
    /// The length of the proof for the envelope that was pushed at `index`.
    pub fn proof_len(&self, index: usize) -> usize {
        Proof::len_for(index, self.batch.levels[0].len())
    }

    /// Appends that proof.
    pub fn put_proof(&self, index: usize, out: &mut Vec<u8>) {
        let count = self.batch.levels[0].len();
        for (level, sibling) in Proof::path(index, count) {
            out.extend_from_slice(&self.batch.levels[level][sibling]);
        }
        out.extend_from_slice(&self.signature);
        out.extend_from_slice(&[index as u8, count as u8]);
    }
}

impl Drop for SignedBatch<'_> {
    fn drop(&mut self) {
        self.batch.levels.iter_mut().for_each(Vec::clear);
    }
}

impl Verifier {
    /// A verifier for the gateway that has `key`.
    pub fn new(site: SiteId, key: VerifyingKey) -> Self {
        Self { site, key, signed: None, trusted: [None; 2 * MAX_LEAVES] }
    }

    /// Checks that the gateway signed `envelope` on `topic`, and that no byte of its proof differs.
    pub fn verify<'a>(
        &mut self,
        topic: &str,
        envelope: ChannelEnvelope<'a>,
    ) -> Result<Verified<'a>, Refusal> {
        let proof = envelope.proof;
        let (index, count) = (usize::from(proof.index), usize::from(proof.count));
        let known = self.signed == Some((*proof.signature, proof.count));
        let trusted = |place: usize| self.trusted[place].filter(|_| known);

        let mut learned = [(0, [0; 32]); 2 * LEVELS];
        let mut learn = learned.iter_mut();
        let mut siblings = Proof::path(index, count).zip(proof.siblings).peekable();
        let (mut place, mut hash) = (MAX_LEAVES + index, leaf(topic, envelope.sealed));
        for level in 0..LEVELS - 1 {
            let sibling = siblings.next_if(|((at, _), _)| *at == level).map(|(_, hash)| *hash);
            // Both children are trusted, so their parent is known without hashing them.
            let parent = trusted(place / 2)
                .filter(|_| trusted(place) == Some(hash) && trusted(place ^ 1) == sibling);
            for (entry, slot) in [Some((place, hash)), sibling.map(|hash| (place ^ 1, hash))]
                .into_iter()
                .flatten()
                .zip(&mut learn)
            {
                *slot = entry;
            }
            hash = parent.unwrap_or_else(|| match sibling {
                Some(sibling) if place % 2 == 0 => node(&hash, &sibling),
                Some(sibling) => node(&sibling, &hash),
                None => hash,
            });
            place /= 2;
        }

        if trusted(1) != Some(hash) {
            let statement = statement(proof.count, &hash);
            self.key.verify_digest(PURPOSE, &self.site, &statement, proof.signature)?;
            self.signed = Some((*proof.signature, proof.count));
            self.trusted = [None; 2 * MAX_LEAVES];
            self.trusted[1] = Some(hash);
        }
        for (place, hash) in learned.into_iter().take_while(|(place, _)| *place != 0) {
            self.trusted[place] = Some(hash);
        }
        Ok(Verified(envelope))
    }
}

impl<'a> Verified<'a> {
    /// The envelope.
    pub fn envelope(&self) -> &ChannelEnvelope<'a> {
        &self.0
    }
}

fn leaf(topic: &str, sealed: &[u8]) -> Hash {
    let ([high, low], long) = ((topic.len() as u16).to_be_bytes(), sealed.len() >= LONG_LEAF);
    let leaf =
        Sha256::new().chain_update([if long { 3 } else { 0 }, high, low]).chain_update(topic);
    if long {
        leaf.chain_update(blake3::hash(sealed).as_bytes())
    } else {
        leaf.chain_update(sealed)
    }
    .finalize()
    .into()
}

fn node(left: &Hash, right: &Hash) -> Hash {
    Sha256::new().chain_update([1]).chain_update(left).chain_update(right).finalize().into()
}

fn statement(count: u8, root: &Hash) -> Hash {
    Sha256::new().chain_update([2, count]).chain_update(root).finalize().into()
}
