//! The few matrix operations that the classifiers share.

use faer::diag::Diag;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::evd::{ComputeEigenvectors, self_adjoint_evd, self_adjoint_evd_scratch};
use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::traits::RealField;
use faer::{Accum, Mat, MatMut, MatRef, Par};

use crate::error::Hint;
use crate::{Error, Result, Threads};

/// Runs `work`, which takes about so many `multiplications`, with the parallelism to give to faer.
/// Small jobs stay on one thread, where they are quicker and do not depend on the thread count.
pub(super) fn shared_out<T: Send>(
    threads: Threads,
    multiplications: usize,
    work: impl FnOnce(Par) -> T + Send,
) -> T {
    if multiplications < 1 << 28 || threads.count() == 1 {
        return work(Par::Seq);
    }
    threads.run(|| work(Par::rayon(threads.count())))
}

pub(crate) fn product<T: RealField>(a: MatRef<T>, b: MatRef<T>, threads: Threads) -> Mat<T> {
    let mut result = Mat::zeros(a.nrows(), b.ncols());
    add_product(result.as_mut(), a, b, threads);
    result
}

pub(crate) fn add_product<T: RealField>(
    sum: MatMut<T>,
    a: MatRef<T>,
    b: MatRef<T>,
    threads: Threads,
) {
    let one = faer::traits::math_utils::one;
    shared_out(threads, a.nrows() * a.ncols() * b.ncols(), |par| {
        matmul(sum, Accum::Add, a, b, one(), par)
    });
}

/// The lower triangle `L` of a positive-definite `L Lᵀ`.
pub(super) struct Cholesky<T>(pub Mat<T>);

impl<T: RealField> Cholesky<T> {
    /// Reads only the lower triangle of `matrix`.
    pub fn new(mut matrix: Mat<T>, threads: Threads) -> Result<Self> {
        let size = matrix.nrows();
        let factored = shared_out(threads, size.pow(3) / 6, |par| {
            let params = Default::default();
            let mut scratch = MemBuffer::new(cholesky_in_place_scratch::<T>(size, par, params));
            let stack = MemStack::new(&mut scratch);
            cholesky_in_place(matrix.as_mut(), Default::default(), par, stack, params)
        });
        factored.map_err(|_| Error::fit("the system is singular".hint("regularise it more")))?;
        Ok(Self(matrix))
    }

    /// Multiplies `right` by the inverse of `L` alone.
    pub fn solve_lower_in_place(&self, right: MatMut<T>, threads: Threads) {
        shared_out(threads, self.0.nrows().pow(2) * right.ncols(), |par| {
            solve_lower_triangular_in_place(self.0.as_ref(), right, par)
        });
    }

    pub fn solve_in_place(&self, mut right: MatMut<T>, threads: Threads) {
        self.solve_lower_in_place(right.as_mut(), threads);
        shared_out(threads, self.0.nrows().pow(2) * right.ncols(), |par| {
            solve_upper_triangular_in_place(self.0.transpose(), right, par)
        });
    }

    pub fn solve(&self, mut right: Mat<T>, threads: Threads) -> Mat<T> {
        self.solve_in_place(right.as_mut(), threads);
        right
    }
}

/// The `count` greatest eigenvalues of a symmetric matrix, and their eigenvectors as columns.
pub(crate) fn leading_eigenvectors(
    matrix: MatRef<f64>,
    count: usize,
    threads: Threads,
) -> Result<(Vec<f64>, Mat<f64>)> {
    let size = matrix.nrows();
    let (mut values, mut vectors) = (Diag::zeros(size), Mat::zeros(size, size));
    let solved = shared_out(threads, 4 * size.pow(3), |par| {
        let params = Default::default();
        let needs = self_adjoint_evd_scratch::<f64>(size, ComputeEigenvectors::Yes, par, params);
        let mut scratch = MemBuffer::new(needs);
        let stack = MemStack::new(&mut scratch);
        self_adjoint_evd(matrix, values.as_mut(), Some(vectors.as_mut()), par, stack, params)
    });
    solved.map_err(|_| Error::fit("the features are not finite"))?;
    let values = values.column_vector().iter().rev().take(count).copied().collect();
    Ok((values, vectors.reverse_cols().subcols(0, count.min(size)).to_owned()))
}

pub(crate) fn widen(matrix: MatRef<f32>) -> Mat<f64> {
    Mat::from_fn(matrix.nrows(), matrix.ncols(), |i, j| matrix[(i, j)].into())
}

pub(crate) fn narrow(matrix: MatRef<f64>) -> Mat<f32> {
    Mat::from_fn(matrix.nrows(), matrix.ncols(), |i, j| matrix[(i, j)] as f32)
}
