//! A portable filter's first line: its parameters, and the checksum that guards them.
//!
//! A wrong `m`, `k` or seed would turn members into "absent", so the checksum covers these too.

use std::num::NonZero;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::KeyType;
use crate::{Error, sizing};

const VERSION: &str = "forestall-1";

/// Double hashing errs far above its plan in filters smaller than this.
const BITS_MIN: u64 = 1 << 15;

/// JavaScript reads larger numbers inexactly.
const SEED_MAX: u64 = (1 << 53) - 1;

/// The parameters of a portable filter.
#[derive(Debug, Clone, PartialEq)]
pub struct PortableHeader {
    version: String,
    bloom: BloomParameters,
    key_type: KeyType,
}

impl PortableHeader {
    /// The version tag, which is `forestall-1` in the files that this release writes.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// Whether this release knows the tag, and so knows how the keys were hashed.
    pub fn is_known_version(&self) -> bool {
        self.version == VERSION
    }

    /// The number of keys that the filter was sized for: `n`.
    pub fn planned_keys(&self) -> u64 {
        self.bloom.n
    }

    /// The false-positive rate that it was sized for: `p`.
    pub fn planned_rate(&self) -> f64 {
        self.bloom.p
    }

    /// The number of bits: `m`.
    #[inline]
    pub fn bits(&self) -> u64 {
        self.bloom.m.get()
    }

    /// The number of bits that a key sets: `k`.
    #[inline]
    pub fn probes(&self) -> u8 {
        self.bloom.k.get()
    }

    /// The hash seed: `s`.
    #[inline]
    pub fn seed(&self) -> u64 {
        self.bloom.s
    }

    /// What the keys spell. Files that do not say hold [`KeyType::Text`].
    pub fn key_type(&self) -> KeyType {
        self.key_type
    }

    pub(super) fn plan(keys: u64, rate: f64, seed: u64) -> Result<Self, Error> {
        if seed > SEED_MAX {
            return Err(Error::InvalidSetting(format!(
                "a seed must be at most {SEED_MAX}, so that JavaScript reads it exactly, not {seed}"
            )));
        }
        let ideal = sizing::ideal_bits(keys, rate)?.ceil() as u64;
        let bloom = BloomParameters {
            n: keys,
            p: rate,
            m: NonZero::new(sizing::next_prime(ideal.max(BITS_MIN))).expect("a prime is not zero"),
            k: NonZero::new(sizing::ideal_probes(rate)).expect("there is at least one probe"),
            s: seed,
        };
        Ok(Self { version: VERSION.to_owned(), bloom, key_type: KeyType::default() })
    }

    pub(super) fn set_key_type(&mut self, key_type: KeyType) {
        self.key_type = key_type;
    }

    /// Reads the first line, and returns the checksum that it claims, if any.
    pub(super) fn parse(line: &[u8]) -> Result<(Self, Option<u64>), Error> {
        let HeaderLine { version, bloom, forestall } =
            serde_json::from_slice(line).map_err(|error| {
                // A later version may have other fields. That is a reason to upgrade, not damage.
                match serde_json::from_slice::<VersionTag>(line) {
                    Ok(VersionTag { version }) if version != VERSION => {
                        Error::UnknownVersion(version)
                    }
                    _ => {
                        Error::damaged(format!("its first line is not a filter's header ({error})"))
                    }
                }
            })?;
        let key_type = forestall.as_ref().map(|extras| extras.key).unwrap_or_default();
        let checksum = forestall.map(|extras| parse_checksum(&extras.xxh64)).transpose()?;
        let header = Self { version, bloom, key_type };
        if header.is_known_version() && checksum.is_none() {
            return Err(Error::damaged("its header has lost its checksum"));
        }
        Ok((header, checksum))
    }

    /// The first line, without its line feed. Its length does not depend on `checksum`.
    pub(super) fn to_line(&self, checksum: u64) -> Vec<u8> {
        let extras = Extras { key: self.key_type, xxh64: format!("{checksum:016x}") };
        let line = HeaderLine {
            version: self.version.clone(),
            bloom: self.bloom,
            forestall: Some(extras),
        };
        serde_json::to_vec(&line).expect("strings and numbers always serialise")
    }

    /// Hashes the parameters, then `text` with that as the seed: no reader needs a streaming hash.
    pub(super) fn checksum(&self, text: &[u8]) -> u64 {
        let BloomParameters { n, p, s, .. } = self.bloom;
        let numbers = [n, p.to_bits(), self.bits(), self.probes().into(), s];
        let mut parameters = numbers.map(u64::to_le_bytes).concat();
        parameters.extend_from_slice(self.key_type.name().as_bytes());
        XxHash64::oneshot(XxHash64::oneshot(0, &parameters), text)
    }
}

fn parse_checksum(hex: &str) -> Result<u64, Error> {
    u64::from_str_radix(hex, 16)
        .map_err(|_| Error::damaged(format!("its checksum {hex:?} is not hexadecimal")))
}

#[derive(Serialize, Deserialize)]
struct HeaderLine {
    version: String,
    bloom: BloomParameters,
    forestall: Option<Extras>,
}

#[derive(Deserialize)]
struct VersionTag {
    version: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct BloomParameters {
    n: u64,
    p: f64,
    m: NonZero<u64>,
    k: NonZero<u8>,
    s: u64,
}

/// Our additions to the header, under a name of their own so that other readers skip them.
#[derive(Serialize, Deserialize)]
struct Extras {
    #[serde(with = "StoredKeyType")]
    key: KeyType,
    xxh64: String,
}

/// Keeps serde out of the public type.
#[derive(Serialize, Deserialize)]
#[serde(remote = "KeyType", rename_all = "lowercase")]
enum StoredKeyType {
    Text,
    Int,
    Uuid,
}
