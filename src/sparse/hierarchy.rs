//! One cue's two layers: code, pool, group, project; then code, and pool over a pyramid.

use faer::{Mat, MatRef};

use super::coder::{Coder, Codes};
use super::dictionary::normalise;
use super::plane::Plane;
use super::signals::{GRID, Signals};
use crate::Threads;
use crate::heads::Linear;
use crate::model::CodePooling;

/// The side of a pooling window, and of a group of pooled windows.
const WINDOW: usize = 4;
const POOLED: usize = GRID / WINDOW;
/// The side of the second layer's grid.
pub(super) const GROUPED: usize = POOLED - WINDOW + 1;
/// How many pooled codes a group holds.
pub(crate) const GROUP: usize = WINDOW * WINDOW;
/// The pyramid's cells: 1x1, 2x2 and 4x4.
pub(crate) const CELLS: usize = 1 + 4 + 16;

/// A cue's signals, and how their codes are to be pooled.
pub struct Sight {
    pub(super) signals: Signals,
    /// A weight for each position of the grid, which saliency pooling has.
    pub(super) weights: Option<Plane>,
    pub(super) pooling: CodePooling,
}

impl Sight {
    /// The first-layer signals of one row of the grid, one a row of the matrix.
    pub fn row(&self, row: usize) -> Mat<f32> {
        self.signals.band(row..row + 1, &mut Vec::new()).to_owned()
    }

    /// The rows of the grid.
    pub const ROWS: usize = GRID;

    /// The first layer's output: a row for each group, holding its windows' pooled codes.
    pub fn groups(&self, first: &Coder) -> Mat<f32> {
        let atoms = first.atoms().ncols();
        let (mut pooled, mut buffer) = (Mat::<f32>::zeros(POOLED * POOLED, atoms), Vec::new());
        for band in 0..POOLED {
            let rows = band * WINDOW..(band + 1) * WINDOW;
            let weights = self
                .weights
                .as_ref()
                .map_or(&[1.0; WINDOW * GRID][..], |w| &w.pixels()[rows.start * GRID..]);
            let codes = first.code(self.signals.band(rows, &mut buffer), Threads::ONE);
            let Codes::Dense(codes) = codes else { unreachable!("a first dictionary is small") };
            for atom in 0..atoms {
                let mut columns = [0.0f32; GRID];
                for (codes, weights) in
                    codes.col_as_slice(atom).chunks_exact(GRID).zip(weights.chunks_exact(GRID))
                {
                    for ((so_far, code), weight) in columns.iter_mut().zip(codes).zip(weights) {
                        *so_far = self.pool(*so_far, code.abs() * weight);
                    }
                }
                let out = &mut pooled.col_as_slice_mut(atom)[band * POOLED..];
                for (out, window) in out.iter_mut().zip(columns.as_chunks::<WINDOW>().0) {
                    *out = window.iter().fold(0.0, |so_far, &value| self.pool(so_far, value))
                        / self.divisor(GROUP);
                }
            }
        }
        let mut groups = Mat::zeros(GROUPED * GROUPED, GROUP * atoms);
        for column in 0..groups.ncols() {
            let (source, dy, dx) =
                (pooled.col_as_slice(column / GROUP), column / WINDOW % WINDOW, column % WINDOW);
            for (y, out) in groups.col_as_slice_mut(column).chunks_exact_mut(GROUPED).enumerate() {
                out.copy_from_slice(&source[(y + dy) * POOLED + dx..][..GROUPED]);
            }
        }
        groups
    }

    /// The descriptor of unit length, from the second layer's `signals`: each cell's pooled code.
    fn pyramid(&self, second: &Coder, signals: MatRef<f32>) -> Vec<f32> {
        let atoms = second.atoms().ncols();
        // A group is weighted by the saliency at its middle.
        let middle = |at: usize| WINDOW * at + GROUP / 2;
        let weight =
            |x, y| self.weights.as_ref().map_or(1.0, |weights| weights[(middle(x), middle(y))]);
        let cells = |x: usize, y: usize| {
            [(0, 1), (1, 2), (5, 4)]
                .map(|(first, side)| first + y * side / GROUPED * side + x * side / GROUPED)
        };
        let mut descriptor = vec![0.0; CELLS * atoms];
        second.code(signals, Threads::ONE).for_each(|signal, atom, value| {
            let (x, y) = (signal % GROUPED, signal / GROUPED);
            for cell in cells(x, y) {
                descriptor[cell * atoms + atom] =
                    self.pool(descriptor[cell * atoms + atom], value.abs() * weight(x, y));
            }
        });
        let mut counts = [0; CELLS];
        (0..GROUPED * GROUPED)
            .flat_map(|at| cells(at % GROUPED, at / GROUPED))
            .for_each(|cell| counts[cell] += 1);
        for (cell, count) in descriptor.chunks_mut(atoms).zip(counts) {
            cell.iter_mut().for_each(|value| *value /= self.divisor(count));
        }
        normalise(&mut descriptor);
        descriptor
    }

    #[inline(always)]
    fn pool(&self, so_far: f32, magnitude: f32) -> f32 {
        match self.pooling {
            CodePooling::Average => so_far + magnitude,
            _ if magnitude > so_far => magnitude,
            _ => so_far,
        }
    }

    fn divisor(&self, count: usize) -> f32 {
        if self.pooling == CodePooling::Average { count as f32 } else { 1.0 }
    }
}

/// What has been learned for one cue.
pub struct Hierarchy {
    /// Codes patches or spin images.
    pub first: Coder,
    /// From a group to its principal components.
    pub(crate) projection: Linear,
    /// Codes those.
    pub second: Coder,
}

impl Hierarchy {
    /// The second layer's signals, one a row.
    pub fn second_signals(&self, sight: &Sight, threads: Threads) -> Mat<f32> {
        self.projection.apply_rows(sight.groups(&self.first).as_ref(), threads)
    }

    pub(super) fn describe(&self, sight: &Sight, threads: Threads) -> Vec<f32> {
        sight.pyramid(&self.second, self.second_signals(sight, threads).as_ref())
    }
}
