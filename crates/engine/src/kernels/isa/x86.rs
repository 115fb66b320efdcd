//! The primitives on AVX2, and on AVX-512 with VNNI.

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
use super::{Isa, Narrow};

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
    const SUMS: usize = 24;
    const BYTES: Narrow = Narrow { size: 1, limit: 127, zero: 128, panel: 3, budget: None };
    const HAS_LOOK_UP: bool = true;

    #[inline(always)]
    unsafe fn dot(self, sums: Self::i32s, words: [f32; 2], [a, b]: [Self::i32s; 2]) -> Self::i32s {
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
    const SUMS: usize = 12;
    const INTEGER_SUMS: usize = 6;
    /// Activations are at most 127, and rounding takes four weights to at most 258, so their
    /// products fit in 16 bits.
    const BYTES: Narrow = Narrow { size: 1, limit: 63, zero: 64, panel: 2, budget: Some(256.0) };

    #[inline(always)]
    unsafe fn dot(self, sums: Self::i32s, words: [f32; 2], [a, b]: [Self::i32s; 2]) -> Self::i32s {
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
