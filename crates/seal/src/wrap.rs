//! Keys in transit: HPKE with X-Wing, under the sender's signature. HPKE alone says nothing of who
//! sent a key, so a broker could plant its own.

use alloc::vec::Vec;
use core::convert::Infallible;

use hpke::aead::ChaCha20Poly1305;
use hpke::kdf::HkdfSha256;
use hpke::kem::XWing;
use hpke::rand_core::{TryCryptoRng, TryRng, utils};
use hpke::{Deserializable, Kem, OpModeR, OpModeS, Serializable};
use sealmq_wire::message::{Purpose, Signed, Wrap, WrapLabel};
use sealmq_wire::policy::SiteId;
use sealmq_wire::{MemberId, Micros, Refusal, versioned};
use serde::Serialize;
use serde::de::DeserializeOwned;
use zeroize::Zeroizing;

use crate::sign::{SigningKey, VerifyingKey};
use crate::{Random, Secret};

/// The private key that opens wraps.
pub struct WrappingKey(<XWing as Kem>::PrivateKey);

/// What a recipient demands of a wrap.
#[derive(Debug, Clone, Copy)]
pub struct Expected<'a> {
    /// The site.
    pub site: &'a SiteId,
    /// The key of the gateway that must have made it.
    pub issuer: &'a VerifyingKey,
    /// The recipient's own number.
    pub recipient: MemberId,
    /// What it must hold.
    pub purpose: Purpose,
    /// The epoch that it must be for.
    pub epoch: u32,
    /// The time, which must be before its expiry.
    pub now: Micros,
}

/// Whether `bytes` are an X-Wing public key.
pub fn is_public_key(bytes: &[u8]) -> bool {
    <XWing as Kem>::PublicKey::from_bytes(bytes).is_ok()
}

/// Encrypts `keys` to the holder of the public key `to`, and signs the result.
pub fn wrap(
    site: &SiteId,
    signer: &SigningKey,
    label: WrapLabel,
    to: &[u8],
    keys: &impl Serialize,
    random: &mut impl Random,
) -> Result<Signed<Wrap>, Refusal> {
    let to = <XWing as Kem>::PublicKey::from_bytes(to).map_err(|_| Refusal::Malformed)?;
    let (encapsulated, ciphertext) =
        hpke::single_shot_seal_with_rng::<ChaCha20Poly1305, HkdfSha256, XWing>(
            &OpModeS::Base,
            &to,
            &versioned::encode(&(site, label)),
            &Zeroizing::new(versioned::encode(keys)),
            &[],
            &mut Generator(random),
        )
        .map_err(|_| Refusal::Malformed)?;
    Ok(signer
        .sign(site, &Wrap { label, encapsulated: encapsulated.to_bytes().to_vec(), ciphertext }))
}

impl WrappingKey {
    /// The key that `seed` stands for.
    pub fn from_seed(seed: &Secret) -> Self {
        Self(XWing::derive_keypair(seed.expose()).0)
    }

    /// Its public half.
    pub fn public(&self) -> Vec<u8> {
        XWing::sk_to_pk(&self.0).to_bytes().to_vec()
    }

    /// Verifies a wrap and opens it.
    pub fn open<T: DeserializeOwned>(
        &self,
        signed: &Signed<Wrap>,
        expected: Expected<'_>,
    ) -> Result<T, Refusal> {
        let Wrap { label, encapsulated, ciphertext } =
            expected.issuer.verify(expected.site, signed)?;
        if (label.recipient, label.purpose) != (expected.recipient, expected.purpose) {
            return Err(Refusal::Forbidden);
        }
        if label.epoch != expected.epoch || label.expires <= expected.now {
            return Err(Refusal::Stale);
        }
        let keys =
            <XWing as Kem>::EncappedKey::from_bytes(&encapsulated).and_then(|encapsulated| {
                hpke::single_shot_open::<ChaCha20Poly1305, HkdfSha256, XWing>(
                    &OpModeR::Base,
                    &self.0,
                    &encapsulated,
                    &versioned::encode(&(expected.site, label)),
                    &ciphertext,
                    &[],
                )
            });
        Ok(versioned::decode(&Zeroizing::new(keys.map_err(|_| Refusal::BadTag)?))?)
    }
}

/// A [`Random`] in the shape that `hpke` takes.
struct Generator<'a, R>(&'a mut R);

impl<R: Random> TryRng for Generator<'_, R> {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        utils::next_word_via_fill(self)
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        utils::next_word_via_fill(self)
    }

    fn try_fill_bytes(&mut self, out: &mut [u8]) -> Result<(), Infallible> {
        self.0.fill(out);
        Ok(())
    }
}

impl<R: Random> TryCryptoRng for Generator<'_, R> {}
