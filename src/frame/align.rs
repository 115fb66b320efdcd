//! Redrawing depth as the colour camera sees it.

use std::ops::Range;

use glam::{Affine3A, Vec2};
use serde::{Deserialize, Serialize};

use super::{Calibration, DepthImage, DepthScale, Distortion, Lens};
use crate::simd::vectorised;
use crate::{Error, Result};

/// Depth pixels that could be seen in colour only from nearer than this are passed over.
const NEAREST_M: f32 = 0.1;
/// No depth pixel covers more colour pixels than this, across or down.
const WIDEST: i32 = 32;

/// A depth camera beside a colour camera.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rig {
    /// The depth imager.
    pub depth: Lens,
    /// The colour imager.
    pub color: Lens,
    /// Takes a point in metres from the depth camera's optical frame to the colour camera's.
    pub depth_to_color: Affine3A,
    /// The depth unit.
    pub depth_scale: DepthScale,
}

impl Rig {
    /// The calibration of its frames once they are aligned.
    pub fn calibration(&self) -> Calibration {
        Calibration { intrinsics: Some(self.color.whole()), depth_scale: Some(self.depth_scale) }
    }
}

/// Aligns one rig's depth images to its colour images.
///
/// Each depth pixel covers the colour pixels between its projected corners, and the nearest wins
/// where several do. As in librealsense, a pixel keeps the depth that was measured.
pub struct Aligner {
    rig: Rig,
    /// The depth pixels that the colour camera can see.
    columns: Range<usize>,
    rows: Range<usize>,
    /// The ideal `x` and `y` of those pixels' corners, row by row.
    rays: [Vec<f32>; 2],
}

impl Aligner {
    /// Checks the rig, and works out what does not change between frames.
    pub fn new(rig: Rig) -> Result<Self> {
        rig.depth.check()?;
        rig.color.check()?;
        DepthScale::new(rig.depth_scale.units_per_metre())?;
        let Rig { depth, color, depth_to_color, .. } = rig;
        let ray = |x: usize, y: usize| {
            let seen =
                depth.intrinsics.pinhole().deproject(Vec2::new(x as f32, y as f32) - 0.5, 1.0);
            depth.distortion.remove(seen.truncate())
        };
        let size = Vec2::new(color.width as f32, color.height as f32);
        // From the nearest depth to the farthest, a ray sweeps a line across the colour image.
        let visible = |&(x, y): &(usize, usize)| {
            let [near, far] = [NEAREST_M, 1e3].map(|z| {
                let point = depth_to_color.transform_point3(ray(x, y).extend(1.0) * z);
                let bent = color.distortion.apply(point.x / point.z, point.y / point.z);
                color.intrinsics.pinhole().project(Vec2::from(bent).extend(1.0))
            });
            near.max(far).cmpge(Vec2::ZERO).all() && near.min(far).cmple(size).all()
        };
        let step = (depth.width / 80).max(1);
        let grid = (0..depth.height)
            .step_by(step)
            .flat_map(|y| (0..depth.width).step_by(step).map(move |x| (x, y)));
        let (xs, ys): (Vec<_>, Vec<_>) = grid.filter(visible).unzip();
        let span = |seen: Vec<usize>, side: usize| {
            Some(seen.iter().min()?.saturating_sub(step)..side.min(seen.iter().max()? + step + 1))
        };
        let (Some(columns), Some(rows)) = (span(xs, depth.width), span(ys, depth.height)) else {
            return Err(Error::frame("by their calibration, its cameras share no view"));
        };
        let corners = (rows.start..=rows.end)
            .flat_map(|y| (columns.start..=columns.end).map(move |x| (x, y)));
        let rays: (Vec<f32>, Vec<f32>) = corners.map(|(x, y)| ray(x, y).into()).unzip();
        Ok(Self { rig, columns, rows, rays: rays.into() })
    }

    /// The rig that it is for.
    pub fn rig(&self) -> &Rig {
        &self.rig
    }

    /// `depth` at the colour image's size, with 0 where the colour camera sees nothing measured.
    pub fn align(&self, depth: &DepthImage) -> Result<DepthImage> {
        let Rig { depth: lens, color, .. } = self.rig;
        if (depth.width(), depth.height()) != (lens.width, lens.height) {
            let problem = format!(
                "its depth is {depth:?}, but is calibrated for {}x{}",
                lens.width, lens.height
            );
            return Err(Error::frame(problem));
        }
        // Each value is one less than its depth, so that "nothing yet" is the greatest.
        let mut out = vec![u16::MAX; color.width * color.height];
        let mut patches = Patches::new(self.columns.len());
        vectorised(
            #[inline(always)]
            || {
                for y in self.rows.clone() {
                    let row = &depth.row(y)[self.columns.clone()];
                    // Each arm is compiled with its model known, so that the loop vectorises.
                    match color.distortion {
                        Distortion::None => self.project(y, row, Distortion::None, &mut patches),
                        Distortion::BrownConrady(k) => {
                            self.project(y, row, Distortion::BrownConrady(k), &mut patches)
                        }
                        Distortion::ModifiedBrownConrady(k) => {
                            self.project(y, row, Distortion::ModifiedBrownConrady(k), &mut patches)
                        }
                        lens => self.project(y, row, lens, &mut patches),
                    }
                    patches.paint(row, &mut out, color.width);
                }
                out.iter_mut().for_each(|z| *z = z.wrapping_add(1));
            },
        );
        DepthImage::new(color.width, color.height, out)
    }

