//! The extreme learning machine of Zaki et al., equations 8 and 9.

use faer::{Mat, MatRef};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

use super::linalg::{Cholesky, leading_eigenvectors, narrow, product, widen};
use super::{HeldOut, Linear, Row, targets};
use crate::model::ElmForm;
use crate::{Result, Threads};

/// Confidence is calibrated on at most this many rows.
const CALIBRATION_ROWS: usize = 4096;
/// Singular values below this share of the greatest count as zero in the pseudo-inverse.
const RANK_TOLERANCE: f64 = 1e-6;

/// A random sigmoid layer, and output weights in closed form.
pub(crate) struct Elm {
    pub hidden: Linear,
    pub output: Linear,
}

impl Elm {
    /// Fits `inputs`, a row for each of `rows`. `lambda` weights the data term.
    pub fn fit(
        inputs: MatRef<f32>,
        rows: &[Row],
        classes: usize,
        units: usize,
        lambda: f32,
        form: ElmForm,
        threads: Threads,
    ) -> Result<(Self, HeldOut)> {
        let hidden = random_layer(inputs, units, threads)?;
        let activations = sigmoid(hidden.apply_rows(inputs, threads));
        let (h, t) = (widen(activations.as_ref()), widen(targets(rows, classes, 0.0).as_ref()));
        let weights =
            narrow(output_weights(h.as_ref(), t.as_ref(), lambda.into(), form, threads)?.as_ref());
        let output = Linear::centred(weights.transpose(), &vec![0.0; units], 0.0);

        let some = h.subrows(0, rows.len().min(CALIBRATION_ROWS));
        let mut kernel = product(some, some.transpose(), threads);
        // The pseudo-inverse is the limit of no ridge, which 32 bits cannot reach.
        let least = 1e-4 * kernel[(0, 0)];
        let ridge = if form == ElmForm::PseudoInverse { 0.0 } else { f64::from(lambda).recip() };
        kernel.diagonal_mut().column_vector_mut().iter_mut().for_each(|k| *k += ridge.max(least));
        let factor = Cholesky(narrow(Cholesky::new(kernel, threads)?.0.as_ref()));
        let held_out = HeldOut::of_kernel(&factor, &rows[..some.nrows()], classes, 0.0, threads)?;
        Ok((Self { hidden, output }, held_out))
    }

    /// A row of outputs for each row of `inputs`.
    pub fn apply_rows(&self, inputs: MatRef<f32>, threads: Threads) -> Mat<f32> {
        self.output.apply_rows(sigmoid(self.hidden.apply_rows(inputs, threads)).as_ref(), threads)
    }
}

pub(super) fn sigmoid(mut values: Mat<f32>) -> Mat<f32> {
    values.col_iter_mut().flat_map(|c| c.iter_mut()).for_each(|v| *v = 1.0 / (1.0 + (-*v).exp()));
    values
}

/// Orthogonal weights, scaled so that a unit's input has a variance of about 1.
fn random_layer(inputs: MatRef<f32>, units: usize, threads: Threads) -> Result<Linear> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(2017);
    let (long, short) = (units.max(inputs.ncols()), units.min(inputs.ncols()));
    let mut tall = Mat::<f64>::from_fn(long, short, |_, _| random.sample(StandardNormal));
    // With Gᵀ G = L Lᵀ, the columns of G L⁻ᵀ are orthonormal.
    let factor = Cholesky::new(product(tall.transpose(), tall.as_ref(), threads), threads)?;
    factor.solve_lower_in_place(tall.as_mut().transpose_mut(), threads);
    let tall = narrow(tall.as_ref());
    let weights = if long == units { tall.as_ref() } else { tall.transpose() };
    let mut layer = Linear::centred(weights, &vec![0.0; inputs.ncols()], 0.0);
    layer.scale(((long * inputs.nrows()) as f32).sqrt() / inputs.norm_l2().max(f32::EPSILON));
    layer.bias.fill_with(|| random.random_range(-1.0..1.0));
    Ok(layer)
}

/// The `β` that minimises `|β|² + λ |H β - T|²`, or `H⁺ T`.
pub(super) fn output_weights(
    h: MatRef<f64>,
    t: MatRef<f64>,
    lambda: f64,
    form: ElmForm,
    threads: Threads,
) -> Result<Mat<f64>> {
    let primal = match form {
        ElmForm::Primal => true,
        ElmForm::Dual => false,
        ElmForm::Cheaper | ElmForm::PseudoInverse => h.ncols() <= h.nrows(),
    };
    let (mut gram, right) = match primal {
        true => (product(h.transpose(), h, threads), product(h.transpose(), t, threads)),
        false => (product(h, h.transpose(), threads), t.to_owned()),
    };
    let solved = if form == ElmForm::PseudoInverse {
        let (values, vectors) = leading_eigenvectors(gram.as_ref(), gram.nrows(), threads)?;
        let along = product(vectors.transpose(), right.as_ref(), threads);
        let counts = |i: usize| values[i] > RANK_TOLERANCE.powi(2) * values[0];
        let inverted = |i, j| if counts(i) { along[(i, j)] / values[i] } else { 0.0 };
        product(
            vectors.as_ref(),
            Mat::from_fn(along.nrows(), along.ncols(), inverted).as_ref(),
            threads,
        )
    } else {
        gram.diagonal_mut().column_vector_mut().iter_mut().for_each(|g| *g += 1.0 / lambda);
        Cholesky::new(gram, threads)?.solve(right, threads)
    };
    Ok(if primal { solved } else { product(h.transpose(), solved.as_ref(), threads) })
}
