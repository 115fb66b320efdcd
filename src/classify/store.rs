//! Feature vectors in 16 bits, which move from memory to a temporary file as they grow.

use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::PathBuf;

use faer::MatRef;
use half::f16;
use half::slice::HalfFloatSliceExt;
use tempfile::SpooledTempFile;

use crate::{Error, Result, files};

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
        let step = (TILE_VALUES / self.width()).clamp(16, 1024);
        rows.clone().step_by(step).map(|start| start..rows.end.min(start + step)).collect()
    }

    /// Reads `rows` into `buffer`, each less `centre` if that is not empty.
    pub fn read<'a>(
        &mut self,
        rows: Range<usize>,
        centre: &[f32],
        buffer: &'a mut Vec<f32>,
    ) -> Result<MatRef<'a, f32>> {
        let width = self.width();
        buffer.resize(rows.len() * width, 0.0);
        let mut read = || {
            self.file.seek(SeekFrom::Start((rows.start * width * size_of::<f16>()) as u64))?;
            for row in buffer.chunks_exact_mut(width) {
                self.file.read_exact(bytemuck::cast_slice_mut(&mut self.halves))?;
                self.halves.convert_to_f32_slice(row);
                row.iter_mut().zip(centre).for_each(|(value, centre)| *value -= centre);
            }
            self.file.seek(SeekFrom::End(0))
        };
        read().map_err(Error::io("read features in", &self.folder))?;
        Ok(MatRef::from_row_major_slice(buffer, rows.len(), width))
    }
}