    #[inline(always)]
    fn project(&self, y: usize, row: &[u16], distortion: Distortion, patches: &mut Patches) {
        let Rig { color, depth_to_color, depth_scale, .. } = self.rig;
        let ([a, b, c, shift], pinhole) = (depth_to_color.to_cols_array_2d(), color.intrinsics);
        let shift = shift.map(|metres| metres * depth_scale.units_per_metre());
        let (count, first) = (row.len(), (y - self.rows.start) * (row.len() + 1));
        let [x0, y0] = self.rays.each_ref().map(|rays| &rays[first..][..count]);
        let [x1, y1] = self.rays.each_ref().map(|rays| &rays[first + count + 2..][..count]);
        let (starts, sizes) = (&mut patches.starts[..count], &mut patches.sizes[..count]);
        let (width, height) = (color.width as i32, color.height as i32);
        let corner = {
            #[inline(always)]
            |x: f32, y: f32, z: f32| {
                let nearness = 1.0 / ((a[2] * x + b[2] * y + c[2]) * z + shift[2]);
                let (u, v) = distortion.apply(
                    ((a[0] * x + b[0] * y + c[0]) * z + shift[0]) * nearness,
                    ((a[1] * x + b[1] * y + c[1]) * z + shift[1]) * nearness,
                );
                (next_pixel(u * pinhole.fx + pinhole.cx), next_pixel(v * pinhole.fy + pinhole.cy))
            }
        };
        for i in 0..count {
            let z = f32::from(row[i]);
            let ((left, top), (right, bottom)) = (corner(x0[i], y0[i], z), corner(x1[i], y1[i], z));
            let (left, top) = (left.max(0), top.max(0));
            let (across, down) =
                (right.min(width - 1) - left + 1, bottom.min(height - 1) - top + 1);
            let seen = (row[i] != 0) & (across.min(down) > 0) & (across.max(down) <= WIDEST);
            starts[i] = (top * width + left) as u32;
            sizes[i] = if seen { (across | down << 8) as u32 } else { 0 };
        }
    }
}

/// Rounds up, as librealsense does on x86, by adding a number at which floats are whole. Anything
/// wild lands off the image.
#[inline(always)]
#[allow(clippy::manual_clamp, reason = "NaN must not pass")]
fn next_pixel(at: f32) -> i32 {
    const WHOLE: f32 = 12_582_912.0;
    (at.max(-1e4).min(1e4) + 0.5 + WHOLE).to_bits() as i32 - WHOLE.to_bits() as i32
}

/// The colour pixels that each depth pixel of a row covers.
struct Patches {
    /// The index of the top left one.
    starts: Vec<u32>,
    /// The width in the low byte and the height in the next; 0 for none.
    sizes: Vec<u32>,
}

impl Patches {
    fn new(count: usize) -> Self {
        Self { starts: vec![0; count], sizes: vec![0; count] }
    }

