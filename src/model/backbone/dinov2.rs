//! DINOv2, a vision transformer. Each tap passes through the network's last layer norm.

use super::layers::{Layers, Map, Outcome};
use super::transformer::{self, Design, Gelu, norm, norm_weights};

const PATCH: usize = 14;
const DESIGN: Design = Design {
    norms: ["norm1", "norm2"],
    attention: [
        "attention.attention.query",
        "attention.attention.key",
        "attention.attention.value",
        "attention.output.dense",
    ],
    gains: Some(["layer_scale1.lambda1", "layer_scale2.lambda1"]),
    gelu: Gelu::Exact,
};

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
        x = DESIGN.block(layers, &x, &name, width)?;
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
    let mut positions =
        Vec::from_iter(trained.iter().zip(class).map(|(position, token)| position + token));
    positions.extend(transformer::resized_positions(&trained[width..], width, patches.size));
    let flat = transformer::tokens(layers, patches);
    let graph = &mut layers.graph;
    // A row of zeros makes room for the class token at any batch size.
    let pads = graph.integers(&[0, 1, 0, 0, 0, 0]);
    let padded = graph.op("Pad", &[&flat, &pads]);
    let positions = graph.weights("positions", &[1, 1 + rows * columns, width], &positions);
    Ok(graph.op("Add", &[&padded, &positions]))
}

/// The tokens from `start` to `end`, normalised, with channels before positions.
fn features(layers: &mut Layers, x: &str, weights: &[String; 2], [start, end]: [i64; 2]) -> String {
    let [start, end, axis] = [start, end, 1].map(|value| layers.graph.integers(&[value]));
    let some = layers.graph.op("Slice", &[x, &start, &end, &axis]);
    let normed = norm(layers, &some, weights);
    layers.graph.transpose(&normed, &[0, 2, 1])
}
