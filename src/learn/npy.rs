//! A model's features for every sample, as a NumPy array with a CSV file that names its rows.

use std::io::BufWriter;
use std::path::Path;

use fathom_engine::EngineOptions;
use npyz::{WriteOptions, WriterBuilder};

use crate::dataset::{Dataset, Pixels, Sample};
use crate::error::problem;
use crate::files::{OutputFile, OutputFiles, OutputKind, contains};
use crate::learn::bilinear::branch_name;
use crate::model::{EMBEDDING, ModelFile};
use crate::recognise::Network;
use crate::{Error, Result, Task, Threads};

const MAGIC: &[u8] = b"\x93NUMPY";
const FIELDS: &str = "{'descr': '<f4', 'fortran_order': False, 'shape': ";
const COLUMNS: [&str; 4] = ["color", "label", "split", "group"];

const ARRAY: OutputKind = OutputKind {
    name: "an array of features that Fathom saved",
    extensions: &["npy"],
    // NumPy itself ends the shape in neither of these ways.
    recognise: |_, start| {
        let header = start.get(..128).unwrap_or_default();
        let ends_shape = contains(header, ", ), }") || contains(header, ")} ");
        start.starts_with(MAGIC) && contains(header, FIELDS) && ends_shape
    },
};
const LISTING: OutputKind = OutputKind {
    name: "a list of rows that Fathom saved",
    extensions: &["csv"],
    recognise: |_, start| start.starts_with(format!("{}\n", COLUMNS.join(",")).as_bytes()),
};

impl OutputFiles {
    /// Claims the array and the list that [`save_features`] writes for `path`.
    #[doc(hidden)]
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
    task: Task,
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
    let [array, list] = OutputFiles::default().protect(dataset.files()).claim_features(path)?;
    let mut file = array.begin()?;
    let options = EngineOptions { outputs: vec![output], ..Default::default() };
    let network = Network::new(name, &model.onnx, &metadata.input, &options)?;
    let describe = |sample| {
        let run = |inputs: &[&[f32]]| Ok(network.run_inputs(inputs, Threads::ONE)?.concat());
        let row = network.with_inputs(&dataset.load(sample)?.subject()?, Threads::ONE, run)?;
        task.step();
        Ok(row.unwrap_or_else(|| vec![0.0; width]))
    };
    let unwritable = |cause| Error::io("write", path)(cause);
    let format =
        WriteOptions::new().default_dtype().shape(&[dataset.samples.len() as u64, width as u64]);
    let mut writer = format.writer(BufWriter::new(file.writer())).begin_nd().map_err(unwritable)?;
    task.begin("saving features", dataset.samples.len());
    for batch in dataset.samples.chunks(8 * task.threads.count()) {
        let rows = task.threads.try_map(batch, describe)?;
        writer.extend(rows.into_iter().flatten()).map_err(unwritable)?;
    }
    writer.finish().map_err(unwritable)?;
    list.write(
        &listing(&dataset.samples).map_err(|error| Error::input(list.path(), problem(error)))?,
    )?;
    array.finish(file, &[])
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
