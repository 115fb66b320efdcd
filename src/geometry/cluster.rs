//! Connected cells over a support, cut at their seams into pieces.

use glam::{Vec2, Vec3Swizzles};

use super::grid::Grid;
use super::outline::{Outline, max, min};
use super::patch::Patches;
use super::seam;
use super::support::{ABOVE, LOOSE, Label, MISSING, ON, Support, Supports, WALL};

/// A cell on a piece's edge, and what it meets there.
pub(super) mod edge {
    pub const ANY: u8 = 1;
    /// It runs on into something that is not over this support.
    pub const FURNITURE: u8 = 2;
    pub const WALL: u8 = 4;
    /// It is hidden from above by a higher support.
    pub const ROOF: u8 = 8;
    /// It is hidden from below by something nearer.
    pub const HIDDEN_FOOT: u8 = 16;
    /// It is at the edge of the view.
    pub const BORDER: u8 = 32;
}

/// Fewer connected cells than this are noise.
const MIN_CELLS: usize = 4;
/// How many times over a cluster may be cut, which bounds the work.
const MAX_CUTS: usize = 12;
/// The most smooth surface that a seam may cross, as [`Patches::settle`] measures it.
const MAX_CROSSED: f32 = 0.6;
/// Stereo sensors leave up to this share of each side of the image without depth.
const BLIND_BORDER: f32 = 0.07;

/// A cell in its support's frame.
#[derive(Clone, Copy)]
pub(super) struct Point {
    /// Seen from above; the camera is over the origin.
    pub at_m: Vec2,
    pub height_m: f32,
    pub z_m: f32,
    /// From here to the next cell up the image, where both lie on one level surface. A camera
    /// samples such a surface sparsely, and the gaps must not look like seams.
    pub run_m: Vec2,
    pub cell: u32,
    /// Bits of [`edge`].
    pub edges: u8,
}

/// An object, a part of one, or a part of the furniture.
pub(super) struct Piece {
    pub support: usize,
    pub points: Vec<Point>,
    pub outline: Outline,
    pub bottom_m: f32,
    pub top_m: f32,
    /// Between neighbouring cells.
    pub spacing_m: f32,
    /// Whether it was cut from something that rises out of the space searched.
    pub from_furniture: bool,
    z_sum_m: f32,
}

impl Piece {
    fn new(points: Vec<Point>, support: usize, pitch: f32) -> Self {
        let outline = Outline::around(points.iter().map(|point| point.at_m));
        let (bottom_m, top_m, z_sum_m) = points.iter().fold((f32::INFINITY, 0.0, 0.0), |all, p| {
            (min(all.0, p.height_m), max(all.1, p.height_m), all.2 + p.z_m)
        });
        let spacing_m = pitch * z_sum_m / points.len() as f32;
        Self {
            support,
            points,
            outline,
            bottom_m,
            top_m,
            spacing_m,
            from_furniture: false,
            z_sum_m,
        }
    }

    pub fn absorb(&mut self, other: Self) {
        self.points.extend(other.points);
        self.outline = self.outline.union(&other.outline);
        self.bottom_m = self.bottom_m.min(other.bottom_m);
        self.top_m = self.top_m.max(other.top_m);
        self.z_sum_m += other.z_sum_m;
    }

    /// The mean depth.
    pub fn depth_m(&self) -> f32 {
        self.z_sum_m / self.points.len() as f32
    }

    /// How many cells have any of these [`edge`] bits.
    pub fn count(&self, edges: u8) -> usize {
        self.points.iter().filter(|point| point.edges & edges != 0).count()
    }

    /// Whether it goes on, at its top, into furniture or out of view.
    pub fn rises_on(&self) -> bool {
        let goes_on = |p: &&Point| p.edges & (edge::FURNITURE | edge::ROOF | edge::BORDER) != 0;
        // Nearby, a carton can outgrow the view. A leg, or something far off, is taken to go on.
        let is_suspect = self.outline.length() < 0.06 || self.depth_m() > 1.3;
        let high_m = max(if is_suspect { 0.0 } else { 0.33 }, self.top_m - 0.02);
        self.points.iter().filter(goes_on).filter(|point| point.height_m > high_m).count() > 1
    }
}

