//! Finds the upright plane that parts two touching objects.
//!
//! A cluster is sliced along each of 16 level directions. One object, hollow or not, gets wider
//! and then narrower from one end to the other, and a handle or a brim only trails off. Two
//! objects show a waist between them, or a sheer step from one flat top to another.

use std::array::from_fn;

use glam::{Vec2, Vec3A};

use super::cluster::{Piece, Point};
use super::outline::{DIRECTIONS, direction, max, min, project};
use super::patch::MIN_SIDE_CELLS;

/// Each side of a cut is at least this long, wide and high; less is a handle or a spout.
const MIN_PART_M: f32 = 0.032;
/// The height of a cap's brim.
const MAX_BRIM_M: f32 = 0.055;
const MAX_SLICES: usize = 256;

const MAX_CANDIDATES: usize = 6;

/// An upright plane.
pub(super) struct Cut {
    normal: Vec2,
    offset_m: f32,
    /// The lower side's top. Anything over it is the higher side's, wherever it is.
    ceiling_m: f32,
    high_is_before: bool,
    /// How plain the seam is; above 1.
    pub score: f32,
    /// Whether the lower side is the wider, and too tall to be a brim: a bowl, whose inner wall
    /// can run on into the object behind it with hardly a crease.
    pub is_at_rim: bool,
}

impl Cut {
    pub fn is_before(&self, point: &Point) -> bool {
        if point.height_m > self.ceiling_m {
            return self.high_is_before;
        }
        self.normal.dot(point.at_m) < self.offset_m
    }
}

/// The extent of some points across a direction and upwards.
#[derive(Clone, Copy)]
struct Slice {
    /// Minus the least coordinate across, the greatest, and the greatest height.
    reach_m: Vec3A,
}

impl Slice {
    const EMPTY: Self = Self { reach_m: Vec3A::splat(-1e6) };

    #[inline]
    fn union(self, other: Self) -> Self {
        Self { reach_m: self.reach_m.max(other.reach_m) }
    }

    fn width_m(self) -> f32 {
        max(self.reach_m.x + self.reach_m.y, 0.0)
    }

    fn top_m(self) -> f32 {
        max(self.reach_m.z, 0.0)
    }
}

#[derive(Default)]
pub(super) struct Profiles {
    slices: Vec<Slice>,
    /// How many points each slice has.
    counts: Vec<u32>,
    /// The union of each slice and all after it, and the widest of them.
    after: Vec<(Slice, f32)>,
}

impl Profiles {
    /// Fills `count` slices along each direction.
    fn mark(&mut self, piece: &Piece, per_metre: f32, count: usize) {
        self.slices.clear();
        self.slices.resize(DIRECTIONS * count, Slice::EMPTY);
        self.counts.clear();
        self.counts.resize(DIRECTIONS * count, 0);
        let (slices, counts, low_m) =
            (&mut self.slices[..], &mut self.counts[..], piece.outline.low);
        let mut add = |at_m: Vec2, height_m: f32| {
            let (along, across) = (project(at_m), project(-at_m.perp()));
            // Adding 2^23 leaves the rounded number in the low bits, which vectorises on every target.
            let index: [u32; DIRECTIONS] = from_fn(|k| {
                let slice =
                    min(max((along[k] - low_m[k]) * per_metre - 0.5, 0.0), (count - 1) as f32);
                (slice + 8_388_608.0).to_bits() & 0xFFFF
            });
            for k in 0..DIRECTIONS {
                let at = k * count + index[k] as usize;
                counts[at] += 1;
                let slice = &mut slices[at];
                *slice =
                    slice.union(Slice { reach_m: Vec3A::new(-across[k], across[k], height_m) });
            }
        };
        for point in &piece.points {
            add(point.at_m, point.height_m);
            let steps = (point.run_m.length() * per_metre) as u32;
            for i in 1..=steps {
                add(point.at_m + point.run_m * (i as f32 / (steps + 1) as f32), point.height_m);
            }
        }
    }

