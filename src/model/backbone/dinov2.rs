//! DINOv2, a vision transformer. Each tap passes through the network's last layer norm.

use super::layers::{Layers, Map, Outcome};
use crate::model::graph::Attribute;

const PATCH: usize = 14;
const HEAD_WIDTH: usize = 64;

pub(super) fn dinov2(layers: &mut Layers, image: Map) -> Outcome {
    if image.size.iter().any(|side| side % PATCH != 0) {
        return Err(format!("DINOv2 needs an input whose sides are multiples of {PATCH}").into());
    }
    let projection = "embeddings.patch_embeddings.projection";
    let patches = layers.padded_conv(&image, projection, None, PATCH, Some(0))?;
    let width = patches.channels;
    let mut x = tokens(layers, &patches)?;
    let last_norm = norm_weights(layers, "layernorm", width)?;
    for block in 1.. {
        let name = format!("encoder.layer.{}", block - 1);
        if block > 1 && !layers.has(&format!("{name}.norm1")) {
            break;
        }
        x = encoder_block(layers, &x, &name, width)?;
        let tap = features(layers, &x, &last_norm, [1, i64::MAX]);
        layers.tap(format!("block{block}"), &tap, true);
    }
    let class = features(layers, &x, &last_norm, [0, 1]);
    layers.tap("class", &class, false);
    Ok(())
}

