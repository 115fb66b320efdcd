//! What a stereo depth sensor makes of the true depth.

/// Between the projector and the camera. It sets the width of the shadows beside edges.
const BASELINE_M: f32 = 0.05;
/// One step of disparity, in inverse metres: 2.5 mm at 1 m and 10 mm at 2 m.
const DISPARITY_STEP: f32 = 0.0025;
/// The noise's standard deviation before it is rounded to steps, in inverse metres.
const NOISE: f32 = 0.0011;
const RANGE_M: std::ops::Range<f32> = 0.2..6.0;

/// 32 well-mixed bits for a place in a frame.
#[inline]
pub(super) fn hash(noise_seed: u32, x: usize, y: usize) -> u32 {
    let mut bits =
        noise_seed ^ (x as u32).wrapping_mul(0x9E37_79B1) ^ (y as u32).wrapping_mul(0x85EB_CA6B);
    bits = (bits ^ bits >> 15).wrapping_mul(0x2C1B_3C6D);
    bits = (bits ^ bits >> 13).wrapping_mul(0x297A_2D39);
    bits ^ bits >> 16
}

/// Measures row `y` in millimetres. `dropout` is each pixel's chance of being in a hole.
pub(super) fn measure_row(
    z_m: &[f32],
    dropout: &[f32],
    y: usize,
    focal: f32,
    noise_seed: u32,
    depth: &mut [u16],
) {
    let mut lit_from = f32::INFINITY;
    for x in (0..depth.len()).rev() {
        let inverse = z_m[x].recip();
        // The projector is to the right: a point is dark if one to its right covers it from there.
        let in_projector = x as f32 - focal * BASELINE_M * inverse;
        let shadowed = in_projector > lit_from + 0.5;
        lit_from = lit_from.min(in_projector);
        // Matching works on windows, so noise and holes come in patches.
        let (patch, own) = (hash(noise_seed, x / 4, y / 4), hash(!noise_seed, x, y));
        let byte = |bits: u32, at: u32| (bits >> at & 255) as f32 / 255.0 - 0.5;
        let noise = 2.0 * NOISE * (byte(patch, 0) + byte(patch, 8) + byte(own, 0));
        let steps = ((inverse + noise) / DISPARITY_STEP + 0.5) as i32;
        let hole = ((patch >> 16) as f32) < dropout[x] * 65536.0;
        let valid = RANGE_M.contains(&z_m[x]) && !shadowed && !hole;
        depth[x] = if valid { (1000.0 / (steps as f32 * DISPARITY_STEP) + 0.5) as u16 } else { 0 };
    }
}
