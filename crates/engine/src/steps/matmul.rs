//! The product of two matrices that both vary.

use super::{Job, Needs, Packer, Step, offsets};
use crate::kernels::{Destination, Product, Rows, Taps, ZEROS, cells};

/// Multiplies the rows of its first input by the columns of its second, matrix by matrix.
pub struct MatMul {
    rows: Vec<u32>,
    /// Each matrix's are padded to whole vectors.
    columns: Vec<u32>,
    depth: usize,
    lanes: usize,
    /// The columns that are transposed at a time.
    panel: usize,
    pitch: usize,
    taps: Taps,
    pixels: Vec<u32>,
}

impl MatMul {
    pub fn new(
        rows: Vec<u32>,
        columns: &[u32],
        [height, depth, width]: [usize; 3],
        packer: &Packer,
    ) -> Self {
        let lanes = packer.traits.lanes;
        let pitch = width.next_multiple_of(lanes);
        let columns = columns
            .chunks(width)
            .flat_map(|own| [own, &vec![ZEROS; pitch - width]].concat())
            .collect();
        let (panel, taps) = (packer.traits.panel * lanes, (0..depth).collect());
        Self { rows, columns, depth, lanes, panel, pitch, taps, pixels: offsets(height, pitch) }
    }
}

// SAFETY: each part writes only its own panels of columns.
unsafe impl Step for MatMul {
    fn needs(&self) -> Needs {
        let output = self.rows.len() * self.pitch;
        let work = (output + 16 * self.columns.len()) * self.depth;
        Needs { kind: "matrix product", output, scratch: self.depth * self.panel, work }
    }

    fn run(&self, job: &Job, scratch: &mut [f32]) {
        let (height, panels) = (self.pixels.len(), self.pitch.div_ceil(self.panel));
        for unit in job.share(self.rows.len() / height * panels) {
            let (matrix, first) = (unit / panels, unit % panels * self.panel);
            let width = self.panel.min(self.pitch - first);
            let columns = Rows {
                values: (job.input)(1),
                starts: &self.columns[matrix * self.pitch + first..][..width],
            };
            job.kernels.transpose(columns, self.depth, cells(scratch), width);
            let rows = Rows { values: (job.input)(0), starts: &self.rows[matrix * height..] };
            let cells = &job.output[matrix * height * self.pitch + first..];
            let target = Destination {
                cells,
                pixels: &self.pixels,
                vectors: width / self.lanes,
                stride: self.lanes,
            };
            job.kernels.product(&Product::plain(rows, &self.taps, scratch, width), target);
        }
    }
}