    /// The plainest few of each direction's best cut.
    pub fn likely_cuts(&mut self, piece: &Piece, depth_step_m: f32) -> Vec<Cut> {
        let (outline, length_m) = (&piece.outline, piece.outline.length());
        if length_m < 2.2 * MIN_PART_M
            || piece.top_m < MIN_PART_M
            || piece.points.len() < 2 * MIN_SIDE_CELLS
        {
            return Vec::new();
        }
        let thickness_m = max(
            max(1.15 * max(piece.spacing_m, depth_step_m), 0.005),
            length_m / MAX_SLICES as f32,
        );
        let per_metre = thickness_m.recip();
        let count = ((length_m * per_metre) as usize).min(MAX_SLICES) + 1;

        self.mark(piece, per_metre, count);

        let mut cuts = Vec::new();
        let towards_camera = -outline.centre().normalize_or_zero();
        for (k, slices) in self.slices.chunks_exact(count).enumerate() {
            let slices = &slices[..count.min((outline.extent(k) * per_metre) as usize + 1)];
            self.after.clear();
            self.after.extend(slices.iter().rev().scan((Slice::EMPTY, 0.0), |all, &slice| {
                *all = (all.0.union(slice), max(all.1, slice.width_m()));
                Some(*all)
            }));
            self.after.reverse();
            let normal = direction(k);
            let facing = normal.perp_dot(towards_camera);
            let margin = (MIN_PART_M / 2.0 * per_metre).max(1.0) as usize;
            let mut best: Option<Cut> = None;
            let counts = &self.counts[k * count..][..count];
            let (total, mut passed) = (counts.iter().sum::<u32>(), 0);
            let mut before = (Slice::EMPTY, 0.0);
            for (i, &slice) in slices.iter().enumerate().take(slices.len().saturating_sub(margin)) {
                let fewer = passed.min(total - passed - counts[i]);
                passed += counts[i];
                if i >= margin && fewer as usize >= MIN_SIDE_CELLS {
                    let sides = [before, self.after[i + 1]];
                    let score = seam_score(slices, i, sides, facing, thickness_m);
                    // In a heap, part the objects before trimming scraps off them.
                    let score = 1.0 + (score - 1.0) * min(8.0 * fewer as f32 / total as f32, 1.0);
                    if score > best.as_ref().map_or(1.0, |cut| cut.score) {
                        let offset_m = outline.low[k] + (i as f32 + 0.5) * thickness_m;
                        let high_is_before = sides[0].0.top_m() > sides[1].0.top_m();
                        let [low, high] = if high_is_before { [sides[1], sides[0]] } else { sides };
                        let ceiling_m = low.0.top_m() + thickness_m;
                        let is_at_rim = low.0.top_m() > MAX_BRIM_M
                            && low.1 > 1.4 * high.1
                            && low.1 > 3.0 * MIN_PART_M
                            && high.0.top_m() > low.0.top_m() + 0.01;
                        best = Some(Cut {
                            normal,
                            offset_m,
                            ceiling_m,
                            high_is_before,
                            score,
                            is_at_rim,
                        });
                    }
                }
                before = (before.0.union(slice), max(before.1, slice.width_m()));
            }
            cuts.extend(best);
        }
        cuts.sort_by(|a, b| b.score.total_cmp(&a.score));
        cuts.truncate(MAX_CANDIDATES);
        cuts
    }
}

/// How plainly slice `i` is a seam between `sides`, each given as its union and its widest slice.
/// Above 1 it is one. `facing` is the part of the direction to the camera that lies across.
fn seam_score(
    slices: &[Slice],
    i: usize,
    sides: [(Slice, f32); 2],
    facing: f32,
    thickness_m: f32,
) -> f32 {
    let [(before, before_width_m), (after, after_width_m)] = sides;
    let (width_m, top_m) = (min(before_width_m, after_width_m), min(before.top_m(), after.top_m()));
    if width_m < MIN_PART_M || top_m < MIN_PART_M {
        return 0.0;
    }
    let here = slices[i];
    let notch_m = before.reach_m.min(after.reach_m) - here.reach_m;
    // The far side may only be hidden or have holes; a notch on the near side is really there.
    let near_notch_m = match facing {
        ..-0.3 => notch_m.x,
        0.3.. => notch_m.y,
        _ => max(notch_m.x, notch_m.y),
    };
    let step_m = (before.top_m() - after.top_m()).abs();
    let waist_m = width_m - here.width_m();
    let is_seen = near_notch_m > thickness_m || notch_m.z > 2.0 * thickness_m || step_m > 0.03;
    let waist =
        if is_seen { min(waist_m / (0.27 * width_m), waist_m / (1.9 * thickness_m)) } else { 0.0 };
    if waist > 1.0 {
        return 1.0 + waist + max(notch_m.z, 0.0).min(top_m) / top_m;
    }

    // A sheer step down to something as tall as a hand is wide, whose top does not fall away.
    let beyond = |j: usize| slices.get(j).map_or(0.0, |slice| slice.top_m());
    let (high_m, low_m, low_side, far_m) = if before.top_m() > after.top_m() {
        (beyond(i - 1), beyond(i + 1), after, beyond(i + (MIN_PART_M / thickness_m) as usize))
    } else {
        let far = i.saturating_sub((MIN_PART_M / thickness_m) as usize);
        (beyond(i + 1), beyond(i - 1), before, beyond(far))
    };
    let is_step = high_m - low_side.top_m() > 0.02
        && low_side.top_m() > MAX_BRIM_M
        && far_m > low_m - thickness_m
        && far_m > 0.7 * low_side.top_m()
        && width_m > 1.4 * MIN_PART_M;
    if is_step {
        1.0 + min(high_m - here.top_m().min(low_m), 0.5) - here.width_m().min(0.02)
    } else {
        0.0
    }
}
