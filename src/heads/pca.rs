//! Principal components through the samples' Gram matrix, so no covariance is ever formed.

use faer::{Mat, MatRef};

use super::Linear;
use super::linalg::{leading_eigenvectors, narrow, product, widen};
use crate::{Error, Result, Threads};

/// Components with less than this share of the first one's variance are rounding error.
const NEGLIGIBLE: f64 = 1e-6;

/// The projection on at most `components` principal axes of `samples`, a sample a row.
pub(crate) fn pca(samples: MatRef<f32>, components: usize, threads: Threads) -> Result<Linear> {
    let (count, width) = samples.shape();
    let mean: Vec<f32> = samples.col_iter().map(|column| column.sum() / count as f32).collect();
    let centred = Mat::from_fn(count, width, |i, j| samples[(i, j)] - mean[j]);
    let gram = product(centred.as_ref(), centred.transpose(), threads);
    let axes = product(
        principal_mixes(gram.as_ref(), components, threads)?.as_ref(),
        centred.as_ref(),
        threads,
    );
    Ok(Linear::centred(axes.as_ref(), &mean, 0.0))
}

/// A row for each principal axis, which says how much of each centred sample it is made of.
pub(super) fn principal_mixes(
    gram: MatRef<f32>,
    components: usize,
    threads: Threads,
) -> Result<Mat<f32>> {
    let (variances, vectors) = leading_eigenvectors(widen(gram).as_ref(), components, threads)?;
    let kept = variances.iter().take_while(|&&v| v > NEGLIGIBLE * variances[0] && v > 0.0).count();
    if kept == 0 {
        return Err(Error::fit("the samples are all the same"));
    }
    let mix = |axis: usize, sample: usize| vectors[(sample, axis)] / variances[axis].sqrt();
    Ok(narrow(Mat::from_fn(kept, gram.nrows(), mix).as_ref()))
}