    /// Patches of up to 4x4, which are nearly all of them, are painted with no branch on their
    /// size. Neighbours overlap, so they are painted in separate passes: a wide load stalls behind
    /// a recent store that it partly overlaps.
    #[inline(always)]
    fn paint(&self, row: &[u16], out: &mut [u16], width: usize) {
        const PASSES: usize = 4;
        const BEYOND: [u64; 5] = [!0, !0 << 16, !0 << 32, !0 << 48, 0];
        let tallest =
            self.sizes.iter().map(|size| size >> 8).max().unwrap_or(0).clamp(2, 4) as usize;
        let (sizes, starts, stride) =
            (&self.sizes[..row.len()], &self.starts[..row.len()], row.len().div_ceil(PASSES));
        for pass in 0..PASSES {
            for i in (0..stride).map(|turn| turn * PASSES + pass).take_while(|&i| i < row.len()) {
                let (start, size, z) =
                    (starts[i] as usize, sizes[i] as usize, row[i].wrapping_sub(1));
                let (across, down) = (size & 255, size >> 8);
                if size == 0 {
                    continue;
                }
                match out.get_mut(start..start + 3 * width + 4).filter(|_| across <= 4 && down <= 4)
                {
                    Some(block) => {
                        let own = (u64::from(z) * 0x0001_0001_0001_0001) | BEYOND[across];
                        for dy in 0..tallest {
                            let new: [u16; 4] = bytemuck::cast(if dy < down { own } else { !0 });
                            if let Some(old) = block[dy * width..].first_chunk_mut::<4>() {
                                *old = std::array::from_fn(|lane| old[lane].min(new[lane]));
                            }
                        }
                    }
                    None => {
                        for line in out[start..].chunks_mut(width).take(down) {
                            line[..across].iter_mut().for_each(|old| *old = z.min(*old));
                        }
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use glam::{Quat, Vec3};

    use super::*;
    use crate::frame::Intrinsics;

    fn lens(width: usize, height: usize, focal: f32, distortion: Distortion) -> Lens {
        let intrinsics =
            Intrinsics::new(focal, focal * 1.01, width as f32 * 0.49, height as f32 * 0.52);
        Lens { width, height, intrinsics: intrinsics.unwrap(), distortion }
    }

    /// The same rule, one pixel at a time.
    fn plainly(rig: &Rig, depth: &DepthImage) -> DepthImage {
        let mut out = DepthImage::from_fn(rig.color.width, rig.color.height, |_, _| 0);
        for (x, y) in (0..depth.height()).flat_map(|y| (0..depth.width()).map(move |x| (x, y))) {
            let z = depth[(x, y)];
            let [first, last] = [-0.5, 0.5].map(|corner| {
                let seen =
                    rig.depth.intrinsics.deproject(Vec2::new(x as f32, y as f32) + corner, 1.0);
                let point =
                    rig.depth.distortion.remove(seen.truncate()).extend(1.0) * f32::from(z) / 1e3;
                let point = rig.depth_to_color.transform_point3(point);
                let bent = rig.color.distortion.apply(point.x / point.z, point.y / point.z);
                rig.color.intrinsics.project(Vec2::from(bent).extend(1.0)).ceil().as_ivec2()
            });
            for v in first.y.max(0)..=last.y.min(out.height() as i32 - 1) {
                for u in first.x.max(0)..=last.x.min(out.width() as i32 - 1) {
                    let old = &mut out[(u as usize, v as usize)];
                    *old = if z != 0 && (*old == 0 || z < *old) { z } else { *old };
                }
            }
        }
        out
    }

    #[test]
    fn it_agrees_with_the_plain_form_for_every_model_and_scale() {
        let k = [-0.05, 0.06, 0.002, -0.001, -0.02];
        let post =
            |x: usize, y: usize| if (40..60).contains(&x) { 300 } else { 900 + 5 * x + 3 * y };
        let depth =
            DepthImage::from_fn(
                101,
                77,
                |x, y| if (x * y) % 17 == 3 { 0 } else { post(x, y) as u16 },
            );
        for (depth_lens, color) in [
            (Distortion::None, lens(101, 77, 110.0, Distortion::None)),
            (Distortion::None, lens(50, 33, 30.0, Distortion::BrownConrady(k))),
            (
                Distortion::ModifiedBrownConrady(k),
                lens(203, 150, 190.0, Distortion::ModifiedBrownConrady(k)),
            ),
            (
                Distortion::KannalaBrandt([0.01, 0.02, 0.0, 0.0]),
                lens(400, 300, 420.0, Distortion::FTheta(0.9)),
            ),
        ] {
            let depth_to_color = Affine3A::from_rotation_translation(
                Quat::from_rotation_z(0.01),
                Vec3::new(0.03, 0.001, 0.002),
            );
            let depth_scale = DepthScale::MILLIMETRES;
            let rig =
                Rig { depth: lens(101, 77, 70.0, depth_lens), color, depth_to_color, depth_scale };
            let (fast, plain) =
                (Aligner::new(rig).unwrap().align(&depth).unwrap(), plainly(&rig, &depth));
            let same = fast.pixels().iter().zip(plain.pixels()).filter(|(a, b)| a == b).count();
            assert!(
                same * 1000 >= 998 * plain.pixels().len() && plain.pixels().contains(&300),
                "{color:?}"
            );
        }
    }

    #[test]
    fn a_near_post_moves_by_its_parallax_and_hides_the_wall() {
        let camera = lens(100, 20, 100.0, Distortion::None);
        let depth_to_color = Affine3A::from_translation(Vec3::X * 0.051);
        let rig = Rig {
            depth: camera,
            color: camera,
            depth_to_color,
            depth_scale: DepthScale::MILLIMETRES,
        };
        let depth =
            DepthImage::from_fn(100, 20, |x, _| if (40..50).contains(&x) { 500 } else { 5000 });
        let aligned = Aligner::new(rig).unwrap().align(&depth).unwrap();
        assert_eq!([35, 46, 52, 59, 63].map(|x| aligned[(x, 10)]), [5000, 0, 500, 500, 5000]);
    }
}
