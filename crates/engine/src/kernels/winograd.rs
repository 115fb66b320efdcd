//! The transforms of Winograd's F(2x2, 3x3) and F(4x4, 3x3), on squares of side 4 and 6. They
//! interpolate at 0, 1, -1 and infinity, and for the larger also at 2 and -2.

use fearless_simd::prelude::*;

use super::activation::{Activation, clamp};
use super::{Destination, Floats, Isa, get, lanes, load, put, splat, store};

/// Takes a 3x3 filter to a square of `side`, row by row.
pub fn transform_filter(side: usize, filter: &[f32], mut write: impl FnMut(usize, f32)) {
    let line = |[a, b, c]: [f32; 3]| match side {
        4 => [a, (a + c + b) / 2.0, (a + c - b) / 2.0, c, 0.0, 0.0],
        _ => {
            let (near, far) = ((a + c) * (-1.0 / 6.0), a * (1.0 / 24.0) + c * (1.0 / 6.0));
            let b = b * (1.0 / 12.0);
            [a / 4.0, near - 2.0 * b, near + 2.0 * b, far + b, far - b, c]
        }
    };
    let columns = [0, 1, 2].map(|x| line([filter[x], filter[3 + x], filter[6 + x]]));
    for y in 0..side {
        let row = line(columns.map(|column| column[y]));
        (0..side).for_each(|x| write(y * side + x, row[x]));
    }
}

#[inline(always)]
fn input_line<S: Simd, const SIDE: usize>(d: [Floats<S>; 6]) -> [Floats<S>; 6] {
    if SIDE == 4 {
        return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3], d[0], d[0]];
    }
    let (even, odd) = (d[2].mul_add(-4.0, d[4]), d[1].mul_add(-4.0, d[3]));
    let (wide_even, wide_odd) = (d[4] - d[2], d[3] - d[1]);
    [
        (d[0] - d[2]).mul_add(4.0, wide_even),
        even + odd,
        even - odd,
        wide_odd.mul_add(2.0, wide_even),
        wide_odd.mul_add(-2.0, wide_even),
        wide_odd.mul_add(-4.0, d[5] - d[3]),
    ]
}

#[inline(always)]
fn output_line<S: Simd, const SIDE: usize>(m: [Floats<S>; 6]) -> [Floats<S>; 4] {
    let (even, odd) = (m[1] + m[2], m[1] - m[2]);
    if SIDE == 4 {
        return [m[0] + even, odd - m[3], even, odd];
    }
    let (wide_even, wide_odd) = (m[3] + m[4], m[3] - m[4]);
    [
        m[0] + even + wide_even,
        wide_odd.mul_add(2.0, odd),
        wide_even.mul_add(4.0, even),
        wide_odd.mul_add(8.0, odd) + m[5],
    ]
}

/// Gathers `$value` for each `$index` below `SIDE`.
macro_rules! line {
    ($simd:ident, |$index:ident| $value:expr) => {{
        let mut line = [splat($simd, 0.0); 6];
        unroll!($index < SIDE, [0 1 2 3 4 5], { line[$index] = $value });
        line
    }};
}

#[inline(always)]
pub(super) fn input<S: Isa, const SIDE: usize>(simd: S, pixels: &[&[f32]; 36], out: &mut [f32]) {
    let (lanes, pitch) = (lanes::<S>(), out.len() / (SIDE * SIDE));
    assert!(pixels[..SIDE * SIDE].iter().all(|pixel| pixel.len() >= pitch));
    for c in (0..pitch / lanes).map(|v| v * lanes) {
        let mut rows = [[splat(simd, 0.0); 6]; SIDE];
        unroll!(y < SIDE, [0 1 2 3 4 5], {
            // SAFETY: each pixel has `pitch` values.
            let row = line!(simd, |x| unsafe { load(simd, pixels[y * SIDE + x].as_ptr().add(c)) });
            rows[y] = input_line::<S, SIDE>(row);
        });
        unroll!(x < SIDE, [0 1 2 3 4 5], {
            let column = input_line::<S, SIDE>(line!(simd, |y| rows[y][x]));
            unroll!(y < SIDE, [0 1 2 3 4 5], {
                // SAFETY: the output has `pitch` values for each place in the square.
                unsafe { store::<S>(column[y], out.as_mut_ptr().add((y * SIDE + x) * pitch + c)) };
            });
        });
    }
}

/// The products of one square, and what to do with the pixels that they give.
pub struct Tile<'a> {
    pub side: usize,
    /// The target's vectors for each place in the square.
    pub products: &'a [f32],
    /// The columns of the result that are inside the image. The target lists whole rows of them.
    pub columns: usize,
    pub bias: &'a [f32],
    /// Added before the activation. It is laid out as the target is.
    pub residual: Option<&'a [f32]>,
    pub activation: Activation,
}

#[inline(always)]
pub(super) fn output<S: Isa, const SIDE: usize>(simd: S, tile: &Tile, target: Destination) {
    let lanes = lanes::<S>();
    let pitch = target.vectors * lanes;
    let products = tile.products[..SIDE * SIDE * pitch].as_ptr();
    for v in 0..target.vectors {
        let mut columns = [[splat(simd, 0.0); 4]; SIDE];
        unroll!(x < SIDE, [0 1 2 3 4 5], {
            let place = |y| (y * SIDE + x) * pitch + v * lanes;
            // SAFETY: the slice above has `pitch` values for each place in the square.
            let column = line!(simd, |y| unsafe { load(simd, products.add(place(y))) });
            columns[x] = output_line::<S, SIDE>(column);
        });
        let bias = get(simd, tile.bias, v * lanes);
        for (y, pixels) in target.pixels.chunks(tile.columns).enumerate() {
            let row = output_line::<S, SIDE>(line!(simd, |x| columns[x][y]));
            unroll!(x < SIDE - 2, [0 1 2 3], {
                if let Some(&pixel) = pixels.get(x) {
                    let (mut value, start) = (row[x] + bias, pixel as usize + v * target.stride);
                    if let Some(residual) = tile.residual {
                        value += get(simd, residual, start);
                    }
                    if let Some(bounds) = tile.activation.bounds() {
                        value = clamp(simd, value, bounds);
                    }
                    put::<S>(value, target.cells, start);
                }
            });
        }
    }
}
