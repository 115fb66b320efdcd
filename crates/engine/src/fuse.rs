//! Gathers layers into regions, each of which becomes one tract operator, and fuses the layers
//! within a region.

use std::collections::{BTreeMap, HashMap, HashSet};

use tract_onnx::pb::NodeProto;

use super::graph::Graph;
use super::kernels::Activation;
use super::layer::{Conv, Layer, Op};
use super::patterns::Layers;

/// Layers that run together, with no tract operator between them.
pub struct Region<'g> {
    pub inputs: Vec<&'g str>,
    pub outputs: Vec<&'g str>,
    pub layers: Vec<Layer<'g>>,
}

/// Divides a graph into as few regions as its other nodes allow, and those nodes.
pub fn partition<'g>(
    graph: &Graph<'g>,
    mut layers: Layers<'g>,
) -> (Vec<Region<'g>>, Vec<&'g NodeProto>) {
    let reads = |node: &'g NodeProto, layers: &Layers<'g>| match layers.get(&*node.output[0]) {
        Some(layer) => layer.inputs.clone(),
        None => graph.reads(node),
    };
    let mut uses: HashMap<&str, usize> = graph.outputs.iter().map(|&name| (name, 1)).collect();
    let mut live = Vec::new();
    for &node in graph.nodes.iter().rev() {
        if node.output.iter().any(|name| uses.contains_key(&**name)) {
            reads(node, &layers).into_iter().for_each(|name| *uses.entry(name).or_default() += 1);
            live.push(node);
        }
    }

    // Layers take even stages and other nodes odd ones, each as early as it can. A stage then
    // reads only from itself and from earlier stages.
    let mut stages: HashMap<&str, usize> = HashMap::new();
    let mut exported: HashSet<&str> = graph.outputs.iter().copied().collect();
    let (mut staged, mut others) = (BTreeMap::<usize, Vec<Layer>>::new(), Vec::new());
    for node in live.into_iter().rev() {
        let (inputs, layer) = (reads(node, &layers), layers.remove(&*node.output[0]));
        let earliest =
            inputs.iter().filter_map(|name| stages.get(name)).copied().max().unwrap_or(0);
        let stage = if layer.is_some() { earliest.next_multiple_of(2) } else { earliest | 1 };
        exported.extend(inputs.into_iter().filter(|name| stages.get(name) != Some(&stage)));
        stages.extend(node.output.iter().map(|name| (&**name, stage)));
        match layer {
            Some(layer) => staged.entry(stage).or_default().push(layer),
            None => others.push(node),
        }
    }

    let regions = staged.into_values().map(|layers| {
        let outputs = layers.iter().map(|layer| layer.output);
        let mut known: HashSet<_> = outputs.clone().collect();
        let inputs = layers.iter().flat_map(|layer| layer.inputs.iter().copied());
        let inputs = inputs.filter(|name| known.insert(name)).collect();
        let outputs = outputs.filter(|name| exported.contains(name)).collect();
        Region { inputs, outputs, layers: fuse(layers, &uses) }
    });
    (regions.collect(), others)
}

/// The layers of a region so far, with gaps where one has been fused into a later one.
struct Fuser<'g, 'u> {
    layers: Vec<Option<Layer<'g>>>,
    places: HashMap<&'g str, usize>,
    uses: &'u HashMap<&'g str, usize>,
}

fn fuse<'g>(layers: Vec<Layer<'g>>, uses: &HashMap<&'g str, usize>) -> Vec<Layer<'g>> {
    let mut fuser = Fuser { layers: Vec::new(), places: HashMap::new(), uses };
    for layer in layers {
        let layer = fuser.absorb(layer);
        fuser.places.insert(layer.output, fuser.layers.len());
        fuser.layers.push(Some(layer));
    }
    fuser.layers.into_iter().flatten().collect()
}

impl<'g> Fuser<'g, '_> {
    /// Takes out the layer that gives `name`, if nothing else reads it and `change` can change it.
    fn take(&mut self, name: &str, change: impl FnOnce(&mut Op) -> bool) -> Option<Layer<'g>> {
        let place = self.places.get(name).filter(|_| self.uses[name] == 1)?;
        self.layers[*place].take_if(|layer| change(&mut layer.op))
    }

    /// Merges a layer with one that feeds it, where a kernel does the work of both.
    fn absorb(&mut self, mut layer: Layer<'g>) -> Layer<'g> {
        let (first, output) = (layer.inputs[0], layer.output);
        match &mut layer.op {
            &mut Op::Activate(activation) => {
                let feeder = self.take(first, |op| match op {
                    Op::Conv(Conv { activation: slot @ Activation::Identity, .. })
                    | Op::Depthwise {
                        conv: Conv { activation: slot @ Activation::Identity, .. },
                        ..
                    }
                    | Op::Add(slot @ Activation::Identity) => {
                        *slot = activation;
                        true
                    }
                    _ => false,
                });
                return feeder.map_or(layer, |feeder| Layer { output, ..feeder });
            }
            Op::Add(_) => {
                for (term, other) in [(first, layer.inputs[1]), (layer.inputs[1], first)] {
                    let feeder = self.take(term, |op| match op {
                        Op::Conv(conv) if conv.activation == Activation::Identity => {
                            !std::mem::replace(&mut conv.has_residual, true)
                        }
                        _ => false,
                    });
                    if let Some(mut feeder) = feeder {
                        feeder.inputs.push(other);
                        return Layer { output, ..feeder };
                    }
                }
            }
            Op::Conv(conv) if conv.window.is_pointwise() => {
                if let Some(gate) = self.take(first, |op| matches!(op, Op::Gate)) {
                    (conv.is_gated, layer.inputs) = (true, gate.inputs);
                }
            }
            Op::Depthwise { expand, .. } => {
                let feeds =
                    |op: &mut Op| matches!(op, Op::Conv(conv) if super::steps::can_expand(conv));
                if let Some(Layer { op: Op::Conv(conv), inputs, .. }) = self.take(first, feeds) {
                    (*expand, layer.inputs) = (Some(Box::new(conv)), inputs);
                }
            }
            Op::Mean { row_sums, .. } => {
                let feeder = self.places.get(first).and_then(|&place| self.layers[place].as_mut());
                if let Some(Layer { op: Op::Depthwise { row_sums: given, .. }, .. }) = feeder {
                    (*row_sums, *given) = (true, true);
                }
            }
            _ => {}
        }
        layer
    }
}
