//! Which of the inventory's keys a listing has met, in four bytes a key: a Bloom filter.
//!
//! About one absent key in 170,000 is taken for present. Each listing hashes differently, so the next one finds it.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

const BITS_PER_KEY: u64 = 32;
const HASHES: u64 = 8;
const MIN_WORDS: u64 = 4096;
const MAX_WORDS: u64 = 16 << 20;

pub struct SeenKeys {
    words: Vec<AtomicU64>,
    hasher: RandomState,
}

impl SeenKeys {
    pub fn with_room_for(keys: u64) -> SeenKeys {
        let words = (keys * BITS_PER_KEY / 64).clamp(MIN_WORDS, MAX_WORDS);
        SeenKeys { words: (0..words).map(|_| AtomicU64::new(0)).collect(), hasher: RandomState::new() }
    }

    fn bits(&self, key: &str) -> impl Iterator<Item = (&AtomicU64, u64)> {
        let (hash, bits) = (self.hasher.hash_one(key), self.words.len() as u128 * 64);
        (0..HASHES).map(move |round| {
            let mixed = hash.wrapping_add(round.wrapping_mul(hash.rotate_left(32) | 1));
            let bit = ((u128::from(mixed) * bits) >> 64) as usize;
            (&self.words[bit / 64], 1 << (bit % 64))
        })
    }

    pub fn insert(&self, key: &str) {
        for (word, mask) in self.bits(key) {
            word.fetch_or(mask, Relaxed);
        }
    }

    pub fn contains(&self, key: &str) -> bool {
        self.bits(key).all(|(word, mask)| word.load(Relaxed) & mask != 0)
    }
}
