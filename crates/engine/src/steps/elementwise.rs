//! Activations, sums, products and maxima that no matrix product could take in.

use super::{Job, Needs, Step, activate, moves, offsets, pieces};
use crate::kernels::{Activation, Combination, Rows, copy};

/// Combines a row of each input, and applies an activation to that.
pub struct Map {
    /// For each input, the start of the row that each row of the output reads.
    starts: Vec<Vec<u32>>,
    pitch: usize,
    how: Combination,
    activation: Activation,
    vectors: Vec<u32>,
}

impl Map {
    pub fn new(
        starts: Vec<Vec<u32>>,
        width: usize,
        how: Combination,
        activation: Activation,
        lanes: usize,
    ) -> Self {
        Self {
            starts,
            pitch: width.next_multiple_of(lanes),
            how,
            activation,
            vectors: offsets(256, lanes),
        }
    }
}

// SAFETY: each part reads and writes only its own rows of the output.
unsafe impl Step for Map {
    fn needs(&self) -> Needs {
        let output = self.starts[0].len() * self.pitch;
        let kind = if self.how == Combination::Max { "pooling" } else { "element-wise" };
        moves(kind, output, output * self.starts.len())
    }

    fn run(&self, job: &Job, _: &mut [f32]) {
        let pitch = self.pitch;
        for rows in pieces(job.share(self.starts[0].len()), 4096usize.div_ceil(pitch)) {
            let output = &job.output[rows.start * pitch..rows.end * pitch];
            let input = |index: usize| Rows {
                values: (job.input)(index),
                starts: &self.starts[index][rows.clone()],
            };
            if let [_] = self.starts[..] {
                let Rows { values, starts } = input(0);
                for (&start, output) in starts.iter().zip(output.chunks(pitch)) {
                    copy(&values[start as usize..][..pitch], output);
                }
            }
            for index in 1..self.starts.len() {
                job.kernels.combine(
                    self.how,
                    (index == 1).then(|| input(0)),
                    input(index),
                    pitch,
                    output,
                );
            }
            activate(job, self.activation, output, &self.vectors);
        }
    }
}