/// The class token and the patches, each plus its position's embedding.
fn tokens(layers: &mut Layers, patches: &Map) -> Outcome<String> {
    let (width, [rows, columns]) = (patches.channels, patches.size);
    let (class_shape, class) = layers.read::<3>("embeddings.cls_token")?;
    let (shape, trained) = layers.read::<3>("embeddings.position_embeddings")?;
    let side = (shape[1] - 1).isqrt();
    if class_shape != [1, 1, width] || shape != [1, side * side + 1, width] || side == 0 {
        return Err("its position embeddings are not a class token and a square grid".into());
    }
    let mut positions = vec![0.0; (1 + rows * columns) * width];
    for (i, position) in positions[..width].iter_mut().enumerate() {
        *position = trained[i] + class[i];
    }
    for (i, position) in positions.chunks_mut(width).skip(1).enumerate() {
        for (y, y_weight) in cubic_taps(i / columns, rows, side) {
            for (x, x_weight) in cubic_taps(i % columns, columns, side) {
                let source = &trained[(1 + y * side + x) * width..];
                position.iter_mut().zip(source).for_each(|(p, s)| *p += s * y_weight * x_weight);
            }
        }
    }
    let graph = &mut layers.graph;
    let flat = graph.reshape(&patches.tensor, &[0, 0, -1]);
    let flat = graph.transpose(&flat, &[0, 2, 1]);
    // A row of zeros makes room for the class token at any batch size.
    let pads = graph.integers(&[0, 1, 0, 0, 0, 0]);
    let padded = graph.op("Pad", &[&flat, &pads]);
    let positions = graph.weights("positions", &[1, 1 + rows * columns, width], &positions);
    Ok(graph.op("Add", &[&padded, &positions]))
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

fn encoder_block(layers: &mut Layers, x: &str, name: &str, width: usize) -> Outcome<String> {
    let weights = norm_weights(layers, &format!("{name}.norm1"), width)?;
    let normed = norm(layers, x, &weights);
    let mut heads = |part: &str, gain: f32, order: &[i64]| -> Outcome<String> {
        let part = format!("{name}.attention.attention.{part}");
        let y = dense(layers, &normed, &part, &vec![gain; width])?;
        let y = layers.graph.reshape(&y, &[0, 0, -1, HEAD_WIDTH as i64]);
        Ok(layers.graph.transpose(&y, order))
    };
    let query = heads("query", (HEAD_WIDTH as f32).sqrt().recip(), &[0, 2, 1, 3])?;
    let (key, value) = (heads("key", 1.0, &[0, 2, 3, 1])?, heads("value", 1.0, &[0, 2, 1, 3])?);
    let graph = &mut layers.graph;
    let likeness = graph.op("MatMul", &[&query, &key]);
    let attention = graph.op_with("Softmax", &[&likeness], &[("axis", Attribute::Int(-1))]);
    let mixed = graph.op("MatMul", &[&attention, &value]);
    let mixed = graph.transpose(&mixed, &[0, 2, 1, 3]);
    let mixed = graph.reshape(&mixed, &[0, 0, -1]);
    let gain = layers.vector(&format!("{name}.layer_scale1.lambda1"), width)?;
    let change = dense(layers, &mixed, &format!("{name}.attention.output.dense"), &gain)?;
    let x = layers.graph.op("Add", &[x, &change]);

    let weights = norm_weights(layers, &format!("{name}.norm2"), width)?;
    let normed = norm(layers, &x, &weights);
    let ([hidden], _) = layers.read(&format!("{name}.mlp.fc1.bias"))?;
    let wide = dense(layers, &normed, &format!("{name}.mlp.fc1"), &vec![1.0; hidden])?;
    let wide = gelu(layers, &wide);
    let gain = layers.vector(&format!("{name}.layer_scale2.lambda1"), width)?;
    let change = dense(layers, &wide, &format!("{name}.mlp.fc2"), &gain)?;
    Ok(layers.graph.op("Add", &[&x, &change]))
}

/// A fully connected layer with each output's `gain` folded in.
fn dense(layers: &mut Layers, x: &str, name: &str, gain: &[f32]) -> Outcome<String> {
    let ([outputs, inputs], stored) = layers.read(&format!("{name}.weight"))?;
    let mut bias = layers.vector(&format!("{name}.bias"), gain.len())?;
    if outputs != gain.len() {
        return Err(format!("{name} does not fit the layer before it").into());
    }
    bias.iter_mut().zip(gain).for_each(|(bias, gain)| *bias *= gain);
    let mut transposed = Vec::with_capacity(stored.len());
    for input in 0..inputs {
        transposed.extend(stored.chunks(inputs).zip(gain).map(|(row, gain)| row[input] * gain));
    }
    let graph = &mut layers.graph;
    let weights = graph.weights(&format!("{name}.weight"), &[inputs, outputs], &transposed);
    let bias = graph.weights(&format!("{name}.bias"), &[outputs], &bias);
    let product = graph.op("MatMul", &[x, &weights]);
    Ok(graph.op("Add", &[&product, &bias]))
}

fn gelu(layers: &mut Layers, x: &str) -> String {
    let graph = &mut layers.graph;
    let [root_two, one, half] = [std::f32::consts::SQRT_2, 1.0, 0.5].map(|v| graph.scalar(v));
    let gate = graph.op("Div", &[x, &root_two]);
    let gate = graph.op("Erf", &[&gate]);
    let gate = graph.op("Add", &[&gate, &one]);
    let doubled = graph.op("Mul", &[x, &gate]);
    graph.op("Mul", &[&doubled, &half])
}

fn norm_weights(layers: &mut Layers, name: &str, width: usize) -> Outcome<[String; 2]> {
    let mut add = |part: &str| -> Outcome<String> {
        let name = format!("{name}.{part}");
        let values = layers.vector(&name, width)?;
        Ok(layers.graph.weights(&name, &[width], &values))
    };
    Ok([add("weight")?, add("bias")?])
}

fn norm(layers: &mut Layers, x: &str, [gain, shift]: &[String; 2]) -> String {
    let epsilon = [("epsilon", Attribute::Float(1e-6))];
    layers.graph.op_with("LayerNormalization", &[x, gain, shift], &epsilon)
}

/// The tokens from `start` to `end`, normalised, with channels before positions.
fn features(layers: &mut Layers, x: &str, weights: &[String; 2], [start, end]: [i64; 2]) -> String {
    let [start, end, axis] = [start, end, 1].map(|value| layers.graph.integers(&[value]));
    let some = layers.graph.op("Slice", &[x, &start, &end, &axis]);
    let normed = norm(layers, &some, weights);
    layers.graph.transpose(&normed, &[0, 2, 1])
}
