//! Class-balanced ridge regression on features that need not fit in memory.
//!
//! It solves `(X Xᵀ + λ / weights) α = Y` for centred `X` and `Y`. Up to [`ONE_BLOCK`] rows, that
//! is one Cholesky factorisation. Beyond, the factors of diagonal blocks precondition conjugate
//! gradients, so time and memory grow in step with the rows.

use std::ops::Range;

use faer::{Mat, MatRef};

use super::linalg::{Cholesky, add_product, product};
use super::store::pieces;
use super::{FeatureStore, HeldOut, Linear, Row, targets};
use crate::{Result, Task, Threads};

const ONE_BLOCK: usize = 16_384;
const TOLERANCE: f32 = 2e-3;
const MAX_ITERATIONS: usize = 200;

/// The head, and what it answers for rows that it was not fitted on. `penalty` is relative to the
/// features' variance and to the number of views a sample.
pub(crate) fn ridge(
    features: &mut FeatureStore,
    rows: &[Row],
    classes: usize,
    penalty: f32,
    task: Task,
) -> Result<(Linear, HeldOut)> {
    let block = if rows.len() <= ONE_BLOCK { ONE_BLOCK } else { ONE_BLOCK / 2 };
    in_blocks(features, rows, classes, penalty, block, task)
}

pub(super) fn in_blocks(
    features: &mut FeatureStore,
    rows: &[Row],
    classes: usize,
    penalty: f32,
    block: usize,
    task: Task,
) -> Result<(Linear, HeldOut)> {
    let mut system = System::new(features, rows, classes, penalty, task.threads)?;
    let blocks = pieces(0..rows.len(), block);
    let slabs = |block: &Range<usize>| system.features.slabs(block.len()).len();
    task.begin("fitting the head", blocks.iter().map(slabs).sum());
    let factor = |block: &Range<usize>| system.factor(block.clone(), task);
    let factors = blocks.iter().map(factor).collect::<Result<Vec<_>>>()?;
    let precondition = |residual: &Mat<f32>| {
        let mut solved = residual.clone();
        for (block, factor) in blocks.iter().zip(&factors) {
            factor.solve_in_place(solved.subrows_mut(block.start, block.len()), task.threads);
        }
        solved
    };

    let chance = 1.0 / classes as f32;
    let targets = targets(rows, classes, chance);
    let mut dual = precondition(&targets);
    if blocks.len() > 1 {
        task.begin("refining the head", 0);
        dual = system.conjugate_gradients(targets, precondition, task)?;
    }
    let weights = system.weights(dual.as_ref(), task.threads)?;
    let head = Linear::centred(weights.transpose(), &system.centre, chance);
    Ok((
        head,
        HeldOut::of_kernel(&factors[0], &rows[blocks[0].clone()], classes, chance, task.threads)?,
    ))
}

struct System<'a> {
    features: &'a mut FeatureStore,
    /// The mean of the class means.
    centre: Vec<f32>,
    /// The mean square of a centred row.
    variance: f32,
    /// The penalty over each row's weight.
    diagonal: Vec<f32>,
    buffer: Vec<f32>,
}

impl<'a> System<'a> {
    fn new(
        features: &'a mut FeatureStore,
        rows: &[Row],
        classes: usize,
        penalty: f32,
        threads: Threads,
    ) -> Result<Self> {
        let mut counts = vec![0.0; classes];
        rows.iter().for_each(|row| counts[row.class] += 1.0);
        let shares =
            Mat::from_fn(rows.len(), 1, |i, _| 1.0 / (classes as f32 * counts[rows[i].class]));
        let (mut centre, mut squares) = (Mat::zeros(features.width(), 1), 0.0);
        let mut buffer = Vec::new();
        for tile in features.tiles(0..rows.len()) {
            let x = features.read(tile.clone(), &[], &mut buffer)?;
            add_product(
                centre.as_mut(),
                x.transpose(),
                shares.subrows(tile.start, tile.len()),
                threads,
            );
            squares += x
                .row_iter()
                .zip(tile)
                .map(|(x, i)| x.squared_norm_l2() * shares[(i, 0)])
                .sum::<f32>();
        }
        let variance = (squares - centre.squared_norm_l2()).max(1e-4 * squares).max(1e-12);
        let samples = rows.iter().filter(|row| row.original).count().max(1) as f32;
        let diagonal =
            shares.col(0).iter().map(|share| penalty * variance / (samples * share)).collect();
        Ok(Self { features, centre: centre.col_as_slice(0).into(), variance, diagonal, buffer })
    }

