//! Spin images: where a point's neighbours lie, along its normal and away from it.

use super::cloud::Cloud;
use crate::simd::vectorised;

/// The cylinder about the normal that a spin image covers, and the grid laid over it.
#[derive(Clone, Copy, Debug)]
pub struct SpinGrid {
    /// Its radius, and half its height.
    pub reach_m: f32,
    /// Grid lines from the axis to the rim.
    pub rings: usize,
    /// Grid lines from the bottom to the top.
    pub levels: usize,
}

impl SpinGrid {
    /// The paper's: 16x16, over 5 cm.
    pub const PAPER: Self = Self { reach_m: 0.05, rings: 16, levels: 16 };

    /// Each point's image, ring by ring. A neighbour is shared among the four nodes around it, and
    /// an image sums to 1 unless it is empty.
    pub fn images(self, cloud: &Cloud) -> Vec<f32> {
        let (count, size) = (cloud.iter().len(), self.rings * self.levels);
        let mut images = vec![0.0; count * size];
        let (mut cells, mut shares) = (vec![0u32; count], vec![[0.0f32; 4]; count]);
        // Each cell gathers its four corners' shares as one vector. Neighbours in the list often
        // fall in one cell, so they take turns among copies, and need not wait for one another.
        let mut corners = vec![[[0.0f32; 4]; COPIES]; size + 1];
        let (per_ring, per_level) = (
            (self.rings - 1) as f32 / self.reach_m,
            (self.levels - 1) as f32 / (2.0 * self.reach_m),
        );
        let (last_ring, last_level) = ((self.rings - 1) as f32, (self.levels - 1) as f32);
        vectorised(
            #[inline(always)]
            || {
                for (index, ((centre, normal), image)) in
                    cloud.iter().zip(images.chunks_exact_mut(size)).enumerate()
                {
                    let run = cloud.near(centre, self.reach_m * std::f32::consts::SQRT_2);
                    let [xs, ys, zs] = [
                        &cloud.points[0][run.clone()],
                        &cloud.points[1][run.clone()],
                        &cloud.points[2][run.clone()],
                    ];
                    let (cells, shares) = (&mut cells[..xs.len()], &mut shares[..xs.len()]);
                    for ((((x, y), z), cell), share) in
                        xs.iter().zip(ys).zip(zs).zip(&mut *cells).zip(&mut *shares)
                    {
                        let (x, y, z) = (x - centre.x, y - centre.y, z - centre.z);
                        let along = x * normal.x + y * normal.y + z * normal.z;
                        let ring = (x * x + y * y + z * z - along * along).abs().sqrt() * per_ring;
                        let level = (along + self.reach_m) * per_level;
                        let (inner, lower) = (ring.floor(), level.floor());
                        let (out, up) = (ring - inner, level - lower);
                        let inside = (ring < last_ring) & (level >= 0.0) & (level < last_level);
                        *cell = whole(if inside {
                            inner * self.levels as f32 + lower
                        } else {
                            size as f32
                        });
                        *share = [1.0, up, out, out * up];
                    }
                    if let Some(own) = cells.get_mut(index - run.start) {
                        *own = size as u32;
                    }
                    corners.fill([[0.0; 4]; COPIES]);
                    for (cells, shares) in cells.chunks(COPIES).zip(shares.chunks(COPIES)) {
                        for (copy, (&cell, share)) in cells.iter().zip(shares).enumerate() {
                            let sum = &mut corners[cell as usize][copy];
                            *sum = (glam::Vec4::from(*sum) + glam::Vec4::from(*share)).into();
                        }
                    }
                    self.spread(&corners, image);
                }
            },
        );
        images
    }

    /// From each cell's count and moments to the nodes at its corners.
    #[inline(always)]
    fn spread(self, corners: &[[[f32; 4]; COPIES]], image: &mut [f32]) {
        let mut total = 0.0;
        for (cell, copies) in corners[..image.len() - self.levels - 1].iter().enumerate() {
            let [count, up, out, both] =
                copies.iter().map(|&sum| glam::Vec4::from(sum)).sum::<glam::Vec4>().into();
            if count > 0.0 {
                total += count;
                image[cell] += count - up - out + both;
                image[cell + 1] += up - both;
                image[cell + self.levels] += out - both;
                image[cell + self.levels + 1] += both;
            }
        }
        let scale = 1.0 / f32::max(total, 1.0);
        image.iter_mut().for_each(|node| *node *= scale);
    }
}

const COPIES: usize = 4;

/// A small whole number as an integer, in a form that vectorises.
#[inline(always)]
pub(super) fn whole(value: f32) -> u32 {
    (value + 8_388_608.0).to_bits() & 0xffff
}
