//! A model's features for every sample, as a NumPy array with a CSV file that names its rows.

use std::path::Path;

use rayon::prelude::*;

use crate::bilinear::{Network, branch_name};
use crate::dataset::{Dataset, Pixels, Sample};
use crate::engine::{EngineOptions, Spread};
use crate::files::{OutputFile, OutputKind, Outputs, contains};
use crate::model::{EMBEDDING, ModelFile};
use crate::{Error, Progress, Result};

const MAGIC: &[u8] = b"\x93NUMPY\x01\x00\x76\x00";
const FIELDS: &str = "{'descr': '<f4', 'fortran_order': False, 'shape': ";
const COLUMNS: [&str; 4] = ["color", "label", "split", "group"];

const ARRAY: OutputKind = OutputKind {
    name: "an array of features that Fathom saved",
    extensions: &["npy"],
    // NumPy itself puts a comma after the shape.
    recognise: |_, start| {
        start.starts_with(&[MAGIC, FIELDS.as_bytes()].concat())
            && start.get(..128).is_some_and(|header| contains(header, ")} "))
    },
};
const LISTING: OutputKind = OutputKind {
    name: "a list of rows that Fathom saved",
    extensions: &["csv"],
    recognise: |_, start| start.starts_with(format!("{}\n", COLUMNS.join(",")).as_bytes()),
};

impl Outputs {
    /// Claims the array and the list that [`save_features`] writes for `path`.
    pub fn claim_features(&mut self, path: &Path) -> Result<[OutputFile; 2]> {
        Ok([self.claim(path, ARRAY)?, self.claim(&path.with_extension("rows.csv"), LISTING)?])
    }
}

/// Writes a row of f32 for each sample to `path`: the embedding, or the whole of one `branch`.
/// A dead sample's row is zeros. The list of the rows goes beside it, ending in `.rows.csv`.
pub fn save_features(
    model: &ModelFile,
    branch: Option<usize>,
    dataset: &Dataset,
    path: &Path,
    progress: &dyn Progress,
) -> Result<()> {
    let (name, metadata) = (&model.name, &model.metadata);
    let (output, width) = match (branch, metadata.branches.len()) {
        (_, 0) => return Err(Error::model(name, "it has no features to save, only scores")),
        (None, _) => (EMBEDDING.into(), metadata.embedding_length()),
        (Some(index), count) if index < count => {
            (branch_name(index), metadata.branches[index].shape.iter().product())
        }
        (_, count) => return Err(Error::setting("branch", format!("give 0 to {}", count - 1))),
    };
    let [array, list] = Outputs::default().protect(dataset.files()).claim_features(path)?;
    let mut file = array.begin()?;
    let options = EngineOptions { outputs: vec![output], ..Default::default() };
    let network = Network::new(name, &model.onnx, &metadata.input, &options)?;
    let describe = |sample| {
        let run = |inputs: &[&[f32]]| Ok(network.run_inputs(inputs, Spread::Serial)?.concat());
        let row = network.with_inputs(&dataset.load(sample)?.subject()?, Spread::Serial, run)?;
        progress.step();
        Ok(row.unwrap_or_else(|| vec![0.0; width]))
    };
    file.append(&header(dataset.samples.len(), width))?;
    progress.begin("saving features", dataset.samples.len());
    for batch in dataset.samples.chunks(8 * rayon::current_num_threads()) {
        let rows = batch.par_iter().map(describe).collect::<Result<Vec<_>>>()?;
        file.append(bytemuck::cast_slice(&rows.concat()))?;
    }
    list.write(&listing(&dataset.samples).map_err(|error| Error::input(list.path(), error))?)?;
    array.finish(file, &[])
}

/// Version 1.0 of the format, padded to 128 bytes.
fn header(rows: usize, columns: usize) -> Vec<u8> {
    let fields = format!("{FIELDS}({rows}, {columns})}}");
    [MAGIC, format!("{fields:117}\n").as_bytes()].concat()
}

/// `text`, behind an apostrophe where a spreadsheet would take it for a formula.
fn cell(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    format!("{}{text}", if is_formula { "'" } else { "" })
}

fn listing(samples: &[Sample]) -> csv::Result<Vec<u8>> {
    let mut list = csv::Writer::from_writer(Vec::new());
    list.write_record(COLUMNS)?;
    for Sample { pixels, label, split, group } in samples {
        let color = match pixels {
            Pixels::Files(files) => files.color.display().to_string(),
            Pixels::Memory(view) => view.frame.name.clone().unwrap_or_default(),
        };
        let split = split.map_or(String::new(), |split| format!("{split:?}").to_lowercase());
        list.write_record([&color, label, &split, group.as_deref().unwrap_or_default()].map(cell))?;
    }
    list.into_inner().map_err(|error| error.into_error().into())
}
