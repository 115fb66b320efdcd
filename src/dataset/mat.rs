//! The lists of numbers and of names in a classic MATLAB file (level 5, up to MATLAB's `-v7`).

use std::io::Read;
use std::path::Path;

use flate2::read::ZlibDecoder;

use crate::error::Hint;
use crate::{Error, Result, files};

/// The largest file, and the most that its parts unpack to.
const MAX_BYTES: u64 = 64 << 20;
const HEADER_BYTES: usize = 128;
// The types of elements and the classes of arrays, as the format numbers them.
const MATRIX: u32 = 14;
const COMPRESSED: u32 = 15;
const CELL_CLASS: u8 = 1;
const CHAR_CLASS: u8 = 4;

pub(super) struct MatFile<'a> {
    path: &'a Path,
    /// The body of each variable.
    variables: Vec<Vec<u8>>,
}

/// A type, and its bytes.
type Element<'a> = (u32, &'a [u8]);

/// The elements that follow one another in `bytes`, as far as they are whole.
fn elements(mut bytes: &[u8]) -> impl Iterator<Item = Element<'_>> {
    std::iter::from_fn(move || {
        let (tag, rest) = bytes.split_first_chunk::<8>()?;
        let [kind, length]: [u32; 2] = bytemuck::cast(*tag);
        if kind >> 16 != 0 {
            // Up to four bytes are stored within the tag.
            bytes = rest;
            return Some((kind & 0xffff, tag[4..].get(..kind as usize >> 16)?));
        }
        let body = rest.get(..length as usize)?;
        let padded = if kind == COMPRESSED { body.len() } else { body.len().next_multiple_of(8) };
        bytes = rest.get(padded..).unwrap_or_default();
        Some((kind, body))
    })
}

/// An array's class, its name, and the elements that hold its values.
fn array(body: &[u8]) -> Option<(u8, &[u8], impl Iterator<Item = Element<'_>>)> {
    let mut parts = elements(body);
    let (flags, _sides, name) = (parts.next()?, parts.next()?, parts.next()?);
    Some((*flags.1.first()?, name.1, parts))
}

fn numbers((kind, bytes): Element) -> Option<Vec<f64>> {
    fn of<T: bytemuck::Pod + Into<f64>>(bytes: &[u8]) -> Option<Vec<f64>> {
        Some(bytemuck::pod_collect_to_vec::<u8, T>(bytes).into_iter().map(T::into).collect())
    }
    match kind {
        2 => of::<u8>(bytes),
        3 => of::<i16>(bytes),
        4 | 17 => of::<u16>(bytes),
        5 => of::<i32>(bytes),
        6 => of::<u32>(bytes),
        7 => of::<f32>(bytes),
        9 => of::<f64>(bytes),
        12 => Some(bytes.as_chunks().0.iter().map(|&n| i64::from_le_bytes(n) as f64).collect()),
        _ => None,
    }
}

fn text((_, body): Element) -> Option<String> {
    match array(body).filter(|(class, ..)| *class == CHAR_CLASS)?.2.next()? {
        (16, utf8) => String::from_utf8(utf8.into()).ok(),
        units => {
            String::from_utf16(&Vec::from_iter(numbers(units)?.iter().map(|&u| u as u16))).ok()
        }
    }
}

impl<'a> MatFile<'a> {
    pub fn read(path: &'a Path) -> Result<Self> {
        let bytes = files::read(path, MAX_BYTES)?;
        let split = bytes.split_at_checked(HEADER_BYTES);
        let Some((_, body)) = split.filter(|(header, _)| header.ends_with(b"\0\x01IM")) else {
            return Err(Error::input(path, "not a classic MATLAB file".hint("save it with -v7")));
        };
        let (mut variables, mut room) = (Vec::new(), MAX_BYTES);
        for (kind, stored) in elements(body) {
            if kind == MATRIX {
                variables.push(stored.into());
            } else if kind == COMPRESSED {
                let mut unpacked = Vec::new();
                let read = ZlibDecoder::new(stored).take(room).read_to_end(&mut unpacked);
                room -= read.map_err(Error::io("unpack", path))? as u64;
                variables.extend(elements(&unpacked).next().map(|(_, body)| body.into()));
            }
        }
        Ok(Self { path, variables })
    }

    /// The class and the values of the variable `name`.
    fn find(&self, name: &str) -> Option<(u8, impl Iterator<Item = Element<'_>>)> {
        let mut arrays = self.variables.iter().filter_map(|body| array(body));
        arrays.find(|(_, own, _)| *own == name.as_bytes()).map(|(class, _, values)| (class, values))
    }

    fn lacks(&self, name: &str) -> Error {
        Error::input(self.path, format!("it has no list `{name}`, or is cut short"))
    }

    pub fn numbers(&self, name: &str) -> Result<Vec<f64>> {
        let found = self.find(name).and_then(|(_, mut values)| numbers(values.next()?));
        found.ok_or_else(|| self.lacks(name))
    }

    /// A cell array of text.
    pub fn texts(&self, name: &str) -> Result<Vec<String>> {
        let cells = self.find(name).filter(|(class, _)| *class == CELL_CLASS);
        cells.and_then(|(_, cells)| cells.map(text).collect()).ok_or_else(|| self.lacks(name))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn element(kind: u32, body: &[u8]) -> Vec<u8> {
        let mut bytes = [&kind.to_le_bytes(), &(body.len() as u32).to_le_bytes(), body].concat();
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        bytes
    }

    fn matrix(class: u8, name: &str, values: &[u8]) -> Vec<u8> {
        let head = [element(6, &[class; 8]), element(5, &[0; 8]), element(1, name.as_bytes())];
        element(MATRIX, &[&head.concat(), values].concat())
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn lists_read_back_and_a_changed_byte_is_no_crash(
            numbers: Vec<u16>,
            names in prop::collection::vec("\\PC{0,12}", 0..5),
            place: prop::sample::Index,
            byte: u8,
        ) {
            let cell = |name: &String| matrix(CHAR_CLASS, "", &element(16, name.as_bytes()));
            let mut body = matrix(11, "numbers", &element(4, bytemuck::cast_slice(&numbers)));
            body.extend(matrix(CELL_CLASS, "names", &Vec::from_iter(names.iter().flat_map(cell))));
            let saved = tempfile::NamedTempFile::new()?;
            let read = |body: &[u8]| {
                std::fs::write(&saved, [&[b' '; 124][..], b"\0\x01IM", body].concat()).unwrap();
                let file = MatFile::read(saved.path())?;
                Ok::<_, Error>((file.numbers("numbers")?, file.texts("names")?))
            };
            prop_assert_eq!(read(&body)?, (numbers.iter().map(|&n| n.into()).collect(), names));
            *place.get_mut(&mut body) = byte;
            if let Ok((numbers, _)) = read(&body) {
                prop_assert!(numbers.len() <= body.len());
            }
        }
    }
}
