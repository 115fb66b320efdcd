//! Coding with a large dictionary, of which each signal uses a few atoms.
//!
//! Each signal is solved over a working set. One matrix product then finds, for all signals at
//! once, the atoms outside their sets that break the optimality conditions; the worst join, and
//! those that ended at 0 leave. It stops when there are none.

use faer::{Mat, MatRef};
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x16};

use super::{MAX_SWEEPS, Penalty, TOLERANCE};
use crate::Threads;
use crate::heads::product;

const LANES: usize = 16;
/// The correlations of so many signals stay in the cache.
const BATCH: usize = 48;
const MAX_ROUNDS: usize = 64;

#[derive(Default)]
struct Signal {
    values: Vec<f32>,
    residual: Vec<f32>,
    /// The atoms in use, and their coefficients.
    code: Vec<(usize, f32)>,
}

pub(super) fn code(
    atoms: &Mat<f32>,
    penalty: Penalty,
    signals: MatRef<f32>,
    threads: Threads,
) -> Vec<(u32, u32, f32)> {
    let start = |row: faer::RowRef<f32>| {
        let values: Vec<f32> = row.iter().copied().collect();
        Signal { residual: values.clone(), values, code: Vec::new() }
    };
    let mut all: Vec<_> = signals.row_iter().map(start).collect();
    // No atom can correlate with a signal by more than its length.
    let matters = |signal: &&mut Signal| {
        signal.values.iter().map(|v| v * v).sum::<f32>() > penalty.gamma.powi(2)
    };
    let mut open: Vec<_> = all.iter_mut().filter(matters).collect();
    let mut solver = Solver { atoms, penalty, packed: Vec::new(), gram: Vec::new() };
    for _ in 0..MAX_ROUNDS {
        let mut improved = Vec::new();
        for batch in open.chunks_mut(BATCH) {
            let residuals: Vec<f32> =
                batch.iter().flat_map(|signal| &signal.residual).copied().collect();
            let residuals = MatRef::from_column_major_slice(&residuals, atoms.nrows(), batch.len());
            let mut correlations = product(atoms.transpose(), residuals, threads);
            for (column, signal) in batch.iter_mut().enumerate() {
                let correlations = correlations.col_as_slice_mut(column);
                improved.push(
                    dispatch!(Level::new(), simd => solver.improve(simd, signal, correlations)),
                );
            }
        }
        let mut improved = improved.into_iter();
        open.retain(|_| improved.next() == Some(true));
    }
    let of = |(index, signal): (usize, Signal)| {
        signal.code.into_iter().map(move |(atom, value)| (index as u32, atom as u32, value))
    };
    all.into_iter().enumerate().flat_map(of).collect()
}

struct Solver<'a> {
    atoms: &'a Mat<f32>,
    penalty: Penalty,
    /// The working set's atoms side by side: for each dimension, a padded row.
    packed: Vec<[f32; LANES]>,
    /// Their products, in padded rows.
    gram: Vec<[f32; LANES]>,
}

impl Solver<'_> {
    /// Solves again with the atoms that should join, and says whether there were any.
    #[inline(always)]
    fn improve<S: Simd>(&mut self, simd: S, signal: &mut Signal, correlations: &mut [f32]) -> bool {
        let Penalty { gamma, lambda } = self.penalty;
        let mut slopes: Vec<f32> =
            signal.code.iter().map(|&(atom, _)| std::mem::take(&mut correlations[atom])).collect();
        let mut joining = Vec::new();
        // The strongest of each run of atoms is enough, since the rest get their turn later.
        let (runs, last) = correlations.as_chunks::<LANES>();
        let bar = gamma * (1.0 + 2.0 * TOLERANCE);
        for (run, values) in runs.iter().enumerate() {
            let strongest = f32x16::from_slice(simd, values).abs().reduce_max();
            if strongest > bar {
                joining.push((strongest.to_bits(), run * LANES));
            }
        }
        let odd = last.iter().zip(runs.len() * LANES..).filter(|(value, _)| value.abs() > bar);
        joining.extend(odd.map(|(value, atom)| (value.abs().to_bits(), atom)));
        if joining.is_empty() {
            return false;
        }
        let room = (signal.code.len() + LANES / 2).next_multiple_of(LANES) - signal.code.len();
        if joining.len() > room {
            joining.select_nth_unstable_by(room, |a, b| b.cmp(a));
            joining.truncate(room);
        }
        joining.sort_unstable_by(|a, b| b.cmp(a));
        for (bits, first) in joining {
            let atom = first
                + correlations[first..].iter().position(|v| v.abs().to_bits() == bits).unwrap_or(0);
            signal.code.push((atom, 0.0));
            slopes.push(correlations[atom]);
        }

        let width = signal.code.len().div_ceil(LANES);
        self.find_gram(simd, &signal.code, width);
        slopes.resize(width * LANES, 0.0);
        let shrink = 1.0 / (1.0 + lambda);
        for _ in 0..MAX_SWEEPS {
            let mut moved = 0.0f32;
            for (place, ((_, value), row)) in
                signal.code.iter_mut().zip(self.gram.chunks_exact(width)).enumerate()
            {
                let rest = slopes[place] + *value;
                let best = (rest - rest.clamp(-gamma, gamma)) * shrink;
                let step = std::mem::replace(value, best) - best;
                if step != 0.0 {
                    moved = moved.max(step.abs());
                    for (slopes, row) in slopes.as_chunks_mut::<LANES>().0.iter_mut().zip(row) {
                        let sum = f32x16::from_slice(simd, row)
                            .mul_add(step, f32x16::from_slice(simd, slopes));
                        sum.store_slice(slopes);
                    }
                }
            }
            if moved <= TOLERANCE * gamma {
                break;
            }
        }

        signal.code.retain(|&(_, value)| value != 0.0);
        signal.residual.copy_from_slice(&signal.values);
        for &(atom, value) in &signal.code {
            signal
                .residual
                .iter_mut()
                .zip(self.atoms.col_as_slice(atom))
                .for_each(|(left, atom)| *left -= value * atom);
        }
        true
    }

    /// The products of the working set's atoms, in rows of `width` vectors.
    #[inline(always)]
    fn find_gram<S: Simd>(&mut self, simd: S, code: &[(usize, f32)], width: usize) {
        let dimensions = self.atoms.nrows();
        self.packed.clear();
        self.packed.resize(dimensions * width, [0.0; LANES]);
        for (place, &(atom, _)) in code.iter().enumerate() {
            let rows = self.packed[place / LANES * dimensions..].iter_mut();
            rows.zip(self.atoms.col_as_slice(atom))
                .for_each(|(row, &value)| row[place % LANES] = value);
        }
        self.gram.resize(width * width * LANES, [0.0; LANES]);
        for first in (0..code.len()).step_by(4) {
            let own = &self.packed[first / LANES * dimensions..][..dimensions];
            for (part, others) in self.packed.chunks_exact(dimensions).enumerate() {
                let mut sums = [f32x16::splat(simd, 0.0); 4];
                for (own, others) in own.iter().zip(others) {
                    let others = f32x16::from_slice(simd, others);
                    for (row, sum) in sums.iter_mut().enumerate() {
                        *sum = others.mul_add(own[(first + row) % LANES], *sum);
                    }
                }
                for (row, sum) in sums.iter().enumerate() {
                    sum.store_slice(&mut self.gram[(first + row) * width + part]);
                }
            }
        }
    }
}
