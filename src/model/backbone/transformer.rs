//! The parts that vision transformers share. Tokens are tensors of batch, position and channel.

use super::layers::{Layers, Map, Outcome};
use crate::model::graph::Attribute;

pub(super) const HEAD_WIDTH: usize = 64;

/// What the weights within a block are called, and how one network's blocks differ from another's.
pub(super) struct Design {
    /// Before the attention, and before the two fully connected layers.
    pub norms: [&'static str; 2],
    /// The queries, the keys, the values and the output.
    pub attention: [&'static str; 4],
    /// A factor for each channel of what each half adds.
    pub gains: Option<[&'static str; 2]>,
    pub gelu: Gelu,
}

#[derive(Clone, Copy)]
pub(super) enum Gelu {
    Exact,
    Tanh,
}

impl Design {
    pub fn block(&self, layers: &mut Layers, x: &str, name: &str, width: usize) -> Outcome<String> {
        let weights = norm_weights(layers, &format!("{name}.{}", self.norms[0]), width)?;
        let normed = norm(layers, x, &weights);
        let mut project = |part: usize, gain: f32| -> Outcome<String> {
            let linear = Linear::read(layers, &format!("{name}.{}", self.attention[part]), width)?;
            let y = linear.scaled(&vec![gain; width]).apply(layers, &normed);
            Ok(heads(layers, &y, part == 1))
        };
        let query = project(0, (HEAD_WIDTH as f32).sqrt().recip())?;
        let (key, value) = (project(1, 1.0)?, project(2, 1.0)?);
        let mixed = attend(layers, [&query, &key, &value]);
        let output = Linear::read(layers, &format!("{name}.{}", self.attention[3]), width)?;
        let change = self.gained(layers, output, name, 0)?.apply(layers, &mixed);
        let x = layers.graph.op("Add", &[x, &change]);
        self.mlp(layers, &x, name, self.norms[1], width)
    }

    /// The second half of the block `name`.
    pub fn mlp(
        &self,
        layers: &mut Layers,
        x: &str,
        name: &str,
        first_norm: &str,
        width: usize,
    ) -> Outcome<String> {
        let weights = norm_weights(layers, &format!("{name}.{first_norm}"), width)?;
        let normed = norm(layers, x, &weights);
        let ([hidden], _) = layers.read(&format!("{name}.mlp.fc1.bias"))?;
        let wide = Linear::read(layers, &format!("{name}.mlp.fc1"), hidden)?.apply(layers, &normed);
        let wide = self.gelu.apply(layers, &wide);
        let output = Linear::read(layers, &format!("{name}.mlp.fc2"), width)?;
        let change = self.gained(layers, output, name, 1)?.apply(layers, &wide);
        Ok(layers.graph.op("Add", &[x, &change]))
    }

    fn gained(&self, layers: &Layers, linear: Linear, name: &str, half: usize) -> Outcome<Linear> {
        let Some(gains) = self.gains else { return Ok(linear) };
        let gains = layers.vector(&format!("{name}.{}", gains[half]), linear.bias.len())?;
        Ok(linear.scaled(&gains))
    }
}

impl Gelu {
    fn apply(self, layers: &mut Layers, x: &str) -> String {
        use std::f32::consts::{FRAC_2_PI, SQRT_2};
        let graph = &mut layers.graph;
        let root = if let Self::Exact = self { SQRT_2 } else { FRAC_2_PI.sqrt() };
        let [root, one, half] = [root, 1.0, 0.5].map(|value| graph.scalar(value));
        let gate = if let Self::Exact = self {
            let scaled = graph.op("Div", &[x, &root]);
            graph.op("Erf", &[&scaled])
        } else {
            let (square, bend) = (graph.op("Mul", &[x, x]), graph.scalar(0.044715));
            let cube = graph.op("Mul", &[&square, x]);
            let cubic = graph.op("Mul", &[&cube, &bend]);
            let cubic = graph.op("Add", &[x, &cubic]);
            let scaled = graph.op("Mul", &[&cubic, &root]);
            graph.op("Tanh", &[&scaled])
        };
        let gate = graph.op("Add", &[&gate, &one]);
        let doubled = graph.op("Mul", &[x, &gate]);
        graph.op("Mul", &[&doubled, &half])
    }
}

/// A fully connected layer.
pub(super) struct Linear {
    pub name: String,
    /// One for each output.
    pub rows: Vec<f32>,
    pub bias: Vec<f32>,
}

impl Linear {
    pub fn read(layers: &Layers, name: &str, outputs: usize) -> Outcome<Self> {
        let ([found, _], rows) = layers.read(&format!("{name}.weight"))?;
        let bias = layers.vector(&format!("{name}.bias"), outputs)?;
        if found != outputs {
            return Err(format!("{name} does not fit the layer before it").into());
        }
        Ok(Self { name: name.into(), rows, bias })
    }

    /// With a gain for each output folded in.
    fn scaled(mut self, gains: &[f32]) -> Self {
        let inputs = self.rows.len() / gains.len();
        for ((row, bias), gain) in self.rows.chunks_mut(inputs).zip(&mut self.bias).zip(gains) {
            row.iter_mut().chain([bias]).for_each(|weight| *weight *= gain);
        }
        self
    }

    pub fn apply(self, layers: &mut Layers, x: &str) -> String {
        /// The rows that are transposed at a time: a cache line of each column.
        const BLOCK: usize = 16;
        let Self { name, rows, bias } = self;
        let (inputs, outputs) = (rows.len() / bias.len(), bias.len());
        let mut columns = vec![0.0; rows.len()];
        for (block, rows) in rows.chunks(BLOCK * inputs).enumerate() {
            for (input, column) in columns.chunks_exact_mut(outputs).enumerate() {
                let slots = column[BLOCK * block..].iter_mut().zip(rows.chunks_exact(inputs));
                slots.for_each(|(slot, row)| *slot = row[input]);
            }
        }
        let graph = &mut layers.graph;
        let weights = graph.weights(&format!("{name}.weight"), &[inputs, outputs], &columns);
        let bias = graph.weights(&format!("{name}.bias"), &[outputs], &bias);
        let product = graph.op("MatMul", &[x, &weights]);
        graph.op("Add", &[&product, &bias])
    }
}

/// A token for each pixel of a map.
pub(super) fn tokens(layers: &mut Layers, patches: &Map) -> String {
    let flat = layers.graph.reshape(&patches.tensor, &[0, 0, -1]);
    layers.graph.transpose(&flat, &[0, 2, 1])
}

/// A matrix for each head, whose rows are the tokens, or whose columns are if they are keys.
pub(super) fn heads(layers: &mut Layers, x: &str, are_keys: bool) -> String {
    let split = layers.graph.reshape(x, &[0, 0, -1, HEAD_WIDTH as i64]);
    layers.graph.transpose(&split, if are_keys { &[0, 2, 3, 1] } else { &[0, 2, 1, 3] })
}

/// From the heads of queries that are scaled already, of keys and of values, to tokens.
pub(super) fn attend(layers: &mut Layers, [query, key, value]: [&str; 3]) -> String {
    let graph = &mut layers.graph;
    let likeness = graph.op("MatMul", &[query, key]);
    let attention = graph.op_with("Softmax", &[&likeness], &[("axis", Attribute::Int(-1))]);
    let mixed = graph.op("MatMul", &[&attention, value]);
    let mixed = graph.transpose(&mixed, &[0, 2, 1, 3]);
    graph.reshape(&mixed, &[0, 0, -1])
}

/// A square grid of position embeddings, resized to so many rows and columns.
pub(super) fn resized_positions(
    trained: &[f32],
    width: usize,
    [rows, columns]: [usize; 2],
) -> Vec<f32> {
    let (side, mut positions) =
        ((trained.len() / width).isqrt(), vec![0.0; rows * columns * width]);
    for (i, position) in positions.chunks_mut(width).enumerate() {
        for (y, y_weight) in cubic_taps(i / columns, rows, side) {
            for (x, x_weight) in cubic_taps(i % columns, columns, side) {
                let source = &trained[(y * side + x) * width..];
                position.iter_mut().zip(source).for_each(|(p, s)| *p += s * y_weight * x_weight);
            }
        }
    }
    positions
}

/// The four cells of `from` that PyTorch's bicubic resize blends into cell `index` of `to`.
fn cubic_taps(index: usize, to: usize, from: usize) -> [(usize, f32); 4] {
    const A: f32 = -0.75;
    let centre = (index as f32 + 0.5) * from as f32 / to as f32 - 0.5;
    [-1.0, 0.0, 1.0, 2.0].map(|offset| {
        let cell = centre.floor() + offset;
        let weight = match (centre - cell).abs() {
            d if d <= 1.0 => ((A + 2.0) * d - (A + 3.0)) * d * d + 1.0,
            d => ((A * d - 5.0 * A) * d + 8.0 * A) * d - 4.0 * A,
        };
        ((cell as usize).min(from - 1), weight)
    })
}

pub(super) fn norm_weights(layers: &mut Layers, name: &str, width: usize) -> Outcome<[String; 2]> {
    let mut add = |part: &str| -> Outcome<String> {
        let name = format!("{name}.{part}");
        let values = layers.vector(&name, width)?;
        Ok(layers.graph.weights(&name, &[width], &values))
    };
    Ok([add("weight")?, add("bias")?])
}

pub(super) fn norm(layers: &mut Layers, x: &str, [gain, shift]: &[String; 2]) -> String {
    let epsilon = [("epsilon", Attribute::Float(1e-6))];
    layers.graph.op_with("LayerNormalization", &[x, gain, shift], &epsilon)
}