#[derive(Default)]
pub(super) struct Clusters {
    /// The label of each cell that no cluster has taken yet.
    open: Vec<Label>,
    queue: Vec<u32>,
    profiles: seam::Profiles,
    patches: Patches,
}

impl Clusters {
    pub fn gather(&mut self, grid: &Grid, supports: &Supports, max_size_m: f32) -> Vec<Piece> {
        let mut pieces = Vec::new();
        if supports.list.is_empty() {
            return pieces;
        }
        self.open.clone_from(&supports.labels);
        for start in (0..self.open.len()).step_by(32) {
            let stretch = start..self.open.len().min(start + 32);
            while self.open[stretch.clone()].iter().fold(0, |most, &label| label.max(most)) >= ABOVE
            {
                let seed = stretch.clone().find(|&cell| self.open[cell] >= ABOVE).unwrap_or(start);
                let support = usize::from(self.open[seed] - ABOVE);
                let points = self.flood(seed, grid, supports);
                if points.len() >= MIN_CELLS {
                    let mut whole = Piece::new(points, support, grid.pitch);
                    whole.from_furniture = whole.rises_on();
                    // A room's furniture has parts of every size and shape; on a table, it is worth
                    // freeing an object from the lamp that it touches.
                    let is_furniture = whole.from_furniture || whole.outline.length() > max_size_m;
                    if !is_furniture || supports.list[support].is_table {
                        self.split(whole, 0, grid, &mut pieces);
                    }
                }
            }
        }
        pieces
    }

    fn split(&mut self, piece: Piece, depth: usize, grid: &Grid, pieces: &mut Vec<Piece>) {
        let Some(sides) = (depth < MAX_CUTS).then(|| self.best_seam(&piece, grid)).flatten() else {
            return pieces.push(piece);
        };
        for wanted in [true, false] {
            let points = piece.points.iter().zip(&sides).filter(|&(_, &side)| side == wanted);
            let mut part =
                Piece::new(points.map(|(point, _)| *point).collect(), piece.support, grid.pitch);
            part.from_furniture = piece.from_furniture;
            self.split(part, depth + 1, grid, pieces);
        }
    }

    /// Each point's side of the likely cut that crosses least smooth surface, if that is little.
    fn best_seam(&mut self, piece: &Piece, grid: &Grid) -> Option<Vec<bool>> {
        let cuts = self.profiles.likely_cuts(piece, grid.depth_step_m(piece.depth_m()));
        if cuts.is_empty() {
            return None;
        }
        self.patches.find(&piece.points, grid);
        let mut best = (f32::INFINITY, None);
        for cut in cuts {
            let mut sides: Vec<bool> = piece.points.iter().map(|p| cut.is_before(p)).collect();
            let crossed = self
                .patches
                .settle(&mut sides, MAX_CROSSED * if cut.is_at_rim { 2.5 } else { 1.0 });
            match crossed {
                // The cuts come plainest first, so none can beat a clean one.
                Some(0.0) if best.1.is_none() => return Some(sides),
                Some(crossed) if crossed - 0.1 * cut.score < best.0 => {
                    best = (crossed - 0.1 * cut.score, Some(sides))
                }
                _ => {}
            }
        }
        best.1
    }

