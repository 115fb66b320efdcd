//! Gathers layers into regions, each of which becomes one tract operator, and fuses the layers
//! within a region.

use std::collections::{BTreeMap, HashMap, HashSet};

use tract_onnx::pb::NodeProto;

use super::graph::{Graph, with_rank};
use super::kernels::{Activation, Combination};
use super::layer::{Conv, Layer, Op, Window};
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
    // A node is one unit of work for tract, or else a layer for each of its outputs.
    let mut uses: HashMap<&str, usize> = graph.outputs.iter().map(|&name| (name, 1)).collect();
    let mut live = Vec::new();
    for &node in graph.nodes.iter().rev() {
        let outputs = Vec::from_iter(
            node.output.iter().map(String::as_str).filter(|name| uses.contains_key(name)),
        );
        let mut units: Vec<_> =
            outputs.iter().filter_map(|name| layers.remove(name)).map(Some).collect();
        if units.len() < outputs.len() {
            units = vec![None];
        }
        for layer in units {
            let mut inputs =
                layer.as_ref().map_or_else(|| graph.reads(node), |own| own.inputs.clone());
            // A layer holds its own constants.
            inputs.retain(|name| layer.is_none() || !graph.is_constant(name));
            inputs.iter().for_each(|name| *uses.entry(name).or_default() += 1);
            live.push((node, layer, inputs));
        }
    }

    // Layers take even stages and other nodes odd ones, each as early as it can. A stage then
    // reads only from itself and from earlier stages.
    let mut stages: HashMap<&str, usize> = HashMap::new();
    let mut exported: HashSet<&str> = graph.outputs.iter().copied().collect();
    let (mut staged, mut others) = (BTreeMap::<usize, Vec<Layer>>::new(), Vec::new());
    for (node, layer, inputs) in live.into_iter().rev() {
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
        let inputs = inputs.filter(|name| !graph.is_constant(name) && known.insert(name)).collect();
        let outputs = outputs.filter(|name| exported.contains(name)).collect();
        Region { inputs, outputs, layers: fuse(graph, layers, &uses) }
    });
    (regions.collect(), others)
}

/// The layers of a region so far, with gaps where one has been fused into a later one.
struct Fuser<'g, 'u> {
    layers: Vec<Option<Layer<'g>>>,
    places: HashMap<&'g str, usize>,
    uses: &'u HashMap<&'g str, usize>,
    graph: &'u Graph<'g>,
}

fn fuse<'g>(
    graph: &Graph<'g>,
    layers: Vec<Layer<'g>>,
    uses: &HashMap<&'g str, usize>,
) -> Vec<Layer<'g>> {
    let mut fuser = Fuser { layers: Vec::new(), places: HashMap::new(), uses, graph };
    for layer in layers {
        let layer = fuser.absorb(layer);
        fuser.places.insert(layer.output, fuser.layers.len());
        fuser.layers.push(Some(layer));
    }
    fuser.merge_products();
    fuser.layers.into_iter().flatten().collect()
}

