//! EfficientNet and the MobileNets. Depth, widths and kernel sizes are those of the weights.

use super::layers::Activation::{self, HardSigmoid, HardSwish, Linear, Relu, Sigmoid, Silu};
use super::layers::{Layers, Map, Outcome};

/// What the weights cannot say.
struct Family<'a> {
    stem: Activation,
    /// Each stage's stride and activation.
    stages: &'a [(usize, Activation)],
    /// The two activations of a squeeze-and-excite gate.
    gate: [Activation; 2],
}

pub(super) fn efficientnet(layers: &mut Layers, image: Map) -> Outcome {
    let stages = [1, 2, 2, 2, 1, 2, 1].map(|stride| (stride, Silu));
    let x = Family { stem: Silu, stages: &stages, gate: [Silu, Sigmoid] }.build(layers, &image)?;
    let top = layers.unit(&x, "", ["conv_head", "bn2"], 1, Silu)?;
    layers.tap("top", &top.tensor, false);
    Ok(())
}

pub(super) fn mobilenet_v3(layers: &mut Layers, image: Map) -> Outcome {
    let stages = [(1, Relu), (2, Relu), (2, Relu), (2, HardSwish), (1, HardSwish), (2, HardSwish)];
    let family = Family { stem: HardSwish, stages: &stages, gate: [Relu, HardSigmoid] };
    family.build_with_top(layers, &image)
}

pub(super) fn mobilenet_v4(layers: &mut Layers, image: Map) -> Outcome {
    let family = Family { stem: Relu, stages: &[(2, Relu); 4], gate: [Relu, HardSigmoid] };
    family.build_with_top(layers, &image)
}

impl Family<'_> {
    fn build(&self, layers: &mut Layers, image: &Map) -> Outcome<Map> {
        let mut x = layers.unit(image, "", ["conv_stem", "bn1"], 2, self.stem)?;
        for (stage, &(stride, activation)) in self.stages.iter().enumerate() {
            x = self.block(layers, &x, &format!("blocks.{stage}.0."), stride, activation)?;
            for block in (1..).map(|block| format!("blocks.{stage}.{block}.")) {
                if !["bn1", "pw_exp.bn"].iter().any(|part| layers.has(&format!("{block}{part}"))) {
                    break;
                }
                x = self.block(layers, &x, &block, 1, activation)?;
            }
            layers.tap(format!("stage{}", stage + 1), &x.tensor, true);
        }
        Ok(x)
    }

    /// The MobileNets store their last, wide convolution as one more stage.
    fn build_with_top(&self, layers: &mut Layers, image: &Map) -> Outcome {
        let x = self.build(layers, image)?;
        let top =
            self.block(layers, &x, &format!("blocks.{}.0.", self.stages.len()), 1, self.stem)?;
        layers.tap("top", &top.tensor, false);
        Ok(())
    }

    fn block(
        &self,
        layers: &mut Layers,
        x: &Map,
        block: &str,
        stride: usize,
        activation: Activation,
    ) -> Outcome<Map> {
        let has = |layers: &Layers, part: &str| layers.has(&format!("{block}{part}"));
        let y = if has(layers, "conv") {
            return layers.unit(x, block, ["conv", "bn1"], stride, activation);
        } else if has(layers, "pw_exp.conv") {
            let mut y = x.clone();
            let middle = has(layers, "dw_mid.conv");
            if has(layers, "dw_start.conv") {
                let stride = if middle { 1 } else { stride };
                y = layers.unit(&y, block, ["dw_start.conv", "dw_start.bn"], stride, Linear)?;
            }
            y = layers.unit(&y, block, ["pw_exp.conv", "pw_exp.bn"], 1, activation)?;
            if middle {
                y = layers.unit(&y, block, ["dw_mid.conv", "dw_mid.bn"], stride, activation)?;
            }
            layers.unit(&y, block, ["pw_proj.conv", "pw_proj.bn"], 1, Linear)?
        } else if has(layers, "conv_pwl") {
            let y = layers.unit(x, block, ["conv_pw", "bn1"], 1, activation)?;
            let y = layers.unit(&y, block, ["conv_dw", "bn2"], stride, activation)?;
            let y = self.excite(layers, y, block)?;
            layers.unit(&y, block, ["conv_pwl", "bn3"], 1, Linear)?
        } else {
            let y = layers.unit(x, block, ["conv_dw", "bn1"], stride, activation)?;
            let y = self.excite(layers, y, block)?;
            layers.unit(&y, block, ["conv_pw", "bn2"], 1, Linear)?
        };
        Ok(if stride == 1 && y.channels == x.channels { layers.combine("Add", y, x) } else { y })
    }

    fn excite(&self, layers: &mut Layers, x: Map, block: &str) -> Outcome<Map> {
        let parts = ["reduce", "expand"].map(|part| format!("{block}se.conv_{part}"));
        if !layers.has(&parts[0]) {
            return Ok(x);
        }
        let tensor = layers.graph.op("GlobalAveragePool", &[&x.tensor]);
        let mut gate = Map { tensor, channels: x.channels, size: [1, 1] };
        for (part, activation) in parts.iter().zip(self.gate) {
            gate = layers.conv(&gate, part, None, 1)?;
            gate = layers.activate(gate, activation);
        }
        Ok(layers.combine("Mul", x, &gate))
    }
}