    /// Takes every cell that is connected in space to `seed`, over the same support.
    fn flood(&mut self, seed: usize, grid: &Grid, supports: &Supports) -> Vec<Point> {
        let (labels, width) = (&supports.labels, grid.width);
        let own = labels[seed];
        let (support, floor) = (&supports.list[usize::from(own - ABOVE)], own - ABOVE + ON);
        let mut points = Vec::new();
        self.open[seed] = MISSING;
        self.queue.push(seed as u32);
        while let Some(cell) = self.queue.pop() {
            let ((x, y), index) = (grid.locate(cell), cell as usize);
            let z_m = grid.z_m[index];
            let (local_m, reach_m) = (support.local_m(grid.point_m(x, y)), grid.reach_m(z_m));
            let (mut edges, mut run_m) = (0, Vec2::ZERO);
            for near in [index - width, index + width, index - 1, index + 1] {
                let (label, farther_m) = (labels[near], grid.z_m[near] - z_m);
                let touches = farther_m.abs() < reach_m;
                if label == own && touches {
                    if std::mem::replace(&mut self.open[near], MISSING) == own {
                        self.queue.push(near as u32);
                    }
                    if near + width == index && farther_m > grid.pitch * z_m {
                        let step_m = support.local_m(grid.point_m(x, y - 1)) - local_m;
                        run_m = if step_m.z.abs() < 0.004 { step_m.xy() } else { run_m };
                    }
                    continue;
                }
                edges |= edge::ANY;
                edges |= match label {
                    MISSING if is_beside_border(grid, x, y, near) => edge::BORDER,
                    MISSING if near == index + width && is_hidden_below(grid, labels, index) => {
                        edge::HIDDEN_FOOT
                    }
                    MISSING => 0,
                    ON..ABOVE if supports.list[usize::from(label - ON)].is_level_with(support) => 0,
                    WALL if touches => edge::WALL,
                    LOOSE if touches && is_far_edge(grid, support, index, near) => 0,
                    _ if touches => edge::FURNITURE,
                    _ if farther_m > 0.0 => 0,
                    _ if near == index + width => edge::HIDDEN_FOOT,
                    _ if near + width == index
                        && (label == LOOSE || (ON..floor).contains(&label)) =>
                    {
                        edge::ROOF
                    }
                    _ => 0,
                };
            }
            points.push(Point { at_m: local_m.xy(), height_m: local_m.z, z_m, run_m, cell, edges });
        }
        points
    }
}

/// Whether there is no depth between a cell and the image's edge, going through its neighbour.
fn is_beside_border(grid: &Grid, x: usize, y: usize, near: usize) -> bool {
    let cell = y * grid.width + x;
    let stride = near as isize - cell as isize;
    let (steps, side) = match stride {
        -1 => (x, grid.width),
        1 => (grid.width - 1 - x, grid.width),
        ..=0 => (y, grid.height),
        _ => (grid.height - 1 - y, grid.height),
    };
    steps as f32 <= 1.0 + BLIND_BORDER * side as f32
        && (1..=steps as isize).all(|i| grid.z_m[cell.wrapping_add_signed(i * stride)] == 0.0)
}

/// Whether a cell's neighbour is just more of its support, past the part that was recognised, and
/// not a face that runs on down through the support's plane.
fn is_far_edge(grid: &Grid, support: &Support, cell: usize, near: usize) -> bool {
    let height_m = |cell: usize| {
        let (x, y) = grid.locate(cell as u32);
        support.plane.height_m(grid.point_m(x, y))
    };
    let (z_m, below) = (grid.z_m[cell], near + 6 * grid.width);
    let tolerance_m = 1.5 * support.tolerance.at(z_m);
    let runs_down = grid.z_m.get(below).is_some_and(|below_m| {
        (below_m - z_m).abs() < 4.0 * grid.reach_m(z_m) && height_m(below) < -tolerance_m / 1.5
    });
    height_m(near).abs() < tolerance_m && !runs_down
}

/// Whether the first thing with depth under a hole is a nearer object.
fn is_hidden_below(grid: &Grid, labels: &[Label], cell: usize) -> bool {
    let mut below = (cell..labels.len()).step_by(grid.width).skip(1).take(6);
    let first = below.find(|&near| labels[near] != MISSING);
    first.is_some_and(|near| labels[near] >= ABOVE && grid.z_m[near] < grid.z_m[cell])
}
