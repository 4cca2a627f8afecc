//! A map by position that keeps neighbours together.

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, Hasher},
};

use rustc_hash::FxBuildHasher;

/// A full window is larger than a core's cache, and its rows come and go in the order of their
/// positions. Scattered one by one, each would cost a cache miss at every step.
pub(super) type ByPosition<T> = HashMap<i64, T, BuildHasherDefault<InRuns>>;

const RUN: u64 = 16;

#[derive(Default)]
pub(super) struct InRuns(u64);

impl Hasher for InRuns {
    fn write(&mut self, _: &[u8]) {
        unreachable!("only positions are hashed");
    }

    fn write_u64(&mut self, position: u64) {
        self.0 = position;
    }

    fn finish(&self) -> u64 {
        // The low bits choose the bucket, and the high ones tell neighbours apart.
        let place = self.0 % RUN;
        FxBuildHasher.hash_one(self.0 / RUN).wrapping_add(place | place << 60)
    }
}
