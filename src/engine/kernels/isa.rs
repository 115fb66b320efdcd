//! The few primitives that portable SIMD lacks, and the choice of instruction set.

use std::sync::Arc;

use fearless_simd::prelude::*;

use super::{ByteForm, Compiled, Kernels, Traits, lanes};

/// An instruction set that the kernels are compiled for.
pub trait Isa: Simd {
    const NAME: &'static str;
    /// The registers that a product may fill with sums.
    const SUMS: usize;
    const BYTES: ByteForm;

    /// Adds to each lane of `sums` the dot product of its four bytes in `weights` with the four
    /// bytes of `word`.
    ///
    /// # Safety
    /// [`available`] must have found 8-bit products on this CPU.
    unsafe fn dot(self, sums: Self::i32s, word: f32, weights: Self::i32s) -> Self::i32s;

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
    use std::arch::x86_64::{
        _MM_HINT_T1, _mm_prefetch, _mm_storel_epi64, _mm_storeu_si128, _mm256_add_epi32,
        _mm256_castsi256_si128, _mm256_madd_epi16, _mm256_maddubs_epi16,
        _mm256_permutevar8x32_epi32, _mm256_set1_epi16, _mm256_set1_epi32, _mm256_setr_epi32,
        _mm256_shuffle_epi8, _mm512_cvtepi32_epi8, _mm512_dpbusd_epi32, _mm512_set1_epi32,
    };

    use fearless_simd::SimdInto;
    use fearless_simd::x86::{Avx2, Avx512};

    use super::{ByteForm, Isa};

    impl Isa for Avx512 {
        const NAME: &'static str = "avx512";
        const SUMS: usize = 24;
        const BYTES: ByteForm = ByteForm { limit: 127, zero: 128, panel: 3 };

        #[inline(always)]
        unsafe fn dot(self, sums: Self::i32s, word: f32, weights: Self::i32s) -> Self::i32s {
            // SAFETY: the token proves AVX-512 with VNNI.
            unsafe {
                let word = _mm512_set1_epi32(word.to_bits().cast_signed());
                _mm512_dpbusd_epi32(sums.into(), word, weights.into()).simd_into(self)
            }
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
        /// Activations have seven bits, or a pair of products could saturate its 16-bit sum.
        const BYTES: ByteForm = ByteForm { limit: 63, zero: 64, panel: 2 };

        #[inline(always)]
        unsafe fn dot(self, sums: Self::i32s, word: f32, weights: Self::i32s) -> Self::i32s {
            // SAFETY: the token proves AVX2.
            unsafe {
                let word = _mm256_set1_epi32(word.to_bits().cast_signed());
                let pairs = _mm256_maddubs_epi16(word, weights.into());
                let fours = _mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
                _mm256_add_epi32(sums.into(), fours).simd_into(self)
            }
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
        const BYTES: ByteForm = ByteForm { limit: 127, zero: 0, panel: 3 };

        #[inline(always)]
        unsafe fn dot(self, sums: Self::i32s, word: f32, weights: Self::i32s) -> Self::i32s {
            let (mut sums, weights): (int32x4_t, int32x4_t) = (sums.into(), weights.into());
            // SAFETY: the caller has found the extension. Its intrinsic is not stable yet.
            unsafe {
                asm!(
                    ".arch_extension dotprod",
                    "sdot {sums:v}.4s, {weights:v}.16b, {word:v}.4b[0]",
                    sums = inout(vreg) sums,
                    weights = in(vreg) weights,
                    word = in(vreg) word,
                    options(pure, nomem, nostack, preserves_flags),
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