impl<'g> Fuser<'g, '_> {
    /// Takes out the layer that gives `name`, if nothing else reads it and `change` can change it.
    fn take(&mut self, name: &str, change: impl FnOnce(&mut Op) -> bool) -> Option<Layer<'g>> {
        let place = self.places.get(name).filter(|_| self.uses[name] == 1)?;
        self.layers[*place].take_if(|layer| change(&mut layer.op))
    }

    /// Takes out the product or norm that gives `name`, with a constant for each of its channels
    /// added or multiplied in.
    fn fold_constant(&mut self, name: &str, how: Combination, constant: &str) -> Option<Layer<'g>> {
        let (graph, dims) = (self.graph, &self.graph.dims[name]);
        let shape = with_rank(&graph.constant_dims(constant)?, dims.len());
        let along = |axis: usize| {
            let fits = shape.iter().product::<usize>() == shape[axis];
            Some(fits.then(|| graph.floats(constant))??.repeat(dims[axis] / shape[axis]))
        };
        self.take(name, |op| {
            let (values, gains, shifts) = match op {
                Op::Norm(norm, Activation::Identity) => {
                    (along(norm.axis), Some(&mut norm.gains), &mut norm.shifts)
                }
                Op::Conv(conv) if conv.is_open() => {
                    let values = along(if conv.is_rows { dims.len() - 1 } else { 1 });
                    let (gains, ones) = (&mut conv.filters[0].gains, vec![1.0; conv.bias.len()]);
                    let scales = values.is_some() && how == Combination::Multiply;
                    (values, scales.then(|| gains.get_or_insert(ones)), &mut conv.bias)
                }
                _ => return false,
            };
            let Some(values) = values else { return false };
            if how == Combination::Add {
                shifts.iter_mut().zip(values).for_each(|(shift, value)| *shift += value);
            } else {
                for list in gains.into_iter().chain([shifts]) {
                    list.iter_mut().zip(&values).for_each(|(own, value)| *own *= value);
                }
            }
            true
        })
    }

    /// Makes one product of those that read the same tokens, such as queries, keys and values, so
    /// that the tokens are rounded once. A norm that only it reads becomes part of it.
    fn merge_products(&mut self) {
        let mut firsts: HashMap<&str, usize> = HashMap::new();
        for place in 0..self.layers.len() {
            let Some(Layer { op: Op::Conv(conv), inputs, output }) = &mut self.layers[place] else {
                continue;
            };
            let Window { input, output: shape, .. } = conv.window;
            // Each must start on a whole vector, and a few outputs would not be rounded alone.
            if !conv.is_rows || !conv.is_open() || shape.channels % 16 != 0 || !conv.suits_narrow()
            {
                continue;
            }
            conv.filters[0].tensor = Some(output);
            let first = *firsts.entry(inputs[0]).or_insert(place);
            if let Some(Layer { op: Op::Conv(more), .. }) =
                self.layers[place].take_if(|_| first < place)
                && let Some(Layer { op: Op::Conv(conv), .. }) = &mut self.layers[first]
            {
                conv.filters.extend(more.filters);
                conv.bias.extend(more.bias);
                conv.window = Window::pointwise(input, conv.bias.len());
            }
        }
        for place in 0..self.layers.len() {
            let Some(Layer { op: Op::Conv(conv), inputs, .. }) = &self.layers[place] else {
                continue;
            };
            let (source, rank) = (inputs[0], self.graph.dims[inputs[0]].len());
            let is_alone = conv.is_rows
                && conv.window.input.pixels() > 1
                && self.uses[source] == conv.filters.len();
            let is_norm = |own: &mut Layer| matches!(&own.op, Op::Norm(norm, Activation::Identity) if norm.axis + 1 == rank);
            if let Some(&before) = self.places.get(source).filter(|_| is_alone)
                && let Some(Layer { op: Op::Norm(norm, _), inputs: raw, .. }) =
                    self.layers[before].take_if(is_norm)
                && let Some(Layer { op: Op::Conv(conv), inputs, .. }) = &mut self.layers[place]
            {
                (conv.norm, inputs[0]) = (Some(norm), raw[0]);
            }
        }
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
                    | Op::Norm(_, slot @ Activation::Identity)
                    | Op::Combine(_, slot @ Activation::Identity) => {
                        *slot = activation;
                        true
                    }
                    _ => false,
                });
                return feeder.map_or(layer, |feeder| Layer { output, ..feeder });
            }
            &mut Op::Combine(how, _) => {
                let second = layer.inputs[1];
                if let Some(feeder) = self.fold_constant(first, how, second) {
                    return Layer { output, ..feeder };
                }
                let is_residual =
                    how == Combination::Add && self.graph.dims[first] == self.graph.dims[second];
                for (term, other) in
                    [(first, second), (second, first)].into_iter().filter(|_| is_residual)
                {
                    let feeder = self.take(term, |op| match op {
                        Op::Conv(conv) if conv.is_open() => {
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
            Op::Conv(conv) if conv.window.is_pointwise() && !conv.is_rows => {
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
            Op::Mean { axis: 1, row_sums, .. } if self.graph.dims[first][0] == 1 => {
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
