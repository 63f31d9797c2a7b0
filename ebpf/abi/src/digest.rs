//! The hash behind map keys and seals. It takes eight bytes at a step, which a BPF loop can afford.

use crate::{Replay, Variant};

#[derive(Clone, Copy)]
pub struct Digest(pub u64);

impl Digest {
    /// Where every [`private_key`] starts.
    pub const PRIVATE: Self = Self(1);

    /// Each step is a bijection, so inputs that differ in one word never collide.
    #[inline(always)]
    #[must_use]
    pub const fn word(self, word: u64) -> Self {
        let mixed = (self.0 ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self(mixed ^ mixed >> 32)
    }

    #[inline(always)]
    #[must_use]
    pub const fn name_byte(self, byte: u8) -> Self {
        self.word(lower_case(byte as u64))
    }

    /// Takes `bytes` as little-endian words, the last one padded with zeros.
    #[must_use]
    pub fn bytes(self, bytes: &[u8]) -> Self {
        bytes.chunks(8).fold(self, |digest, chunk| {
            let mut word = [0; 8];
            word[..chunk.len()].copy_from_slice(chunk);
            digest.word(u64::from_le_bytes(word))
        })
    }

    /// Begins the seal of the answer under `key`; the body's words follow.
    #[inline(always)]
    pub const fn seal(key: u64, replay: &Replay) -> Self {
        let Replay { label, rotation, .. } = replay;
        let times = (replay.fresh_ms as u64) << 32 | replay.refresh_ms as u64;
        let shape = (replay.message_len as u64) << 48
            | (replay.ttl_count as u64) << 32
            | (rotation.offset as u64) << 16
            | (rotation.record_len as u64) << 8
            | rotation.count as u64;
        Self(key).word(replay.stored_at).word(times).word(label.word()).word(shape)
    }
}

/// The key of an answer, from the digest of its lower-case name under the control map's seed.
/// Variants of one question never share a key; other collisions are found by comparing questions.
#[inline(always)]
pub const fn answer_key(name: Digest, type_and_class: [u8; 4], variant: Variant) -> u64 {
    let variant = (variant.scope as u64) << 16
        | (variant.dnssec_ok as u64) << 8
        | variant.checking_disabled as u64;
    name.word(variant << 32 | u32::from_le_bytes(type_and_class) as u64).0
}

/// The key of a name in the map `nodedns_private`. It takes the name's bytes last to first, so one
/// pass over a name meets the key of every zone that the name is in.
pub fn private_key(name: &[u8]) -> u64 {
    name.iter().rev().fold(Digest::PRIVATE, |digest, &byte| digest.name_byte(byte)).0
}

/// Lowers the ASCII letters in eight bytes of a name. Length bytes, at most 63, are not letters.
#[inline(always)]
pub const fn lower_case(word: u64) -> u64 {
    const EACH: u64 = 0x0101_0101_0101_0101;
    let low_bits = word & (EACH * 0x7f);
    let from_a = low_bits + EACH * (0x80 - b'A' as u64);
    let past_z = low_bits + EACH * (0x7f - b'Z' as u64);
    word | (from_a & !past_z & !word & (EACH * 0x80)) >> 2
}

#[cfg(test)]
mod tests {
    #[test]
    fn lower_case_changes_letters_alone() {
        for pair in 0..=u16::MAX {
            let [a, b] = pair.to_le_bytes();
            let bytes = [a, b, b, a, a, a, b, b];
            let lowered = super::lower_case(u64::from_le_bytes(bytes)).to_le_bytes();
            assert_eq!(lowered, bytes.map(|byte| byte.to_ascii_lowercase()));
        }
    }
}
