//! Choosing how a branch enters the short embedding: PCA of its rows, and of its columns.

use faer::{Mat, MatRef};

use crate::heads::{leading_eigenvectors, product};
use crate::learn::bilinear::Shortening;
use crate::model::Branch;
use crate::{Result, Threads};

/// `samples` are the branch's matrices, row by row, and there is at least one.
pub(super) fn shortening(
    branch: &Branch,
    samples: &[&[f32]],
    threads: Threads,
) -> Result<Shortening> {
    let Branch { shape: [rows, columns], short, .. } = *branch;
    let count = samples.len() as f32;
    let mean = Mat::from_fn(rows, columns, |i, j| {
        samples.iter().map(|s| s[i * columns + j]).sum::<f32>() / count
    });
    let centred = |sample: &&[f32]| MatRef::from_row_major_slice(sample, rows, columns) - &mean;
    let mut sides = None;
    if short != branch.shape {
        let mut scatter = [Mat::<f32>::zeros(rows, rows), Mat::zeros(columns, columns)];
        for matrix in samples.iter().map(centred) {
            scatter[0] += product(matrix.as_ref(), matrix.transpose(), threads);
            scatter[1] += product(matrix.transpose(), matrix.as_ref(), threads);
        }
        let axes = |side: usize| -> Result<Mat<f32>> {
            let size = branch.shape[side];
            let wide = Mat::from_fn(size, size, |i, j| f64::from(scatter[side][(i, j)]));
            let (_, axes) = leading_eigenvectors(wide.as_ref(), short[side], threads)?;
            Ok(Mat::from_fn(size, short[side], |i, j| axes[(i, j)] as f32))
        };
        sides = Some([axes(0)?.transpose().to_owned(), axes(1)?]);
    }
    let shorten = |matrix: Mat<f32>| match &sides {
        Some([left, right]) => product(
            left.as_ref(),
            product(matrix.as_ref(), right.as_ref(), threads).as_ref(),
            threads,
        ),
        None => matrix,
    };
    let squares: f32 =
        samples.iter().map(|sample| shorten(centred(sample)).squared_norm_l2()).sum();
    let by_rows =
        |matrix: &Mat<f32>| matrix.row_iter().flat_map(|row| row.iter().copied()).collect();
    Ok(Shortening {
        gain: (squares / count).max(1e-4).sqrt().recip(),
        mean: by_rows(&shorten(mean.clone())),
        sides: sides.as_ref().map(|sides| sides.each_ref().map(by_rows)),
    })
}
