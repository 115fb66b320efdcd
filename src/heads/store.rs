//! Feature vectors in 16 bits, which move from memory to a temporary file as they grow.

use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::PathBuf;

use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::{Accum, MatMut, MatRef};
use half::f16;
use half::slice::HalfFloatSliceExt;
use tempfile::SpooledTempFile;

use super::linalg::shared_out;
use crate::{Error, Result, Task, files};

const IN_MEMORY_BYTES: usize = 64 << 20;
/// A tile of rows holds about this many values.
const TILE_VALUES: usize = 1 << 25;

pub(crate) struct FeatureStore {
    file: SpooledTempFile,
    folder: PathBuf,
    halves: Vec<f16>,
    rows: usize,
}

impl FeatureStore {
    pub fn new(width: usize) -> Self {
        // The system's temporary folder is often held in memory.
        let cache =
            files::cache_folder().ok().filter(|cache| std::fs::create_dir_all(cache).is_ok());
        let folder = cache.unwrap_or_else(std::env::temp_dir);
        let file = SpooledTempFile::new_in(IN_MEMORY_BYTES, &folder);
        Self { file, folder, halves: vec![f16::ZERO; width], rows: 0 }
    }

    pub fn width(&self) -> usize {
        self.halves.len()
    }

    /// Adds a row of [`Self::width`] values.
    pub fn push(&mut self, row: &[f32]) -> Result<()> {
        self.halves.convert_from_f32_slice(row);
        self.rows += 1;
        let written = self.file.write_all(bytemuck::cast_slice(&self.halves));
        written.map_err(Error::io("keep features in", &self.folder))
    }

    /// `rows` in pieces that are small enough to hold.
    pub fn tiles(&self, rows: Range<usize>) -> Vec<Range<usize>> {
        pieces(rows, (TILE_VALUES / self.width()).clamp(16, 1024))
    }

    /// The columns in pieces that are small enough to hold for so many `rows`.
    pub fn slabs(&self, rows: usize) -> Vec<Range<usize>> {
        pieces(0..self.width(), (TILE_VALUES / rows.max(1)).max(1))
    }

    /// Reads `rows` into `buffer`, each less `centre` if that is not empty.
    pub fn read<'a>(
        &mut self,
        rows: Range<usize>,
        centre: &[f32],
        buffer: &'a mut Vec<f32>,
    ) -> Result<MatRef<'a, f32>> {
        self.read_part(rows, 0..self.width(), centre, buffer)
    }

    /// Adds the inner products of `rows`, each less `centre`, to the lower triangle of `sum`. It
    /// goes by slabs of columns, so that each value is read once.
    pub fn add_products(
        &mut self,
        mut sum: MatMut<f32>,
        rows: Range<usize>,
        centre: &[f32],
        buffer: &mut Vec<f32>,
        task: Task,
    ) -> Result<()> {
        for slab in self.slabs(rows.len()) {
            let x = self.read_part(rows.clone(), slab, centre, buffer)?;
            let (lower, whole) = (BlockStructure::TriangularLower, BlockStructure::Rectangular);
            shared_out(task.threads, rows.len().pow(2) * x.ncols(), |par| {
                matmul(sum.as_mut(), lower, Accum::Add, x, whole, x.transpose(), whole, 1.0, par)
            });
            task.step();
        }
        Ok(())
    }

    fn read_part<'a>(
        &mut self,
        rows: Range<usize>,
        columns: Range<usize>,
        centre: &[f32],
        buffer: &'a mut Vec<f32>,
    ) -> Result<MatRef<'a, f32>> {
        let (width, centre) = (self.width(), centre.get(columns.clone()).unwrap_or_default());
        buffer.resize(rows.len() * columns.len(), 0.0);
        let mut read = || {
            for (index, row) in rows.clone().zip(buffer.chunks_exact_mut(columns.len())) {
                let (start, halves) =
                    (index * width + columns.start, &mut self.halves[..row.len()]);
                self.file.seek(SeekFrom::Start((start * size_of::<f16>()) as u64))?;
                self.file.read_exact(bytemuck::cast_slice_mut(halves))?;
                halves.convert_to_f32_slice(row);
                row.iter_mut().zip(centre).for_each(|(value, centre)| *value -= centre);
            }
            self.file.seek(SeekFrom::End(0))
        };
        read().map_err(Error::io("read features in", &self.folder))?;
        Ok(MatRef::from_row_major_slice(buffer, rows.len(), columns.len()))
    }
}

/// `whole` in runs of `step`.
pub(super) fn pieces(whole: Range<usize>, step: usize) -> Vec<Range<usize>> {
    whole.clone().step_by(step).map(|start| start..whole.end.min(start + step)).collect()
}
