//! Histograms of how pairs of points and normals lie (equations 1 and 2): FPFH and VFH.

use std::f32::consts::TAU;

use glam::Vec3;

use super::cloud::Cloud;
use super::spin::whole;
use crate::simd::{atan2, vectorised};

const FPFH_BINS: usize = 11;
/// The length of a point's FPFH.
pub const FPFH_LENGTH: usize = 4 * FPFH_BINS;
const VFH_BINS: usize = 45;
const VIEW_BINS: usize = 128;
/// The length of a VFH.
pub const VFH_LENGTH: usize = 4 * VFH_BINS + VIEW_BINS;

/// θ, α and φ, each from 0 to 1, and d in metres, in the Darboux frame of whichever point has its
/// normal nearer to the line between them. `offset` leads from the first to the second.
#[inline(always)]
fn quadruple(offset: Vec3, first: Vec3, second: Vec3) -> [f32; 4] {
    let distance = offset.length();
    let line = offset * (1.0 / distance);
    let (first_along, second_along) = (first.dot(line), second.dot(line));
    let swap = first_along.abs() < second_along.abs();
    let (u, target, line, phi) = if swap {
        (second, first, -line, -second_along)
    } else {
        (first, second, line, first_along)
    };
    let v = line.cross(u);
    let v = v * (1.0 / (v.length() + 1e-20));
    let theta = atan2(u.cross(v).dot(target), u.dot(target));
    [theta / TAU + 0.5, 0.5 * (v.dot(target) + 1.0), 0.5 * (phi + 1.0), distance]
}

/// Which of `bins` a value from 0 to 1 falls in. NaN falls in the first.
#[inline(always)]
#[allow(clippy::manual_clamp, reason = "NaN must not pass")]
fn bin(value: f32, bins: usize) -> u32 {
    whole((value * bins as f32).floor().max(0.0).min(bins as f32 - 1.0))
}

/// Each point's fast point feature histogram: 11 bins each of θ, α, φ and d, each summing to 1.
/// It is the mean of its neighbours' own histograms, weighted by their inverse squared distance.
pub fn fpfh(cloud: &Cloud, radius_m: f32) -> Vec<f32> {
    let count = cloud.iter().len();
    let (mut simple, mut neighbours) =
        (vec![[0.0f32; FPFH_LENGTH]; count], Vec::with_capacity(count));
    let (mut bins, mut distances) = (vec![0u32; count], vec![0.0f32; count]);
    let mut histograms = vec![[0.0f32; FPFH_LENGTH]; count];
    vectorised(
        #[inline(always)]
        || {
            for ((centre, normal), own) in cloud.iter().zip(&mut simple) {
                let run = cloud.near(centre, radius_m);
                let ([x, y, z], [nx, ny, nz]) = (&cloud.points, &cloud.normals);
                let (bins, distances, length) =
                    (&mut bins[..run.len()], &mut distances[..run.len()], run.len());
                let [x, y, z, nx, ny, nz] = [x, y, z, nx, ny, nz];
                let (x, y, z) = (
                    &x[run.start..][..length],
                    &y[run.start..][..length],
                    &z[run.start..][..length],
                );
                let (nx, ny, nz) = (
                    &nx[run.start..][..length],
                    &ny[run.start..][..length],
                    &nz[run.start..][..length],
                );
                for i in 0..length {
                    let [theta, alpha, phi, d] = quadruple(
                        Vec3::new(x[i], y[i], z[i]) - centre,
                        normal,
                        Vec3::new(nx[i], ny[i], nz[i]),
                    );
                    bins[i] = bin(theta, FPFH_BINS)
                        | bin(alpha, FPFH_BINS) << 8
                        | bin(phi, FPFH_BINS) << 16
                        | bin(d / radius_m, FPFH_BINS) << 24;
                    distances[i] = d;
                }
                let within =
                    distances.iter().zip(0..).filter(|(d, _)| **d > 0.0 && **d <= radius_m);
                let within: Vec<(u32, f32)> = within.map(|(d, i)| (i, 1.0 / (d * d))).collect();
                for &(i, _) in &within {
                    for (part, bin) in bins[i as usize].to_le_bytes().into_iter().enumerate() {
                        own[part * FPFH_BINS + usize::from(bin)] += 1.0 / within.len() as f32;
                    }
                }
                neighbours.push((run.start, within));
            }
            for (histogram, (start, within)) in histograms.iter_mut().zip(&neighbours) {
                let total: f32 = within.iter().map(|(_, weight)| weight).sum();
                for &(i, weight) in within {
                    let weight = weight / total;
                    histogram
                        .iter_mut()
                        .zip(&simple[start + i as usize])
                        .for_each(|(sum, other)| *sum += weight * other);
                }
            }
        },
    );
    histograms.into_flattened()
}

/// The viewpoint feature histogram: 45 bins each of θ, α and φ against the centroid and the mean
/// normal, 45 left empty where PCL can put d, and 128 of the normals against the line of sight.
///
/// As the baseline, it keeps PCL 1.13's habits: α and φ are binned from -π to π like θ, and the
/// line of sight is normalised with its homogeneous 1.
pub fn vfh(cloud: &Cloud) -> Vec<f32> {
    let share = 1.0 / cloud.iter().len() as f32;
    let mean = |(points, normals): (Vec3, Vec3), (point, normal): (Vec3, Vec3)| {
        (points + point * share, normals + normal * share)
    };
    let (centroid, mean_normal) = cloud.iter().fold((Vec3::ZERO, Vec3::ZERO), mean);
    let (mut histogram, sight) =
        (vec![0.0; VFH_LENGTH], -centroid.extend(1.0).normalize().truncate());
    for (point, normal) in cloud.iter() {
        for (part, value) in
            quadruple(point - centroid, mean_normal, normal)[..3].iter().enumerate()
        {
            let value = if part == 0 { *value } else { (2.0 * value - 1.0) / TAU + 0.5 };
            histogram[part * VFH_BINS + bin(value, VFH_BINS) as usize] += share;
        }
        histogram[4 * VFH_BINS + bin(0.5 * (normal.dot(sight) + 1.0), VIEW_BINS) as usize] += share;
    }
    histogram
}
