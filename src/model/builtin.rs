//! The built-in models: model files stored without their backbones, which come from the hub.

use half::f16;
use tract_onnx::pb::tensor_proto::DataType;

use super::backbone::{self, Backbone};
use super::graph::{float_tensor, floats};
use super::recipe::BackboneSpec;
use super::{BuiltInModel, MAX_MODEL_BYTES, ModelFile};
use crate::error::{Hint, Problem};
use crate::{Error, Result, files};

macro_rules! head {
    ($name:literal) => {{
        #[cfg(feature = "heads")]
        let head = include_bytes!(concat!("../../models/", $name, ".head"));
        #[cfg(not(feature = "heads"))]
        let head = &[];
        ($name, head)
    }};
}

/// The name of each built-in model, and its head unless this build leaves that to its package.
pub(super) const BUILT_IN_MODELS: [(&str, &[u8]); 3] =
    [head!("scene"), head!("object"), head!("scene-accurate")];

/// Tensors smaller than this keep their 32 bits in a head file.
const NARROWED_FROM: usize = 4096;

pub(super) fn open(model: BuiltInModel) -> Result<ModelFile> {
    let (name, head) = (model.name(), model.head());
    // A package holds them whole, so that a robot needs no network.
    let own = std::env::current_exe().unwrap_or_default();
    let installed = |kind| own.with_file_name(format!("../share/fathom/models/{name}.{kind}"));
    let read = |kind| files::read(&installed(kind), MAX_MODEL_BYTES);
    let remedy = "this build keeps its models there, so copy its folder `share` along with it";
    if installed("onnx").is_file() {
        read("onnx").and_then(|bytes| ModelFile::from_bytes(name, &bytes))
    } else if head.is_empty() {
        let head =
            read("head").map_err(|error| Error::model(name, Problem::from(error).hint(remedy)));
        head.and_then(|head| ModelFile::from_head(name, &head))
    } else {
        ModelFile::from_head(name, head)
    }
}

impl ModelFile {
    /// The form in which `models/` holds a built-in model: no backbone, and the rest in 16 bits.
    pub fn to_head(&self) -> Result<Vec<u8>> {
        let mut head = self.clone();
        let tensors = &mut head.onnx.graph.get_or_insert_default().initializer;
        tensors.retain(|tensor| !tensor.name.starts_with(backbone::PREFIX));
        for tensor in tensors {
            if let Some(values) = floats(tensor).filter(|values| values.len() >= NARROWED_FROM) {
                tensor.raw_data =
                    values.iter().flat_map(|&v| f16::from_f32(v).to_le_bytes()).collect();
                tensor.data_type = DataType::Float16 as i32;
            }
        }
        if !super::hub::is_known(&self.metadata.origin) {
            return Err(Error::model(&self.name, "only a frozen hub backbone can be left out"));
        }
        Ok(head.to_bytes())
    }

    fn from_head(name: &str, head: &[u8]) -> Result<Self> {
        let mut model = Self::from_bytes(name, head)?;
        let spec = BackboneSpec { weights: model.metadata.origin.clone(), ..Default::default() };
        let backbone = Backbone::load(&spec, &model.metadata.input)?;
        let graph = model.onnx.graph.get_or_insert_default();
        for tensor in &mut graph.initializer {
            if tensor.data_type == DataType::Float16 as i32 {
                let (halves, _) = tensor.raw_data.as_chunks();
                let values: Vec<f32> =
                    halves.iter().map(|&half| f16::from_le_bytes(half).to_f32()).collect();
                *tensor = float_tensor(&tensor.name, tensor.dims.clone(), &values);
            }
        }
        graph.initializer.extend(backbone.graph.initializers);
        super::graph::drop_unused(graph);
        Ok(model)
    }
}
