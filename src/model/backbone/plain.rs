//! The backbones made of dense convolutions: ResNet and VGG-M.

use super::layers::Activation::{Linear, Relu};
use super::layers::{Layers, Map, Outcome};
use crate::model::graph::Attribute;

pub(super) fn resnet(layers: &mut Layers, image: Map) -> Outcome {
    let stem = layers.unit(&image, "", ["conv1", "bn1"], 2, Relu)?;
    layers.tap("stage1", &stem.tensor, true);
    let mut x = layers.max_pool(&stem, |_| [1, 1])?;
    for stage in 1..=4 {
        x = residual(layers, x, &format!("layer{stage}.0."), if stage == 1 { 1 } else { 2 })?;
        for block in (1..).map(|block| format!("layer{stage}.{block}.")) {
            if !layers.has(&format!("{block}conv1")) {
                break;
            }
            x = residual(layers, x, &block, 1)?;
        }
        layers.tap(format!("stage{}", stage + 1), &x.tensor, true);
    }
    layers.tap("top", &x.tensor, false);
    Ok(())
}

fn residual(layers: &mut Layers, mut x: Map, block: &str, stride: usize) -> Outcome<Map> {
    let y = if layers.has(&format!("{block}conv3")) {
        let y = layers.unit(&x, block, ["conv1", "bn1"], 1, Relu)?;
        let y = layers.unit(&y, block, ["conv2", "bn2"], stride, Relu)?;
        layers.unit(&y, block, ["conv3", "bn3"], 1, Linear)?
    } else {
        let y = layers.unit(&x, block, ["conv1", "bn1"], stride, Relu)?;
        layers.unit(&y, block, ["conv2", "bn2"], 1, Linear)?
    };
    if layers.has(&format!("{block}downsample.0")) {
        x = layers.unit(&x, block, ["downsample.0", "downsample.1"], stride, Linear)?;
    }
    let sum = layers.combine("Add", y, &x);
    Ok(layers.activate(sum, Relu))
}

/// The layers are `conv1` to `conv5`, or numbered as in a PyTorch `features` sequence.
pub(super) fn vgg_m(layers: &mut Layers, image: Map) -> Outcome {
    let mut x = image;
    for (stage, (index, stride, padding)) in
        (1..).zip([(0, 2, 0), (4, 2, 1), (8, 1, 1), (10, 1, 1), (12, 1, 1)])
    {
        let numbered = format!("features.{index}");
        let name = if layers.has(&numbered) { numbered } else { format!("conv{stage}") };
        x = layers.padded_conv(&x, &name, None, stride, Some(padding))?;
        x = layers.activate(x, Relu);
        layers.tap(format!("stage{stage}"), &x.tensor, true);
        if stage <= 2 {
            let response = [
                ("size", Attribute::Int(5)),
                ("alpha", Attribute::Float(5e-4)),
                ("beta", Attribute::Float(0.75)),
                ("bias", Attribute::Float(2.0)),
            ];
            x.tensor = layers.graph.op_with("LRN", &[&x.tensor], &response);
            // The last window may hang over the edge, as in Caffe.
            x = layers.max_pool(&x, |side| [0, 1 - side % 2])?;
        }
    }
    layers.tap("top", &x.tensor, false);
    Ok(())
}
