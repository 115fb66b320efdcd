//! A linear SVM, one class against the rest: LIBLINEAR's squared hinge loss and dual coordinate
//! descent. Descriptors are far longer than they are many, so it works on their inner products.

use faer::{Mat, MatRef};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;

use crate::Threads;

const TOLERANCE: f32 = 1e-3;
const MAX_PASSES: usize = 1000;

/// Minimises `½(|w|² + b²) + c Σ max(0, 1 - y (w x + b))²` over the samples `members`, for each
/// class. `kernel` has the products of all samples, and `truths` their classes.
///
/// The result has a row a sample and a column a class: `w` is the samples weighted by a column,
/// and `b` is its sum.
pub fn svm(
    kernel: &Mat<f32>,
    truths: &[usize],
    members: &[usize],
    classes: usize,
    c: f32,
    threads: Threads,
) -> Mat<f32> {
    let solve = |class: usize| {
        let (mut order, mut random) =
            (members.to_vec(), Xoshiro256PlusPlus::seed_from_u64(class as u64));
        let (mut weights, mut outputs, ridge) =
            (vec![0.0f32; truths.len()], vec![0.0f32; truths.len()], 0.5 / c);
        for _ in 0..MAX_PASSES {
            let mut steepest = 0.0f32;
            order.shuffle(&mut random);
            for &i in &order {
                let sign = if truths[i] == class { 1.0 } else { -1.0 };
                let alpha = sign * weights[i];
                let slope = sign * outputs[i] - 1.0 + ridge * alpha;
                if alpha > 0.0 || slope < 0.0 {
                    steepest = steepest.max(slope.abs());
                    let step = sign * (alpha - slope / (kernel[(i, i)] + 1.0 + ridge)).max(0.0)
                        - weights[i];
                    weights[i] += step;
                    outputs
                        .iter_mut()
                        .zip(kernel.col_as_slice(i))
                        .for_each(|(output, k)| *output += step * (k + 1.0));
                }
            }
            if steepest < TOLERANCE {
                break;
            }
        }
        weights
    };
    let columns = threads.map(0..classes, solve);
    Mat::from_fn(truths.len(), classes, |sample, class| columns[class][sample])
}

/// Each class's output for one of the kernel's samples.
pub(crate) fn svm_outputs(kernel: &Mat<f32>, weights: MatRef<f32>, sample: usize) -> Vec<f32> {
    let output = |weights: faer::ColRef<f32>| {
        weights.iter().zip(kernel.col_as_slice(sample)).map(|(w, k)| w * (k + 1.0)).sum()
    };
    weights.col_iter().map(output).collect()
}