    /// Factors one diagonal block. The constant added to it stands for the intercept: it changes
    /// nothing for all rows, and stops a held-out row from being inferred from the centring.
    fn factor(&mut self, block: Range<usize>, task: Task) -> Result<Cholesky<f32>> {
        let intercept = self.variance * (64.0 / block.len() as f32).min(1.0);
        let mut kernel = Mat::full(block.len(), block.len(), intercept);
        self.features.add_products(
            kernel.as_mut(),
            block.clone(),
            &self.centre,
            &mut self.buffer,
            task,
        )?;
        self.diagonal[block].iter().enumerate().for_each(|(i, penalty)| kernel[(i, i)] += penalty);
        Cholesky::new(kernel, task.threads)
    }

    /// `Xᵀ dual`.
    fn weights(&mut self, dual: MatRef<f32>, threads: Threads) -> Result<Mat<f32>> {
        let mut weights = Mat::zeros(self.features.width(), dual.ncols());
        for tile in self.features.tiles(0..dual.nrows()) {
            let x = self.features.read(tile.clone(), &self.centre, &mut self.buffer)?;
            add_product(
                weights.as_mut(),
                x.transpose(),
                dual.subrows(tile.start, tile.len()),
                threads,
            );
        }
        Ok(weights)
    }

    /// The system's matrix times `dual`.
    fn apply(&mut self, dual: &Mat<f32>, threads: Threads) -> Result<Mat<f32>> {
        let weights = self.weights(dual.as_ref(), threads)?;
        let mut result =
            Mat::from_fn(dual.nrows(), dual.ncols(), |i, j| self.diagonal[i] * dual[(i, j)]);
        for tile in self.features.tiles(0..dual.nrows()) {
            let x = self.features.read(tile.clone(), &self.centre, &mut self.buffer)?;
            add_product(result.subrows_mut(tile.start, tile.len()), x, weights.as_ref(), threads);
        }
        Ok(result)
    }

    fn conjugate_gradients(
        &mut self,
        mut residual: Mat<f32>,
        precondition: impl Fn(&Mat<f32>) -> Mat<f32>,
        task: Task,
    ) -> Result<Mat<f32>> {
        let (rows, classes) = residual.shape();
        let dots = |a: &Mat<f32>, b: &Mat<f32>| -> Vec<f32> {
            (0..classes)
                .map(|j| {
                    product(a.subcols(j, 1).transpose(), b.subcols(j, 1), task.threads)[(0, 0)]
                })
                .collect()
        };
        // `a` plus `b`, each column of which is scaled by `sign * over / under`.
        let step = |a: &Mat<f32>, b: &Mat<f32>, sign: f32, over: &[f32], under: &[f32]| {
            let size = |j: usize| sign * over[j] / under[j].max(f32::MIN_POSITIVE);
            Mat::from_fn(rows, classes, |i, j| a[(i, j)] + size(j) * b[(i, j)])
        };
        let enough = TOLERANCE * residual.norm_l2();
        let (mut dual, mut direction) = (Mat::zeros(rows, classes), precondition(&residual));
        let mut energy = dots(&residual, &direction);
        for _ in 0..MAX_ITERATIONS {
            let image = self.apply(&direction, task.threads)?;
            let curvature = dots(&direction, &image);
            dual = step(&dual, &direction, 1.0, &energy, &curvature);
            residual = step(&residual, &image, -1.0, &energy, &curvature);
            task.step();
            if residual.norm_l2() <= enough {
                return Ok(dual);
            }
            let steepest = precondition(&residual);
            let next = dots(&residual, &steepest);
            direction = step(&steepest, &direction, 1.0, &next, &energy);
            energy = next;
        }
        log::warn!("the head has not converged in {MAX_ITERATIONS} passes; a larger ridge helps");
        Ok(dual)
    }
}
