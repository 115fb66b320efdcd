//! A model as bytes: ONNX, with Fathom's metadata and a closing checksum.

use std::path::Path;

use prost::Message;
use tract_onnx::pb::{ModelProto, StringStringEntryProto};

use super::builtin::{self, BUILT_IN_MODELS};
use super::metadata::{FORMAT_VERSION, Metadata, PREFIX};
use super::{ModelName, protobuf};
use crate::error::{Hint, Problem};
use crate::files::{self, OutputFile, OutputKind};
use crate::{Error, Result};

/// The largest model or weights file.
pub const MAX_MODEL_BYTES: u64 = 1 << 30;

/// `cause`, or else damage.
fn damaged(cause: &str) -> Problem {
    format!("{cause}, or it is damaged or cut short").hint("copy it again, or remake it")
}

/// A model as it is stored: a graph and its metadata. [`Model`](crate::Model) runs one.
#[derive(Clone)]
pub struct ModelFile {
    /// The built-in name or path, for messages.
    pub name: String,
    /// What the file says about itself.
    pub metadata: Metadata,
    pub(crate) onnx: ModelProto,
    /// The SHA-256 of the bytes that it was read from; empty for a model made in memory.
    pub(crate) checksum: String,
}

impl ModelFile {
    pub(crate) fn new(name: &str, onnx: ModelProto, metadata: Metadata) -> Self {
        Self { name: name.into(), metadata, onnx, checksum: String::new() }
    }

    /// Opens a built-in model by name, downloading its backbone the first time, or else a file.
    pub fn open(name: &str) -> Result<Self> {
        Self::named(&name.into())
    }

    /// As [`Self::open`], for a name that is parsed already.
    pub fn named(name: &ModelName) -> Result<Self> {
        match name {
            ModelName::BuiltIn(model) => builtin::open(*model),
            ModelName::File(path) if path.is_file() => {
                Self::from_bytes(&name.to_string(), &files::read(path, MAX_MODEL_BYTES)?)
            }
            ModelName::File(path) => {
                let known = BUILT_IN_MODELS.map(|(name, _)| name).join(", ");
                let problem =
                    "no such file or folder".hint(format!("the built-in ones are {known}"));
                Err(Error::model(&name.to_string(), problem).with_path(path))
            }
        }
    }

    /// Reads a model file's bytes, checking their version and checksum.
    pub fn from_bytes(name: &str, bytes: &[u8]) -> Result<Self> {
        let fail = |problem: Problem| Error::model(name, problem);
        let mut onnx = protobuf::decode(bytes)
            .map_err(|problem| fail(problem.into()))?
            .ok_or_else(|| fail(damaged("not an ONNX file")))?;
        let entries = std::mem::take(&mut onnx.metadata_props);
        if !entries.iter().any(|entry| entry.key.starts_with(PREFIX)) {
            return Err(fail(
                "plain ONNX, with no Fathom metadata".hint("`fathom import` adds it"),
            ));
        }
        let format = entries.iter().find(|entry| entry.key == format!("{PREFIX}format"));
        if let Some(format) = format.and_then(|entry| entry.value.parse::<u32>().ok())
            && format > FORMAT_VERSION
        {
            return Err(fail(
                format!("its format {format} is newer than this release reads ({FORMAT_VERSION})")
                    .hint("upgrade Fathom"),
            ));
        }
        let checksum = verified_checksum(bytes)
            .ok_or_else(|| fail(damaged("its checksum is wrong: it was edited")))?;
        let metadata = Metadata::from_entries(&entries)
            .map_err(|problem| fail(format!("bad metadata: {problem}").hint("remake it")))?;
        Ok(Self { name: name.into(), metadata, onnx, checksum })
    }

    /// The bytes of one self-contained ONNX file.
    pub fn to_bytes(&self) -> Vec<u8> {
        // Protocol buffers that follow one another read as one merged message.
        let mut bytes = self.onnx.encode_to_vec();
        let metadata_props = self.metadata.to_entries();
        bytes.extend(ModelProto { metadata_props, ..Default::default() }.encode_to_vec());
        bytes.extend(seal(&files::sha256(&bytes)));
        bytes
    }

    /// Writes the model whole or not at all. It replaces only another Fathom model.
    pub fn save(&self, path: &Path) -> Result<()> {
        OutputFile::new(path, OutputKind::MODEL).write(&self.to_bytes())
    }

    /// The checksum of the file that this was read from.
    pub fn checksum(&self) -> &str {
        &self.checksum
    }

    /// How many numbers the graph's initialisers hold.
    pub fn parameters(&self) -> u64 {
        let tensors = self.onnx.graph.iter().flat_map(|graph| &graph.initializer);
        let size = |dims: &[i64]| dims.iter().fold(1, |n: u64, &d| n.saturating_mul(d as u64));
        tensors.fold(0, |sum, tensor| sum.saturating_add(size(&tensor.dims)))
    }
}

impl OutputKind {
    /// A model file. One that another program has edited is someone's work, and does not count.
    pub const MODEL: Self = Self {
        name: "an unchanged Fathom model",
        extensions: &["onnx"],
        recognise: |path, _| {
            files::read(path, MAX_MODEL_BYTES).is_ok_and(|all| verified_checksum(&all).is_some())
        },
    };

    /// A model file, even a damaged one: its second field says that Fathom produced it.
    pub const ANY_MODEL: Self = Self {
        name: "a Fathom model",
        recognise: |_, start| {
            start.get(2..).is_some_and(|rest| rest.starts_with(b"\x12\x06fathom"))
        },
        ..Self::MODEL
    };
}

/// The checksum that ends `bytes`, if it is right.
fn verified_checksum(bytes: &[u8]) -> Option<String> {
    let (body, end) = bytes.split_at(bytes.len().saturating_sub(seal(&"0".repeat(64)).len()));
    Some(files::sha256(body)).filter(|checksum| end == seal(checksum))
}

/// The last metadata entry, which holds the SHA-256 of every byte before it.
fn seal(checksum: &str) -> Vec<u8> {
    let entry =
        StringStringEntryProto { key: format!("{PREFIX}checksum"), value: format!("{checksum:?}") };
    ModelProto { metadata_props: vec![entry], ..Default::default() }.encode_to_vec()
}
