//! Turning a head's outputs into probabilities, by what it answers for held-out samples.

use std::collections::BTreeMap;

use faer::Mat;
use faer::linalg::triangular_inverse::invert_lower_triangular;

use super::linalg::{Cholesky, product, shared_out};
use super::{Row, best, targets};
use crate::{Result, Threads};

/// The gain where nothing can be held out: a margin of 0.3 then gives odds of about 10 to 1.
const DEFAULT_GAIN: f32 = 8.0;

/// Each sample's class, and the outputs of a head that was fitted without that sample's group.
#[derive(Clone, Debug, Default)]
pub(crate) struct HeldOut(pub Vec<(usize, Vec<f32>)>);

impl HeldOut {
    /// Leaves out each group in turn, exactly and without refitting, for the kernel regression
    /// with the matrix `factor` on one-hot targets less `offset`. The residual of a group is its
    /// part of the solution over its block of the matrix's inverse.
    pub(super) fn of_kernel(
        factor: &Cholesky<f32>,
        rows: &[Row],
        classes: usize,
        offset: f32,
        threads: Threads,
    ) -> Result<Self> {
        let (size, one_hot) = (rows.len(), targets(rows, classes, 0.0));
        let dual = factor.solve(targets(rows, classes, offset), threads);
        let mut inverse = Mat::zeros(size, size);
        shared_out(threads, size.pow(3) / 6, |par| {
            invert_lower_triangular(inverse.as_mut(), factor.0.as_ref(), par)
        });
        let (mut groups, mut counts) = (BTreeMap::<_, Vec<_>>::new(), vec![0; classes]);
        for (index, row) in rows.iter().enumerate() {
            groups.entry(row.group).or_default().push(index);
            counts[row.class] += 1;
        }
        let mut answers = Vec::new();
        for members in groups.values() {
            let columns = Mat::from_fn(size, members.len(), |i, j| inverse[(i, members[j])]);
            let block =
                Cholesky::new(product(columns.transpose(), columns.as_ref(), threads), threads)?;
            let residuals = block
                .solve(Mat::from_fn(members.len(), classes, |i, j| dual[(members[i], j)]), threads);
            let mut left = counts.clone();
            members.iter().for_each(|&member| left[rows[member].class] -= 1);
            for (place, &member) in members.iter().enumerate() {
                let Row { class, original, .. } = rows[member];
                if original && left[class] > 0 {
                    let output = |j| one_hot[(member, j)] - residuals[(place, j)];
                    answers.push((class, (0..classes).map(output).collect()));
                }
            }
        }
        Ok(Self(answers))
    }

    /// The share of samples whose class has the greatest output.
    pub fn accuracy(&self) -> Option<f32> {
        let right = self.0.iter().filter(|(class, outputs)| best(outputs) == Some(*class)).count();
        (!self.0.is_empty()).then(|| right as f32 / self.0.len() as f32)
    }

    /// The factor on the outputs that makes their softmax most likely. As in Platt's method, the
    /// targets are softened by the sample count, so a few easy samples do not give certainty.
    pub fn gain(&self) -> f32 {
        if self.0.is_empty() {
            return DEFAULT_GAIN;
        }
        let doubt = 1.0 / (self.0.len() + 2) as f32;
        let slope = |gain: f32| -> f32 {
            let one = |(class, outputs): &(usize, Vec<f32>)| {
                let expected: f32 =
                    softmax(outputs, gain).iter().zip(outputs).map(|(p, o)| p * o).sum();
                let mean = outputs.iter().sum::<f32>() / outputs.len() as f32;
                expected - (1.0 - doubt) * outputs[*class] - doubt * mean
            };
            self.0.iter().map(one).sum()
        };
        // The loss is convex in the gain, so its slope changes sign once.
        let (mut low, mut high) = (0.5f32, 200.0);
        for _ in 0..24 {
            let middle = (low * high).sqrt();
            *(if slope(middle) < 0.0 { &mut low } else { &mut high }) = middle;
        }
        low
    }

    /// A confidence that a known object hardly ever falls below: half way from chance to the
    /// least confident 1% of right answers, and never above a half.
    pub fn rejection_threshold(&self, gain: f32) -> f32 {
        let right = self.0.iter().filter(|(class, outputs)| best(outputs) == Some(*class));
        let mut confidences: Vec<_> = right.map(|(class, o)| softmax(o, gain)[*class]).collect();
        confidences.sort_by(f32::total_cmp);
        let Some(low) = confidences.get(confidences.len() / 100) else { return 0.0 };
        (low.min(0.5) + 1.0 / self.0[0].1.len() as f32) / 2.0
    }
}

/// The softmax of `outputs` times `gain`.
pub(crate) fn softmax(outputs: &[f32], gain: f32) -> Vec<f32> {
    let top = outputs.iter().copied().fold(f32::MIN, f32::max);
    let odds: Vec<f32> = outputs.iter().map(|output| ((output - top) * gain).exp()).collect();
    let sum: f32 = odds.iter().sum();
    odds.iter().map(|odds| odds / sum).collect()
}
