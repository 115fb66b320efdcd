//! Coordinate descent over every atom, with one signal in each vector lane.

use faer::{Mat, MatRef};
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};

use super::{MAX_SWEEPS, Penalty, TOLERANCE};

/// So many atoms share one pass over the codes.
const BLOCK: usize = 4;

/// The atoms that any signal in the lanes has used. The rest add nothing to a sum.
#[derive(Default)]
struct Used {
    atoms: Vec<usize>,
    flags: Vec<bool>,
}

impl Used {
    fn reset(&mut self, atoms: usize) {
        self.atoms.clear();
        self.flags.clear();
        self.flags.resize(atoms, false);
    }
}

pub(super) struct Sweeper {
    /// For each block of atoms and then each atom, minus their products; 0 for an atom and itself.
    couplings: Vec<[f32; BLOCK]>,
    /// The number of atoms, rounded up to whole blocks.
    padded: usize,
    penalty: Penalty,
}

impl Sweeper {
    pub fn new(gram: MatRef<f32>, penalty: Penalty) -> Self {
        let (atoms, padded) = (gram.nrows(), gram.nrows().next_multiple_of(BLOCK));
        let coupling =
            |a: usize, b: usize| if a == b || a.max(b) >= atoms { 0.0 } else { -gram[(a, b)] };
        let block =
            |i: usize| std::array::from_fn(|own| coupling(i / padded * BLOCK + own, i % padded));
        Self { couplings: (0..padded * padded / BLOCK).map(block).collect(), padded, penalty }
    }

    /// Turns each signal's row of correlations with the atoms into its code.
    pub fn code(&self, mut values: Mat<f32>) -> Mat<f32> {
        dispatch!(Level::new(), simd => self.code_with(simd, &mut values));
        values
    }

    #[inline(always)]
    fn code_with<S: Simd>(&self, simd: S, values: &mut Mat<f32>) {
        let (lanes, zero) = (S::f32s::LEN, [S::f32s::splat(simd, 0.0); 2]);
        let (mut correlations, mut codes) = (vec![zero; self.padded], vec![zero; self.padded]);
        let (mut staged, mut used) = ([0.0; 32], Used::default());
        for first in (0..values.nrows()).step_by(2 * lanes) {
            let signals = first..values.nrows().min(first + 2 * lanes);
            for (atom, pair) in correlations.iter_mut().enumerate().take(values.ncols()) {
                let mut column = &values.col_as_slice(atom)[signals.clone()];
                if column.len() < 2 * lanes {
                    staged.fill(0.0);
                    staged[..column.len()].copy_from_slice(column);
                    column = &staged;
                }
                *pair = [
                    S::f32s::from_slice(simd, &column[..lanes]),
                    S::f32s::from_slice(simd, &column[lanes..2 * lanes]),
                ];
            }
            codes.fill(zero);
            used.reset(self.padded);
            for _ in 0..MAX_SWEEPS {
                if self.sweep(simd, &correlations, &mut codes, &mut used)
                    <= TOLERANCE * self.penalty.gamma
                {
                    break;
                }
            }
            for (atom, pair) in codes.iter().enumerate().take(values.ncols()) {
                let column = &mut values.col_as_slice_mut(atom)[signals.clone()];
                let whole = column.len() == 2 * lanes;
                let target = if whole { &mut *column } else { &mut staged[..] };
                pair[0].store_slice(&mut target[..lanes]);
                pair[1].store_slice(&mut target[lanes..2 * lanes]);
                if !whole {
                    column.copy_from_slice(&staged[..signals.len()]);
                }
            }
        }
    }

    /// Gives each coefficient in turn its best value, and returns the greatest move.
    #[inline(always)]
    fn sweep<S: Simd>(
        &self,
        simd: S,
        correlations: &[[S::f32s; 2]],
        codes: &mut [[S::f32s; 2]],
        used: &mut Used,
    ) -> f32 {
        let Penalty { gamma, lambda } = self.penalty;
        let (high, low) = (S::f32s::splat(simd, gamma), S::f32s::splat(simd, -gamma));
        let (shrink, mut moved) =
            (S::f32s::splat(simd, 1.0 / (1.0 + lambda)), S::f32s::splat(simd, 0.0));
        for (block, couplings) in self.couplings.chunks_exact(self.padded).enumerate() {
            let own = block * BLOCK;
            let mut left = [
                correlations[own],
                correlations[own + 1],
                correlations[own + 2],
                correlations[own + 3],
            ];
            for &other in &used.atoms {
                let (code, coupling) = (&codes[other], &couplings[other]);
                for (left, &coupling) in left.iter_mut().zip(coupling) {
                    let coupling = S::f32s::splat(simd, coupling);
                    *left =
                        [code[0].mul_add(coupling, left[0]), code[1].mul_add(coupling, left[1])];
                }
            }
            for atom in 0..BLOCK {
                if !used.flags[own + atom] {
                    if left[atom][0].abs().max(left[atom][1].abs()).reduce_max() <= gamma {
                        continue;
                    }
                    used.flags[own + atom] = true;
                    used.atoms.push(own + atom);
                }
                for half in 0..2 {
                    let rest = left[atom][half];
                    let best = (rest - rest.min(high).max(low)) * shrink;
                    let step = best - std::mem::replace(&mut codes[own + atom][half], best);
                    moved = moved.max(step.abs());
                    for later in atom + 1..BLOCK {
                        let coupling = S::f32s::splat(simd, couplings[own + atom][later]);
                        left[later][half] = step.mul_add(coupling, left[later][half]);
                    }
                }
            }
        }
        moved.reduce_max()
    }
}
