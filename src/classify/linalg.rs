//! The few matrix operations that the classifiers share.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::traits::RealField;
use faer::{Accum, Mat, MatMut, MatRef, Par, Side};

use crate::{Error, Result};

/// Small jobs stay on one thread, where they are quicker and do not depend on the thread count.
pub(super) fn threads_for(multiplications: usize) -> Par {
    if multiplications < 1 << 28 { Par::Seq } else { Par::rayon(0) }
}

pub(crate) fn product<T: RealField>(a: MatRef<T>, b: MatRef<T>) -> Mat<T> {
    let mut result = Mat::zeros(a.nrows(), b.ncols());
    add_product(result.as_mut(), a, b);
    result
}

pub(crate) fn add_product<T: RealField>(sum: MatMut<T>, a: MatRef<T>, b: MatRef<T>) {
    let threads = threads_for(a.nrows() * a.ncols() * b.ncols());
    matmul(sum, Accum::Add, a, b, faer::traits::math_utils::one(), threads);
}

/// The lower triangle `L` of a positive-definite `L Lᵀ`.
pub(super) struct Cholesky<T>(pub Mat<T>);

impl<T: RealField> Cholesky<T> {
    /// Reads only the lower triangle of `matrix`.
    pub fn new(mut matrix: Mat<T>) -> Result<Self> {
        let (size, params) = (matrix.nrows(), Default::default());
        let threads = threads_for(size.pow(3) / 6);
        let mut scratch = MemBuffer::new(cholesky_in_place_scratch::<T>(size, threads, params));
        let stack = MemStack::new(&mut scratch);
        cholesky_in_place(matrix.as_mut(), Default::default(), threads, stack, params)
            .map_err(|_| Error::fit("the system is singular; regularise it more"))?;
        Ok(Self(matrix))
    }

    pub fn solve_in_place(&self, mut right: MatMut<T>) {
        let threads = threads_for(self.0.nrows().pow(2) * right.ncols());
        solve_lower_triangular_in_place(self.0.as_ref(), right.as_mut(), threads);
        solve_upper_triangular_in_place(self.0.transpose(), right, threads);
    }

    pub fn solve(&self, mut right: Mat<T>) -> Mat<T> {
        self.solve_in_place(right.as_mut());
        right
    }
}

/// The `count` greatest eigenvalues of a symmetric matrix, and their eigenvectors as columns.
pub(crate) fn leading_eigenvectors(
    matrix: MatRef<f64>,
    count: usize,
) -> Result<(Vec<f64>, Mat<f64>)> {
    let eigen = matrix.self_adjoint_eigen(Side::Lower);
    let eigen = eigen.map_err(|_| Error::fit("the features are not finite"))?;
    let values = eigen.S().column_vector().iter().rev().take(count).copied().collect();
    Ok((values, eigen.U().reverse_cols().subcols(0, count.min(matrix.ncols())).to_owned()))
}

pub(crate) fn widen(matrix: MatRef<f32>) -> Mat<f64> {
    Mat::from_fn(matrix.nrows(), matrix.ncols(), |i, j| matrix[(i, j)].into())
}

pub(crate) fn narrow(matrix: MatRef<f64>) -> Mat<f32> {
    Mat::from_fn(matrix.nrows(), matrix.ncols(), |i, j| matrix[(i, j)] as f32)
}
