//! The primitives on NEON. Those of its extensions are assembly, as their intrinsics are not stable.

use std::arch::aarch64::{
    float32x4_t, int32x4_t, vdupq_n_u32, vgetq_lane_u32, vqtbl1q_u8, vrecpsq_f32,
    vreinterpretq_u8_s32, vreinterpretq_u8_u32, vreinterpretq_u32_u8,
};
use std::arch::asm;

use fearless_simd::aarch64::Neon;
use fearless_simd::{SimdFloat, SimdInto};

use super::{Isa, Narrow};

/// Operands are at most 1, so no sum overflows. A panel is one vector of f16.
pub const HALVES: Narrow = Narrow { size: 2, limit: 1, zero: 0, panel: 2, budget: None };

macro_rules! convert {
    ($instruction:literal, $to:ident, $from:ident) => {
        asm!($instruction, lateout(vreg) $to, in(vreg) $from, options(pure, nomem, nostack))
    };
}

impl Isa for Neon {
    const HAS_HALVES: bool = true;
    const SUMS: usize = 24;
    const BYTES: Narrow = Narrow { size: 1, limit: 127, zero: 0, panel: 3, budget: None };

    #[inline(always)]
    unsafe fn dot(self, sums: Self::i32s, words: [f32; 2], [a, b]: [Self::i32s; 2]) -> Self::i32s {
        let (mut sums, a, b): (int32x4_t, int32x4_t, int32x4_t) = (sums.into(), a.into(), b.into());
        // SAFETY: the caller has found the extension.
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
    unsafe fn add_halves(
        self,
        sums: Self::i32s,
        words: [f32; 2],
        [a, b]: [Self::i32s; 2],
        parity: usize,
    ) -> Self::i32s {
        let (mut sums, a, b): (int32x4_t, int32x4_t, int32x4_t) = (sums.into(), a.into(), b.into());
        macro_rules! add {
            ($first:literal) => {
                asm!(
                    ".arch_extension fp16",
                    "fmla {sums:v}.8h, {a:v}.8h, {words:v}.h[{first}]",
                    "fmla {sums:v}.8h, {b:v}.8h, {words:v}.h[{second}]",
                    sums = inout(vreg) sums,
                    a = in(vreg) a,
                    b = in(vreg) b,
                    words = in(vreg_low16) bytemuck::cast::<_, f64>(words),
                    first = const $first,
                    second = const $first + 2,
                    options(nostack, preserves_flags),
                )
            };
        }
        // SAFETY: the caller has found the extension.
        unsafe { if parity == 0 { add!(0) } else { add!(1) } }
        sums.simd_into(self)
    }

    /// These cores divide slowly. Each of Newton's steps doubles the 8 bits of the estimate.
    #[inline(always)]
    fn divide(self, x: Self::f32s, divisor: Self::f32s, is_exact: bool) -> Self::f32s {
        let mut inverse = divisor.approximate_recip();
        for _ in 0..1 + usize::from(is_exact) {
            // SAFETY: the token proves NEON.
            let step: Self::f32s =
                unsafe { vrecpsq_f32(divisor.into(), inverse.into()) }.simd_into(self);
            inverse *= step;
        }
        x * inverse
    }

    #[inline(always)]
    fn widen(self, halves: Self::i32s, half: usize) -> Self::f32s {
        let halves: int32x4_t = halves.into();
        let wide: float32x4_t;
        // SAFETY: these only compute on registers, and all NEON has them.
        unsafe {
            if half == 0 {
                convert!("fcvtl {:v}.4s, {:v}.4h", wide, halves);
            } else {
                convert!("fcvtl2 {:v}.4s, {:v}.8h", wide, halves);
            }
        }
        wide.simd_into(self)
    }

    #[inline(always)]
    unsafe fn store_halves(self, values: Self::f32s, target: *mut u8) {
        let values: float32x4_t = values.into();
        let halves: f64;
        // SAFETY: all NEON has this conversion, and the caller gives 8 bytes.
        unsafe {
            convert!("fcvtn {:v}.4h, {:v}.4s", halves, values);
            target.cast::<f64>().write_unaligned(halves);
        }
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
