//! Whole feature vectors through their inner products, so that their length does not matter.

use faer::{Mat, MatRef};

use super::FeatureStore;
use super::linalg::{Cholesky, add_product, narrow, product, widen};
use super::pca::principal_mixes;
use crate::{Result, Task, Threads};

/// The inner products of some vectors, each less the mean of the first `fitted` of them.
#[derive(Clone)]
pub(crate) struct Kernel {
    pub products: Mat<f32>,
    fitted: usize,
}

impl Kernel {
    /// Of the `rows` vectors in `features`.
    pub fn new(
        features: &mut FeatureStore,
        rows: usize,
        fitted: usize,
        threads: Threads,
    ) -> Result<Self> {
        let mut buffer = Vec::new();
        let mut mean = Mat::<f32>::zeros(features.width(), 1);
        for tile in features.tiles(0..fitted) {
            let shares = Mat::full(tile.len(), 1, (fitted as f32).recip());
            let x = features.read(tile, &[], &mut buffer)?;
            add_product(mean.as_mut(), x.transpose(), shares.as_ref(), threads);
        }
        let mut lower = Mat::zeros(rows, rows);
        features.add_products(
            lower.as_mut(),
            0..rows,
            mean.col_as_slice(0),
            &mut buffer,
            Task::on(threads),
        )?;
        let products = Mat::from_fn(rows, rows, |i, j| lower[(i.max(j), i.min(j))]);
        Ok(Self { products, fitted })
    }

    /// Every vector's place along at most `components` principal axes of the fitted ones.
    pub fn principal(&self, components: usize, threads: Threads) -> Result<Mat<f32>> {
        let with_fitted = self.products.subcols(0, self.fitted);
        let mixes = principal_mixes(with_fitted.subrows(0, self.fitted), components, threads)?;
        Ok(product(with_fitted, mixes.transpose(), threads))
    }

    /// The concatenations of the vectors of `parts`, turned so that they need only as many
    /// coordinates as there are vectors. No length or angle changes.
    pub fn whole(parts: &[&Self], threads: Threads) -> Result<Mat<f32>> {
        let size = parts.first().map_or(0, |part| part.products.nrows());
        let mut sum = Mat::<f64>::zeros(size, size);
        parts.iter().for_each(|part| sum += widen(part.products.as_ref()));
        // Centred vectors depend on one another, and their products are rounded.
        let slack = (2e-6 * sum.diagonal().column_vector().sum()).max(1e-12);
        sum.diagonal_mut().column_vector_mut().iter_mut().for_each(|square| *square += slack);
        let factor = narrow(Cholesky::new(sum, threads)?.0.as_ref());
        Ok(Mat::from_fn(size, size, |i, j| if j <= i { factor[(i, j)] } else { 0.0 }))
    }

    /// Fisher's intra-class correlation of the vectors `members`: the mean product of two of them,
    /// over the mean square of one.
    pub fn correlation(&self, members: &[usize]) -> Option<f32> {
        let products: MatRef<f32> = self.products.as_ref();
        let row = |&i: &usize| members.iter().map(|&j| products[(i, j)]).sum::<f32>();
        let all: f32 = members.iter().map(row).sum();
        let own: f32 = members.iter().map(|&i| products[(i, i)]).sum();
        (members.len() > 1 && own > 0.0).then(|| (all - own) / ((members.len() - 1) as f32 * own))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::heads::pca;

    fn kernel_of(vectors: MatRef<f32>, fitted: usize) -> Kernel {
        let mut store = FeatureStore::new(vectors.ncols());
        vectors
            .row_iter()
            .for_each(|row| store.push(&Vec::from_iter(row.iter().copied())).unwrap());
        Kernel::new(&mut store, vectors.nrows(), fitted, Threads::ONE).unwrap()
    }

    #[test]
    fn the_kernel_forms_keep_the_distances_of_the_explicit_ones() {
        let vectors =
            Mat::from_fn(12, 40, |i, j| ((i * i * 7 + j * j * 3 + i * j) % 17) as f32 / 8.0);
        let kernel = kernel_of(vectors.as_ref(), 8);
        let explicit = pca(vectors.subrows(0, 8), 3, Threads::ONE)
            .unwrap()
            .apply_rows(vectors.as_ref(), Threads::ONE);
        let halves = [0, 20].map(|start| kernel_of(vectors.subcols(start, 20), 8));
        let whole = Kernel::whole(&halves.each_ref(), Threads::ONE).unwrap();
        for (found, expected) in
            [(kernel.principal(3, Threads::ONE).unwrap(), explicit), (whole, vectors)]
        {
            for row in 1..12 {
                let [a, b] = [&found, &expected].map(|m| (m.row(row) - m.row(0)).norm_l2());
                assert!((a - b).abs() < 1e-3, "{a} {b}");
            }
        }
    }

    #[test]
    fn the_correlation_of_two_pairs_is_as_worked_by_hand() {
        // Less their mean of 3 these are -3, -1, 2 and 2.
        let kernel = kernel_of(MatRef::from_row_major_slice(&[0.0, 2.0, 5.0, 5.0], 4, 1), 4);
        let found = [&[0, 1][..], &[2, 3], &[0]].map(|members| kernel.correlation(members));
        assert_eq!(found, [Some(0.6), Some(1.0), None]);
    }
}
