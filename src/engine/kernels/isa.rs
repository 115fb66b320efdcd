//! The few primitives that portable SIMD lacks, and the choice of instruction set.

use std::sync::Arc;

use fearless_simd::prelude::*;

use super::{ByteForm, Compiled, Kernels, Traits, lanes};

/// An instruction set that the kernels are compiled for.
pub trait Isa: Simd {
    const NAME: &'static str;
    /// The registers that a product may fill with sums.
    const SUMS: usize;
    const INTEGER_SUMS: usize = Self::SUMS;
    const BYTES: ByteForm;
    /// Whether [`Isa::look_up`] and [`Isa::limit`] are single instructions.
    const HAS_LOOK_UP: bool = false;

    /// Adds to each lane of `sums` the dot product of its eight bytes in `weights` with the eight
    /// bytes of `words`.
    ///
    /// # Safety
    /// [`available`] must have found 8-bit products on this CPU.
    unsafe fn dot(self, sums: Self::i32s, words: [f32; 2], weights: [Self::i32s; 2]) -> Self::i32s;

    /// The entry of `table` that the lowest five bits of each lane name.
    #[inline(always)]
    fn look_up(self, table: &[f32; 32], indices: Self::u32s) -> Self::f32s {
        Self::f32s::from_fn(self, |lane| table[indices[lane] as usize % 32])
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

fn compiled<S: Isa>(simd: S, has_bytes: bool) -> Arc<dyn Kernels> {
    let bytes = has_bytes.then_some(S::BYTES);
    let traits = Traits { name: S::NAME, lanes: lanes::<S>(), panel: super::MAX_VECTORS, bytes };
    Arc::new(Compiled { simd, traits })
}

/// The kernels that this CPU can run, fastest first. There are none without AVX2 or NEON.
pub fn available() -> Vec<Arc<dyn Kernels>> {
    let level = fearless_simd::Level::new();
    let mut found = Vec::new();
    #[cfg(target_arch = "x86_64")]
    {
        found.extend(level.as_avx512().map(|simd| compiled(simd, true)));
        found.extend(level.as_avx2().map(|simd| compiled(simd, true)));
    }
    #[cfg(target_arch = "aarch64")]
    {
        let has_dot = std::arch::is_aarch64_feature_detected!("dotprod");
        found.extend(level.as_neon().map(|simd| compiled(simd, has_dot)));
    }
    found
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::asm;
    use std::arch::x86_64::{
        __m256i, __m512i, _MM_HINT_T1, _mm_prefetch, _mm_storel_epi64, _mm_storeu_si128,
        _mm256_castsi256_si128, _mm256_permutevar8x32_epi32, _mm256_set1_epi16, _mm256_set1_epi32,
        _mm256_setr_epi32, _mm256_shuffle_epi8, _mm512_cvtepi32_epi8, _mm512_permutex2var_ps,
        _mm512_range_ps, _mm512_set1_epi32,
    };

    use fearless_simd::SimdInto;
    use fearless_simd::x86::{Avx2, Avx512};

    use super::super::{get, splat};
    use super::{ByteForm, Isa};

    // The dot products are assembly so that they stay in the order written. Given intrinsics, the
    // compiler loads every row's word first, and then has too few registers for the sums.

    #[inline]
    #[target_feature(enable = "avx512f,avx512vnni")]
    fn dot_avx512(mut sums: __m512i, words: [i32; 2], weights: [__m512i; 2]) -> __m512i {
        // SAFETY: this only computes on registers.
        unsafe {
            asm!(
                "vpdpbusd {sums}, {}, {}",
                "vpdpbusd {sums}, {}, {}",
                in(zmm_reg) _mm512_set1_epi32(words[0]),
                in(zmm_reg) weights[0],
                in(zmm_reg) _mm512_set1_epi32(words[1]),
                in(zmm_reg) weights[1],
                sums = inout(zmm_reg) sums,
                options(nostack, preserves_flags),
            );
        }
        sums
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn dot_avx2(mut sums: __m256i, words: [i32; 2], weights: [__m256i; 2]) -> __m256i {
        // SAFETY: this only computes on registers.
        unsafe {
            asm!(
                "vpmaddubsw {first}, {}, {}",
                "vpmaddubsw {second}, {}, {}",
                "vpaddw {first}, {first}, {second}",
                "vpmaddwd {first}, {first}, {ones}",
                "vpaddd {sums}, {sums}, {first}",
                in(ymm_reg) _mm256_set1_epi32(words[0]),
                in(ymm_reg) weights[0],
                in(ymm_reg) _mm256_set1_epi32(words[1]),
                in(ymm_reg) weights[1],
                ones = in(ymm_reg) _mm256_set1_epi16(1),
                first = out(ymm_reg) _,
                second = out(ymm_reg) _,
                sums = inout(ymm_reg) sums,
                options(nostack, preserves_flags),
            );
        }
        sums
    }

    #[inline(always)]
    fn bits([first, second]: [f32; 2]) -> [i32; 2] {
        [first.to_bits().cast_signed(), second.to_bits().cast_signed()]
    }

    impl Isa for Avx512 {
        const NAME: &'static str = "avx512";
        const SUMS: usize = 24;
        const BYTES: ByteForm = ByteForm { limit: 127, zero: 128, panel: 3, budget: None };
        const HAS_LOOK_UP: bool = true;

        #[inline(always)]
        unsafe fn dot(
            self,
            sums: Self::i32s,
            words: [f32; 2],
            [a, b]: [Self::i32s; 2],
        ) -> Self::i32s {
            // SAFETY: the token proves AVX-512 with VNNI.
            unsafe { dot_avx512(sums.into(), bits(words), [a.into(), b.into()]).simd_into(self) }
        }

        #[inline(always)]
        fn look_up(self, table: &[f32; 32], indices: Self::u32s) -> Self::f32s {
            let (low, high) = (get(self, table, 0).into(), get(self, table, 16).into());
            // SAFETY: the token proves AVX-512.
            unsafe { _mm512_permutex2var_ps(low, indices.into(), high).simd_into(self) }
        }

        #[inline(always)]
        fn limit(self, x: Self::f32s, limit: f32) -> Self::f32s {
            // SAFETY: the token proves AVX-512. Form 2 is the smaller magnitude with the sign of `x`.
            unsafe { _mm512_range_ps::<2>(x.into(), splat(self, limit).into()).simd_into(self) }
        }

        #[inline(always)]
        unsafe fn store_low_bytes(self, values: Self::i32s, target: *mut u8) {
            // SAFETY: the token proves AVX-512, and the caller gives 16 bytes.
            unsafe { _mm_storeu_si128(target.cast(), _mm512_cvtepi32_epi8(values.into())) }
        }

        #[inline(always)]
        fn prefetch(address: *const u8) {
            Avx2::prefetch(address);
        }
    }

    impl Isa for Avx2 {
        const NAME: &'static str = "avx2";
        const SUMS: usize = 12;
        const INTEGER_SUMS: usize = 6;
        /// Activations are at most 127, and rounding takes four weights to at most 258, so their
        /// products fit in 16 bits.
        const BYTES: ByteForm = ByteForm { limit: 63, zero: 64, panel: 2, budget: Some(256.0) };

        #[inline(always)]
        unsafe fn dot(
            self,
            sums: Self::i32s,
            words: [f32; 2],
            [a, b]: [Self::i32s; 2],
        ) -> Self::i32s {
            // SAFETY: the token proves AVX2.
            unsafe { dot_avx2(sums.into(), bits(words), [a.into(), b.into()]).simd_into(self) }
        }

        #[inline(always)]
        unsafe fn store_low_bytes(self, values: Self::i32s, target: *mut u8) {
            // SAFETY: the token proves AVX2, and the caller gives 8 bytes.
            unsafe {
                let halves = _mm256_shuffle_epi8(values.into(), _mm256_set1_epi32(0x0c08_0400));
                let order = _mm256_setr_epi32(0, 4, 0, 0, 0, 0, 0, 0);
                let joined = _mm256_permutevar8x32_epi32(halves, order);
                _mm_storel_epi64(target.cast(), _mm256_castsi256_si128(joined));
            }
        }

        #[inline(always)]
        fn prefetch(address: *const u8) {
            // SAFETY: a prefetch reads nothing that the program can see, and never faults.
            unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod arm {
    use std::arch::aarch64::{
        int32x4_t, vdupq_n_u32, vgetq_lane_u32, vqtbl1q_u8, vreinterpretq_u8_s32,
        vreinterpretq_u8_u32, vreinterpretq_u32_u8,
    };
    use std::arch::asm;

    use fearless_simd::SimdInto;
    use fearless_simd::aarch64::Neon;

    use super::{ByteForm, Isa};

    impl Isa for Neon {
        const NAME: &'static str = "neon";
        const SUMS: usize = 24;
        const BYTES: ByteForm = ByteForm { limit: 127, zero: 0, panel: 3, budget: None };

        #[inline(always)]
        unsafe fn dot(
            self,
            sums: Self::i32s,
            words: [f32; 2],
            [a, b]: [Self::i32s; 2],
        ) -> Self::i32s {
            let (mut sums, a, b): (int32x4_t, int32x4_t, int32x4_t) =
                (sums.into(), a.into(), b.into());
            // SAFETY: the caller has found the extension. Its intrinsic is not stable yet.
            unsafe {
                asm!(
                    ".arch_extension dotprod",
                    "sdot {sums:v}.4s, {a:v}.16b, {words:v}.4b[0]",
                    "sdot {sums:v}.4s, {b:v}.16b, {words:v}.4b[1]",
                    sums = inout(vreg) sums,
                    a = in(vreg) a,
                    b = in(vreg) b,
                    words = in(vreg) bytemuck::cast::<_, f64>(words),
                    options(nostack, preserves_flags),
                );
            }
            sums.simd_into(self)
        }

        #[inline(always)]
        unsafe fn store_low_bytes(self, values: Self::i32s, target: *mut u8) {
            // SAFETY: the token proves NEON, and the caller gives 4 bytes.
            unsafe {
                let order = vreinterpretq_u8_u32(vdupq_n_u32(0x0c08_0400));
                let bytes = vqtbl1q_u8(vreinterpretq_u8_s32(values.into()), order);
                let word = vgetq_lane_u32::<0>(vreinterpretq_u32_u8(bytes));
                target.cast::<u32>().write_unaligned(word);
            }
        }

        #[inline(always)]
        fn prefetch(address: *const u8) {
            // SAFETY: a prefetch reads nothing that the program can see, and never faults.
            unsafe {
                asm!(
                    "prfm pldl2keep, [{}]",
                    in(reg) address.addr(),
                    options(nomem, nostack, preserves_flags),
                );
            }
        }
    }
}
