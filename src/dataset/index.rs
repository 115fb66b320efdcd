//! Data sets that are listed in an `index.csv`.

use std::path::{Path, PathBuf};

use csv::{Reader, ReaderBuilder, StringRecord, Trim};
use unicode_normalization::UnicodeNormalization;

use super::{Pixels, Sample, Split};
use crate::error::{Hint, Problem};
use crate::files::{folder_of, read_long_text};
use crate::source::{Folders, FrameFiles};
use crate::{Error, Result};

const MAX_INDEX_BYTES: u64 = 256 << 20;
const COLUMNS: [&str; 6] = ["color", "depth", "label", "mask", "split", "group"];
/// How many of [`COLUMNS`] every index has.
const REQUIRED: usize = 3;
/// The header comes within this many rows.
const MAX_TITLE_ROWS: usize = 20;

const DELIMITERS: [char; 3] = [',', ';', '\t'];
/// Two empty rows, added to the text. Inside a quote that is never closed they read as [`UNCLOSED`].
const END: &str = "\n\"\"\n\"\"";
const UNCLOSED: &str = "\"\n\"";

/// The index at or in `path`, if there is one.
pub(crate) fn find(path: &Path) -> Result<Option<PathBuf>> {
    if path.is_file() {
        return Ok(Some(path.into()));
    }
    let entries = path.read_dir().map_err(Error::io("open the data set", path))?.flatten();
    let is_index = |entry: &std::fs::DirEntry| entry.file_name().eq_ignore_ascii_case("index.csv");
    Ok(entries.filter(is_index).map(|entry| entry.path()).max())
}

pub(crate) fn read(path: &Path) -> Result<Vec<Sample>> {
    let text = read_long_text(path, MAX_INDEX_BYTES)? + END;
    let found = DELIMITERS.into_iter().find_map(|delimiter| after_header(&text, delimiter as u8));
    let problem = "no header row with the columns color, depth and label";
    let (mut reader, header) = found.ok_or_else(|| Error::dataset(path, problem))?;
    check_quotes(path, &header)?;
    let columns = columns(&header).map_err(|problem| Error::dataset(path, problem))?;
    let (mut samples, mut folders) = (Vec::new(), Folders::default());
    for record in reader.records() {
        let record = record.map_err(|error| Error::dataset(path, crate::error::problem(error)))?;
        check_quotes(path, &record)?;
        let line = record.position().map_or(0, csv::Position::line);
        let fail = |problem| Error::dataset(path, format!("line {line}: {problem}"));
        if record.iter().skip(header.len()).any(|cell| !cell.is_empty()) {
            return Err(fail(
                "more cells than columns".hint("put quotes around a cell with a comma"),
            ));
        }
        if record.iter().any(|cell| !cell.is_empty()) && record != header {
            let cells = columns.map(|column| column.map(|i| record.get(i).unwrap_or("")));
            samples.push(sample(folder_of(path), cells, &mut folders).map_err(fail)?);
        }
    }
    Ok(samples)
}

/// Refuses a row with a stray quote, which takes in all that follows up to the next one or the end.
/// A cell may well have several lines, but not lines that are rows.
fn check_quotes(path: &Path, row: &StringRecord) -> Result<()> {
    let is_image =
        |cell: &str| image::ImageFormat::from_path(cell.trim_matches([' ', '"'])).is_ok();
    let is_row = |line: &str| line.contains(DELIMITERS) && line.split(DELIMITERS).any(is_image);
    let has_rows = |cell: &str| cell.contains(['\n', '\r']) && cell.split(['\n', '\r']).any(is_row);
    if !row.iter().any(|cell| cell.ends_with(UNCLOSED) || has_rows(cell)) {
        return Ok(());
    }
    let line = row.position().map_or(0, csv::Position::line);
    Err(Error::dataset(
        path,
        format!("line {line}: a quote is not closed").hint("close it, or remove it"),
    ))
}

/// A reader that has just passed the header, if `delimiter` finds one.
fn after_header(text: &str, delimiter: u8) -> Option<(Reader<&[u8]>, StringRecord)> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
    let mut reader = builder.from_reader(text.as_bytes());
    let is_header = |row: &StringRecord| {
        COLUMNS[..REQUIRED].iter().all(|name| row.iter().any(|cell| column_name(cell) == *name))
    };
    let header = reader.records().take(MAX_TITLE_ROWS).flatten().find(is_header)?;
    Some((reader, header))
}

fn column_name(cell: &str) -> String {
    match cell.to_lowercase() {
        name if name == "colour" || name == "rgb" => "color".into(),
        name => name,
    }
}

/// Where each of [`COLUMNS`] is.
fn columns(header: &StringRecord) -> Result<[Option<usize>; 6], Problem> {
    let mut columns = [None; 6];
    for (place, cell) in header.iter().enumerate() {
        match COLUMNS.iter().position(|name| *name == column_name(cell)) {
            Some(known) if columns[known].is_some() => {
                return Err(format!("two columns are `{cell}`").into());
            }
            Some(known) => columns[known] = Some(place),
            None if cell.is_empty() => {}
            None => log::warn!("the column `{cell}` is not one of {}", COLUMNS.join(", ")),
        }
    }
    Ok(columns)
}

fn sample(root: &Path, cells: [Option<&str>; 6], folders: &mut Folders) -> Result<Sample, Problem> {
    let filled = |column: usize| cells[column].filter(|cell| !cell.is_empty());
    let required = |column| filled(column).ok_or_else(|| format!("`{}` is empty", COLUMNS[column]));
    let mut file = |cell: &str| {
        let path = PathBuf::from(cell.replace('\\', "/"));
        let missing = || {
            format!("{} is missing", root.join(&path).display()).hint("add it, or remove the row")
        };
        folders.locate(root, &path).ok_or_else(missing)
    };
    let color = file(required(0)?)?;
    let (depth, mask) = (file(required(1)?)?, filled(3).map(file).transpose()?);
    let intrinsic = folders.intrinsic(&color, &depth, root).map_err(|error| error.to_string())?;
    let split = |cell| {
        Split::from_name(cell).ok_or(format!("the split {cell:?} is not train, val or test"))
    };
    Ok(Sample {
        pixels: Pixels::Files(FrameFiles { color, depth, mask, intrinsic }),
        label: required(2)?.nfc().collect(),
        split: cells[4].map(split).transpose()?,
        group: filled(5).map(String::from),
    })
}
