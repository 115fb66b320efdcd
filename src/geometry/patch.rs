//! Smooth patches of a cluster: what is left connected once its inward creases are taken out.
//!
//! Two objects meet at a crease or a step in depth, so a patch nearly always lies on one object.
//! Patches tell a real seam from a false one, and bend a flat cut to follow the objects' shapes.

use super::cluster::Point;
use super::grid::Grid;

const NONE: u32 = u32::MAX;
/// A cut leaves at least this many cells on each side.
pub(super) const MIN_SIDE_CELLS: usize = 30;
/// Cells on each side over which a bend is measured.
const ARM: usize = 2;

#[derive(Default)]
pub(super) struct Patches {
    /// For each cell, its point. All are `NONE` between calls.
    point_at: Vec<u32>,
    /// For each point, the points that it touches: left, up, right and down.
    links: Vec<[u32; 4]>,
    creased: Vec<bool>,
    patch: Vec<u32>,
    sizes: Vec<u32>,
    queue: Vec<u32>,
}

impl Patches {
    pub fn find(&mut self, points: &[Point], grid: &Grid) {
        self.point_at.resize(grid.z_m.len(), NONE);
        points.iter().zip(0..).for_each(|(point, i)| self.point_at[point.cell as usize] = i);
        self.links.clear();
        self.creased.clear();
        for point in points {
            let (cell, reach_m) = (point.cell as usize, grid.reach_m(point.z_m));
            let link = |near: usize| {
                if (grid.z_m[near] - point.z_m).abs() < reach_m {
                    self.point_at[near]
                } else {
                    NONE
                }
            };
            self.links.push([
                link(cell - 1),
                link(cell - grid.width),
                link(cell + 1),
                link(cell + grid.width),
            ]);
            let creased = [ARM, ARM * grid.width].iter().any(|&arm| self.bends_in(cell, arm, grid));
            self.creased.push(creased);
        }
        points.iter().for_each(|point| self.point_at[point.cell as usize] = NONE);

        self.patch.clear();
        self.patch.resize(points.len(), NONE);
        self.sizes.clear();
        self.queue.clear();
        for seed in 0..points.len() {
            if !self.creased[seed] {
                self.start_patch(seed, false);
            }
        }
        // Each crease goes to the patch that reaches it first.
        self.spread(0, true);
        (0..points.len()).for_each(|seed| self.start_patch(seed, true));
    }

    fn start_patch(&mut self, seed: usize, into_creases: bool) {
        if self.patch[seed] == NONE {
            self.patch[seed] = self.sizes.len() as u32;
            self.sizes.push(1);
            self.queue.push(seed as u32);
            self.spread(self.queue.len() - 1, into_creases);
        }
    }

    fn spread(&mut self, mut next: usize, into_creases: bool) {
        while let Some(&point) = self.queue.get(next) {
            next += 1;
            let patch = self.patch[point as usize];
            for near in self.links[point as usize] {
                let near = near as usize;
                if self.patch.get(near) == Some(&NONE) && (into_creases || !self.creased[near]) {
                    self.patch[near] = patch;
                    self.sizes[patch as usize] += 1;
                    self.queue.push(near as u32);
                }
            }
        }
    }

    /// Whether a cell lies well behind the line between the cells `arm` before and after it.
    fn bends_in(&self, cell: usize, arm: usize, grid: &Grid) -> bool {
        let depth = |at: usize| self.point_at.get(at).filter(|&&p| p != NONE).map(|_| grid.z_m[at]);
        let (Some(a_m), Some(b_m)) = (depth(cell.wrapping_sub(arm)), depth(cell + arm)) else {
            return false;
        };
        let z_m = grid.z_m[cell];
        let arm_m = ARM as f32 * grid.pitch * z_m;
        let behind_m = z_m - a_m.midpoint(b_m) - 0.5 * grid.depth_step_m(z_m);
        let rise_m = 0.5 * (a_m - b_m).abs();
        behind_m > 0.0 && behind_m.powi(2) > 0.05 * (arm_m.powi(2) + rise_m.powi(2))
    }

    /// Moves the whole of each patch that is mostly on one side of a cut to that side. Returns how
    /// much smooth surface the cut still crosses, for the size of the smaller side: near 0 along a
    /// seam, and 1 or more across a single object. It is `None` past `limit`, or if a side is tiny.
    pub fn settle(&self, sides: &mut [bool], limit: f32) -> Option<f32> {
        let mut votes = vec![0; self.sizes.len()];
        for (&patch, &side) in self.patch.iter().zip(&*sides) {
            votes[patch as usize] += u32::from(side);
        }
        for (&patch, side) in self.patch.iter().zip(&mut *sides) {
            let (votes, size) = (votes[patch as usize], self.sizes[patch as usize]);
            if votes.min(size - votes) < (size / 6).min(100) {
                *side = 2 * votes > size;
            }
        }
        let one_side = sides.iter().filter(|&&side| side).count();
        let fewer = one_side.min(sides.len() - one_side);
        if fewer < MIN_SIDE_CELLS {
            return None;
        }
        let mut crossings = 0;
        for (i, links) in self.links.iter().enumerate().filter(|&(i, _)| !self.creased[i]) {
            let crosses = |near: usize| sides.get(near) == Some(&!sides[i]) && !self.creased[near];
            crossings += u32::from(crosses(links[0] as usize) || crosses(links[1] as usize));
        }
        Some(crossings as f32 / (fewer as f32).sqrt()).filter(|&crossed| crossed < limit)
    }
}
