//! The few primitives that portable SIMD lacks, and the choice of instruction set.

#[cfg(target_arch = "aarch64")]
mod arm;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::sync::Arc;

use fearless_simd::prelude::*;

use super::{Compiled, Kernels, Narrow, Traits, lanes};

/// An instruction set that the kernels are compiled for.
pub trait Isa: Simd {
    /// The registers that a product may fill with sums.
    const SUMS: usize;
    const INTEGER_SUMS: usize = Self::SUMS;
    const BYTES: Narrow;
    /// Whether [`Isa::look_up`] and [`Isa::limit`] are single instructions.
    const HAS_LOOK_UP: bool = false;
    /// Whether it has [`Isa::add_halves`], [`Isa::widen`] and [`Isa::store_halves`].
    const HAS_HALVES: bool = false;

    /// Adds to each lane of `sums` the dot product of its eight bytes in `weights` with the eight
    /// bytes of `words`.
    ///
    /// # Safety
    /// [`available`] must have found 8-bit products on this CPU.
    unsafe fn dot(self, sums: Self::i32s, words: [f32; 2], weights: [Self::i32s; 2]) -> Self::i32s;

    /// With every operand read as f16: adds to `sums` the first of `weights` times value `parity` of
    /// `words`, and the second times value `parity + 2`.
    ///
    /// # Safety
    /// [`available`] must have found f16 products on this CPU.
    unsafe fn add_halves(
        self,
        _sums: Self::i32s,
        _words: [f32; 2],
        _weights: [Self::i32s; 2],
        _parity: usize,
    ) -> Self::i32s {
        unreachable!()
    }

    /// The lower (0) or upper (1) half of a vector of f16.
    fn widen(self, _halves: Self::i32s, _half: usize) -> Self::f32s {
        unreachable!()
    }

    /// Writes each lane as f16.
    ///
    /// # Safety
    /// Two bytes for each lane must be writable at `target`.
    unsafe fn store_halves(self, _values: Self::f32s, _target: *mut u8) {
        unreachable!()
    }

    /// The entry of `table` that the lowest five bits of each lane name.
    #[inline(always)]
    fn look_up(self, table: &[f32; 32], indices: Self::u32s) -> Self::f32s {
        Self::f32s::from_fn(self, |lane| table[indices[lane] as usize % 32])
    }

    /// `x / divisor`, for a divisor of 1 or more. Unless it `is_exact`, 16 bits are enough.
    #[inline(always)]
    fn divide(self, x: Self::f32s, divisor: Self::f32s, _is_exact: bool) -> Self::f32s {
        x / divisor
    }

    /// Keeps the magnitude of `x` within a limit.
    #[inline(always)]
    fn limit(self, x: Self::f32s, limit: f32) -> Self::f32s {
        x.max(-limit).min(limit)
    }

    /// Writes the lowest byte of each lane.
    ///
    /// # Safety
    /// One byte for each lane must be writable at `target`.
    unsafe fn store_low_bytes(self, values: Self::i32s, target: *mut u8);

    /// Asks for a line to be brought into the second-level cache. Any address will do.
    fn prefetch(address: *const u8);
}

fn compiled<S: Isa>(simd: S, name: &'static str, narrow: Option<Narrow>) -> Arc<dyn Kernels> {
    let traits = Traits { name, lanes: lanes::<S>(), panel: super::MAX_VECTORS, narrow };
    Arc::new(Compiled { simd, traits })
}

/// The kernels that this CPU can run, fastest first. There are none without AVX2 or NEON.
pub fn available() -> Vec<Arc<dyn Kernels>> {
    let level = fearless_simd::Level::new();
    let mut found = Vec::new();
    #[cfg(target_arch = "x86_64")]
    {
        use fearless_simd::x86::{Avx2, Avx512};
        found.extend(level.as_avx512().map(|simd| compiled(simd, "avx512", Some(Avx512::BYTES))));
        found.extend(level.as_avx2().map(|simd| compiled(simd, "avx2", Some(Avx2::BYTES))));
    }
    #[cfg(target_arch = "aarch64")]
    if let Some(simd) = level.as_neon() {
        if std::arch::is_aarch64_feature_detected!("dotprod") {
            found.push(compiled(simd, "neon-dot", Some(fearless_simd::aarch64::Neon::BYTES)));
        }
        if std::arch::is_aarch64_feature_detected!("fp16") {
            found.push(compiled(simd, "neon-fp16", Some(arm::HALVES)));
        }
        found.push(compiled(simd, "neon", None));
    }
    found
}
