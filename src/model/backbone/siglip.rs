//! SigLIP's image tower, a vision transformer. Each tap passes through its last layer norm.

use super::layers::{Layers, Map, Outcome};
use super::transformer::{self, Design, Gelu, HEAD_WIDTH, Linear};

const PATCH: usize = 16;
const DESIGN: Design = Design {
    norms: ["layer_norm1", "layer_norm2"],
    attention: ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.out_proj"],
    gains: None,
    gelu: Gelu::Tanh,
};

pub(super) fn image_tower(layers: &mut Layers, image: Map) -> Outcome {
    if image.size.iter().any(|side| side % PATCH != 0) {
        return Err(format!("SigLIP needs an input whose sides are multiples of {PATCH}").into());
    }
    let projection = "vision_model.embeddings.patch_embedding";
    let patches = layers.padded_conv(&image, projection, None, PATCH, Some(0))?;
    let (width, [rows, columns]) = (patches.channels, patches.size);
    let ([count, length], trained) =
        layers.read("vision_model.embeddings.position_embedding.weight")?;
    if length != width || count.isqrt().pow(2) != count {
        return Err("its position embeddings are not a square grid".into());
    }
    let positions = transformer::resized_positions(&trained, width, patches.size);
    let flat = transformer::tokens(layers, &patches);
    let positions = layers.graph.weights("positions", &[1, rows * columns, width], &positions);
    let mut x = layers.graph.op("Add", &[&flat, &positions]);
    let last_norm = transformer::norm_weights(layers, "vision_model.post_layernorm", width)?;
    for block in 1.. {
        let name = format!("vision_model.encoder.layers.{}", block - 1);
        x = DESIGN.block(layers, &x, &name, width)?;
        let normed = transformer::norm(layers, &x, &last_norm);
        let tap = layers.graph.transpose(&normed, &[0, 2, 1]);
        layers.tap(format!("block{block}"), &tap, true);
        if !layers.has(&format!("vision_model.encoder.layers.{block}.layer_norm1")) {
            let pooled = pool(layers, &normed, width)?;
            let tap = layers.graph.transpose(&pooled, &[0, 2, 1]);
            layers.tap("pooled", &tap, false);
            break;
        }
    }
    Ok(())
}

/// The image's embedding: one learned query attends to all the tokens.
fn pool(layers: &mut Layers, tokens: &str, width: usize) -> Outcome<String> {
    const HEAD: &str = "vision_model.head";
    let (shape, joined) = layers.read(&format!("{HEAD}.attention.in_proj_weight"))?;
    let biases = layers.vector(&format!("{HEAD}.attention.in_proj_bias"), 3 * width)?;
    let (probe_shape, probe) = layers.read(&format!("{HEAD}.probe"))?;
    if shape != [3 * width, width]
        || probe_shape != [1, 1, width]
        || !width.is_multiple_of(HEAD_WIDTH)
    {
        return Err(format!("{HEAD} does not fit the layer before it").into());
    }
    let asked = |(row, bias): (&[f32], &f32)| {
        (row.iter().zip(&probe).map(|(weight, x)| weight * x).sum::<f32>() + bias)
            / (HEAD_WIDTH as f32).sqrt()
    };
    let query = Vec::from_iter(joined.chunks(width).zip(&biases).take(width).map(asked));
    let query = layers.graph.weights(
        &format!("{HEAD}.query"),
        &[1, width / HEAD_WIDTH, 1, HEAD_WIDTH],
        &query,
    );
    let [key, value] = [(1, "key"), (2, "value")].map(|(index, part)| {
        let rows = joined[index * width * width..][..width * width].to_vec();
        let linear = Linear {
            name: format!("{HEAD}.{part}"),
            rows,
            bias: biases[index * width..][..width].to_vec(),
        };
        let y = linear.apply(layers, tokens);
        transformer::heads(layers, &y, index == 1)
    });
    let mixed = transformer::attend(layers, [&query, &key, &value]);
    let x =
        Linear::read(layers, &format!("{HEAD}.attention.out_proj"), width)?.apply(layers, &mixed);
    DESIGN.mlp(layers, &x, HEAD, "layernorm", width)
}
