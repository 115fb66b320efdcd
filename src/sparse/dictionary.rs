//! Learning a dictionary (equation 6) by alternation: code a batch, then move each atom.

use faer::{Mat, MatRef};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

use super::coder::{Coder, Penalty};
use crate::heads::dot;
use crate::{Task, Threads};

/// Signals that are coded together on one thread.
const PIECE: usize = 256;
/// How much of an atom's past evidence is kept at each batch.
const MEMORY: f32 = 0.85;

/// `count` atoms of unit length, one a column, from one pass over `samples`: a signal a row, in
/// random order. Each batch is a step of `task`.
pub fn learn_dictionary(
    samples: MatRef<f32>,
    count: usize,
    penalty: Penalty,
    task: Task,
) -> Mat<f32> {
    let (mut random, dimensions) = (Xoshiro256PlusPlus::seed_from_u64(2012), samples.ncols());
    let mut atoms =
        Mat::from_fn(dimensions, count, |_, _| 1e-3 * random.sample::<f32, _>(StandardNormal));
    for atom in 0..count {
        let seed = samples.row_iter().nth(atom % samples.nrows().max(1));
        let column = atoms.col_as_slice_mut(atom);
        column
            .iter_mut()
            .zip(seed.iter().flat_map(|row| row.iter()))
            .for_each(|(value, seed)| *value += seed);
        normalise(column);
    }
    let (mut evidence, batch) = (vec![0.0; count], batch_size(count));
    // The samples that seeded the atoms come last, since each would only be coded by itself.
    for first in (0..samples.nrows()).step_by(batch).rev() {
        let signals = samples.subrows(first, batch.min(samples.nrows() - first));
        let coder = Coder::new(atoms.clone(), penalty);
        let code = |first: usize| {
            coder.code(signals.subrows(first, PIECE.min(signals.nrows() - first)), Threads::ONE)
        };
        let pieces = task.threads.map((0..signals.nrows()).step_by(PIECE), code);

        let mut residuals = signals.transpose().to_owned();
        let mut users = vec![Vec::new(); count];
        for (piece, codes) in pieces.iter().enumerate() {
            codes.for_each(|signal, atom, value| users[atom].push((piece * PIECE + signal, value)));
        }
        crate::simd::vectorised(
            #[inline(always)]
            || {
                for (atom, users) in users.iter().enumerate() {
                    take_away(&mut residuals, users, atoms.col_as_slice(atom));
                }
                for (atom, users) in users.iter().enumerate() {
                    evidence[atom] = MEMORY * evidence[atom]
                        + users.iter().map(|(_, value)| value * value).sum::<f32>();
                    move_atom(atoms.col_as_slice_mut(atom), evidence[atom], users, &mut residuals);
                }
            },
        );
        if first > 0 {
            revive(&mut atoms, &mut evidence, &residuals);
        }
        task.step();
    }
    atoms
}

/// The signals in a batch: enough for each atom to have some.
pub(crate) fn batch_size(atoms: usize) -> usize {
    atoms.next_multiple_of(PIECE).max(4 * PIECE)
}

/// Takes `direction`, times each user's coefficient, from that user's residual.
#[inline(always)]
fn take_away(residuals: &mut Mat<f32>, users: &[(usize, f32)], direction: &[f32]) {
    for &(signal, value) in users {
        residuals
            .col_as_slice_mut(signal)
            .iter_mut()
            .zip(direction)
            .for_each(|(left, d)| *left -= value * d);
    }
}

/// The best unit atom for these users, with the others held still and its past counted too.
#[inline(always)]
fn move_atom(atom: &mut [f32], evidence: f32, users: &[(usize, f32)], residuals: &mut Mat<f32>) {
    if users.is_empty() {
        return;
    }
    let mut moved: Vec<f32> = atom.iter().map(|value| value * evidence).collect();
    for &(signal, value) in users {
        moved
            .iter_mut()
            .zip(residuals.col_as_slice(signal))
            .for_each(|(sum, left)| *sum += value * left);
    }
    if normalise(&mut moved) {
        let change: Vec<f32> = moved.iter().zip(&*atom).map(|(new, old)| new - old).collect();
        take_away(residuals, users, &change);
        atom.copy_from_slice(&moved);
    }
}

/// Puts the atoms that nothing uses where the batch is explained worst.
fn revive(atoms: &mut Mat<f32>, evidence: &mut [f32], residuals: &Mat<f32>) {
    let usual = evidence.iter().sum::<f32>() / evidence.len() as f32;
    let error = |signal| dot(residuals.col_as_slice(signal), residuals.col_as_slice(signal));
    let mut worst: Vec<_> = (0..residuals.ncols()).map(|signal| (error(signal), signal)).collect();
    worst.sort_by(|a, b| a.0.total_cmp(&b.0));
    for (atom, evidence) in
        evidence.iter_mut().enumerate().filter(|(_, evidence)| **evidence < 1e-3 * usual)
    {
        let Some((_, signal)) = worst.pop().filter(|(error, _)| *error > 1e-8) else { return };
        atoms.col_as_slice_mut(atom).copy_from_slice(residuals.col_as_slice(signal));
        normalise(atoms.col_as_slice_mut(atom));
        *evidence = 1e-2 * usual;
    }
}

/// Scales to unit length, unless there is next to nothing to scale; says whether it did.
pub(super) fn normalise(vector: &mut [f32]) -> bool {
    let length = dot(vector, vector).sqrt();
    if length > 1e-12 {
        vector.iter_mut().for_each(|value| *value /= length);
    }
    length > 1e-12
}
