//! The values that pass between ONNX nodes, and reading one node's inputs and attributes.

use burn_tensor::Device;
use tract_onnx::pb::tensor_proto::DataType;
use tract_onnx::pb::{AttributeProto, NodeProto, TensorProto};

use super::array::{Array, Outcome};
use crate::model::graph::floats;

/// What a tensor of the graph holds.
#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "nearly every value is an array")]
pub(super) enum Value {
    Array(Array),
    /// A constant of one element, which stays off the device.
    Number(f32),
    /// A shape, some axes or the like. `list` is false for a scalar.
    Integers {
        values: Vec<i64>,
        list: bool,
    },
}

impl Value {
    pub fn constant(tensor: &TensorProto, device: &Device) -> Outcome<Self> {
        let shape = shape_of(tensor);
        let raw = tensor.raw_data.as_slice();
        let values = match (floats(tensor), DataType::try_from(tensor.data_type)) {
            (Some(values), _) if values.len() == 1 => return Ok(Self::Number(values[0])),
            (Some(values), _) if !values.is_empty() => {
                return Ok(Self::Array(Array::upload(values, &shape, device)));
            }
            (_, Ok(DataType::Int64)) => {
                [bytemuck::pod_collect_to_vec(raw), tensor.int64_data.clone()].concat()
            }
            (_, Ok(DataType::Int32)) => {
                let stored: Vec<i32> = bytemuck::pod_collect_to_vec(raw);
                stored.iter().chain(&tensor.int32_data).map(|&value| value.into()).collect()
            }
            _ => return Err(format!("the tensor {} is not of f32 or integers", tensor.name)),
        };
        Ok(Self::Integers { values, list: !shape.is_empty() })
    }
}

pub(super) fn shape_of(tensor: &TensorProto) -> Vec<usize> {
    tensor.dims.iter().map(|&side| side as usize).collect()
}

/// An axis that may be counted from the end.
pub(super) fn axis(axis: i64, rank: usize) -> usize {
    if axis < 0 { rank.saturating_add_signed(axis as isize) } else { axis as usize }
}

/// A node, with the values of its inputs.
pub(super) struct Node<'a> {
    pub proto: &'a NodeProto,
    /// `None` for an optional input that is left out.
    pub inputs: Vec<Option<Value>>,
    /// How many samples its first input holds, if it holds samples.
    pub batch: Option<usize>,
    pub opset: i64,
    pub device: &'a Device,
}

impl Node<'_> {
    pub fn input(&self, place: usize) -> Option<&Value> {
        self.inputs.get(place)?.as_ref()
    }

    pub fn array(&self, place: usize) -> Outcome<Array> {
        match self.input(place) {
            Some(Value::Array(array)) => Ok(array.clone()),
            Some(Value::Number(number)) => Ok(Array::upload(vec![*number], &[], self.device)),
            _ => Err(format!("its input {place} is not of f32")),
        }
    }

    pub fn number(&self, place: usize) -> Outcome<Option<f32>> {
        match self.input(place) {
            None => Ok(None),
            Some(Value::Number(number)) => Ok(Some(*number)),
            Some(Value::Integers { values, .. }) if values.len() == 1 => Ok(Some(values[0] as f32)),
            _ => Err(format!("its input {place} is not a constant number")),
        }
    }

    /// Integers that newer operator sets take as an input, and older ones as an attribute.
    pub fn integers(&self, place: usize, attribute: &str) -> Option<&[i64]> {
        match self.input(place) {
            Some(Value::Integers { values, .. }) => Some(values),
            _ => self.attribute(attribute).map(|found| found.ints.as_slice()),
        }
    }

    pub fn attribute(&self, name: &str) -> Option<&AttributeProto> {
        self.proto.attribute.iter().find(|attribute| attribute.name == name)
    }

    pub fn int(&self, name: &str, default: i64) -> i64 {
        self.attribute(name).map_or(default, |found| found.i)
    }

    pub fn float(&self, name: &str, default: f32) -> f32 {
        self.attribute(name).map_or(default, |found| found.f)
    }

    pub fn text(&self, name: &str) -> &[u8] {
        self.attribute(name).map_or(&[], |found| &found.s)
    }

    /// An attribute of `N` sizes.
    pub fn sizes<const N: usize>(&self, name: &str, default: usize) -> [usize; N] {
        let found = |i| self.attribute(name)?.ints.get(i).map(|&size| size as usize);
        std::array::from_fn(|i| found(i).unwrap_or(default))
    }
}
