use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

use super::*;
use crate::model::ElmForm;

/// Three unequal classes around their own axes, in values that 16 bits hold exactly.
fn blobs(count: usize, width: usize, seed: u64) -> (Mat<f32>, Vec<Row>) {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let row = |i: usize| Row { class: [0, 0, 0, 1, 1, 2][i % 6], group: i / 4, original: true };
    let rows: Vec<_> = (0..count).map(row).collect();
    let x = Mat::from_fn(count, width, |i, j| {
        let noise: f32 = random.sample(StandardNormal);
        half::f16::from_f32(noise + if j == rows[i].class { 3.0 } else { 1.0 }).to_f32()
    });
    (x, rows)
}

fn store(x: &Mat<f32>) -> FeatureStore {
    let mut store = FeatureStore::new(x.ncols());
    x.row_iter().for_each(|row| store.push(&row.iter().copied().collect::<Vec<_>>()).unwrap());
    store
}

#[test]
fn ridge_weights_make_the_balanced_objective_stationary_in_one_block_or_many() {
    let (x, rows) = blobs(120, 30, 1);
    let weight = |i: usize| 1.0 / (3.0 * [60.0, 40.0, 20.0][rows[i].class]);
    let mean = |j: usize| (0..120).map(|i| weight(i) * x[(i, j)]).sum::<f32>();
    let spread =
        |j: usize| (0..120).map(|i| weight(i) * (x[(i, j)] - mean(j)).powi(2)).sum::<f32>();
    let lambda = 0.7 * (0..30).map(spread).sum::<f32>() / 120.0;
    for (block, tolerance) in [(1000, 1e-4), (25, 3e-3)] {
        let (head, _) =
            ridge::in_blocks(&mut store(&x), &rows, 3, 0.7, block, crate::Task::default()).unwrap();
        let errors = head.apply_rows(x.as_ref(), Threads::ONE) - targets(&rows, 3, 0.0);
        for class in 0..3 {
            let slope = |f: &dyn Fn(usize) -> f32| {
                (0..120).map(|i| weight(i) * errors[(i, class)] * f(i)).sum::<f32>()
            };
            assert!(slope(&|_| 1.0).abs() < tolerance);
            for j in 0..30 {
                let gradient = slope(&|i| x[(i, j)]) + lambda * head.weights[class * 30 + j];
                assert!(gradient.abs() < tolerance, "block {block}: {gradient}");
            }
        }
    }
}

#[test]
fn held_out_answers_are_those_of_a_refit_without_the_group() {
    let (x, rows) = blobs(24, 50, 2);
    let kernel = &x * x.transpose() + Mat::<f32>::identity(24, 24) * 5.0;
    let held_out = HeldOut::of_kernel(
        &linalg::Cholesky::new(kernel.clone(), Threads::ONE).unwrap(),
        &rows,
        3,
        0.0,
        Threads::ONE,
    )
    .unwrap();
    let rest = linalg::Cholesky::new(kernel.get(4.., 4..).to_owned(), Threads::ONE).unwrap();
    let expected = kernel.get(..4, 4..) * rest.solve(targets(&rows[4..], 3, 0.0), Threads::ONE);
    for (i, (class, outputs)) in held_out.0[..4].iter().enumerate() {
        assert_eq!(*class, rows[i].class);
        assert!((0..3).all(|j| (outputs[j] - expected[(i, j)]).abs() < 1e-4));
    }
}

#[test]
fn labels_that_mean_nothing_are_not_held_out_better_than_chance() {
    let (x, mut rows) = blobs(90, 2000, 3);
    rows.iter_mut().enumerate().for_each(|(i, row)| *row = Row { class: i / 30, group: i, ..*row });
    let (_, held_out) = ridge(&mut store(&x), &rows, 3, 0.001, crate::Task::default()).unwrap();
    assert!(held_out.accuracy().unwrap() < 0.5);
}

#[test]
fn confidence_matches_accuracy_on_fresh_samples() {
    let ((x, rows), (fresh, truth)) = (blobs(600, 20, 4), blobs(3000, 20, 5));
    let (head, held_out) = ridge(&mut store(&x), &rows, 3, 0.5, crate::Task::default()).unwrap();
    let (gain, mut gap) = (held_out.gain(), 0.0);
    for (x, truth) in fresh.row_iter().zip(truth) {
        let scores = softmax(&head.apply(&x.iter().copied().collect::<Vec<_>>()), gain);
        let class = best(&scores).unwrap();
        gap += (scores[class] - f32::from(class == truth.class)) / 3000.0;
    }
    assert!(gap.abs() < 0.03, "{gap}");
}

#[test]
fn pca_finds_the_widest_direction_and_no_more_axes_than_the_samples_span() {
    let (mut x, _) = blobs(12, 40, 6);
    (0..12).for_each(|i| x[(i, 7)] = 100.0 * i as f32);
    let projection = pca(x.as_ref(), 1000, Threads::ONE).unwrap();
    assert!(projection.bias.len() <= 11 && projection.weights[7].abs() > 0.999);
    let axes = MatRef::from_row_major_slice(&projection.weights, projection.bias.len(), 40);
    assert!(
        (axes * axes.transpose() - Mat::<f32>::identity(axes.nrows(), axes.nrows())).norm_max()
            < 2e-2
    );
    assert!(projection.apply_rows(x.as_ref(), Threads::ONE).col(0).sum().abs() < 0.1);
}

#[test]
fn the_three_closed_forms_agree_with_each_other_and_the_objective() {
    for (count, units) in [(40, 15), (15, 40)] {
        let (h, rows) = blobs(count, units, 7);
        let (h, t) = (linalg::widen(h.as_ref()), linalg::widen(targets(&rows, 3, 0.0).as_ref()));
        let solve = |lambda, form| {
            elm::output_weights(h.as_ref(), t.as_ref(), lambda, form, Threads::ONE).unwrap()
        };
        let beta = solve(0.3, ElmForm::Primal);
        assert!((&beta + h.transpose() * (&h * &beta - &t) * 0.3).norm_max() < 1e-9);
        assert!((&beta - solve(0.3, ElmForm::Dual)).norm_max() < 1e-9);
        assert!(
            (solve(1e7, ElmForm::Cheaper) - solve(0.3, ElmForm::PseudoInverse)).norm_max() < 1e-6
        );
    }
}

#[test]
fn an_elm_has_orthogonal_weights_and_learns_what_no_line_separates() {
    let (x, mut rows) = blobs(400, 5, 8);
    let x = Mat::from_fn(400, 2, |i, j| x[(i, j + 3)] - 1.0);
    rows.iter_mut()
        .enumerate()
        .for_each(|(i, row)| row.class = (x[(i, 0)] * x[(i, 1)] > 0.0).into());
    let (elm, held_out) =
        Elm::fit(x.as_ref(), &rows, 2, 60, 100.0, ElmForm::Cheaper, Threads::ONE).unwrap();
    let weights = MatRef::from_row_major_slice(&elm.hidden.weights, 60, 2);
    let gram = weights.transpose() * weights;
    assert!(gram[(0, 1)].abs() < 1e-3 && (gram[(0, 0)] - gram[(1, 1)]).abs() < 1e-3);
    assert!(held_out.accuracy().unwrap() > 0.85);
}
