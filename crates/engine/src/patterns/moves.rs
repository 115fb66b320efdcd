//! Nodes that only choose and reorder values.

use std::iter::repeat_n;

use tract_onnx::pb::NodeProto;

use super::attributes::{axis, input, integer, integers, scalar, text};
use super::{Match, broadcast};
use crate::graph::{Graph, MAX_VALUES, is_within_limit, with_rank};
use crate::kernels::ZEROS;
use crate::layer::Op;
use crate::view::{MAX_RUNS, Move};

/// The longest axis that is worth a list of its places.
const MAX_SIDE: usize = 1 << 18;
const MAX_RANK: usize = 8;

/// The dimensions that a `Reshape` node gives.
pub(super) fn reshaped(graph: &Graph, node: &NodeProto) -> Option<Vec<usize>> {
    let (from, asked) = (graph.dims.get(input(node, 0)?)?, graph.integers(input(node, 1)?)?);
    let to = asked.iter().enumerate().map(|(axis, &size)| match size {
        0 if integer(node, "allowzero", 0)? == 0 => from.get(axis).copied(),
        -1 => Some(1),
        _ => usize::try_from(size).ok().filter(|&size| size > 0),
    });
    let mut to: Vec<_> = to.collect::<Option<_>>().filter(|to: &Vec<_>| is_within_limit(to))?;
    let volume: usize = from.iter().product();
    if let Some(free) = asked.iter().position(|&size| size == -1) {
        to[free] = volume / to.iter().product::<usize>();
    }
    (to.iter().product::<usize>() == volume).then_some(to)
}

/// The same values in the same order.
pub(super) fn reshape<'g>(graph: &Graph<'g>, node: &'g NodeProto) -> Match<'g> {
    let x = input(node, 0)?;
    let from = graph.dims.get(x)?;
    let axes = |rank| -> Option<Vec<usize>> {
        integers(graph, node, "axes", 1)?.into_iter().map(|own| axis(own, rank)).collect()
    };
    let to = match &*node.op_type {
        "Reshape" => reshaped(graph, node)?,
        "Flatten" => {
            let (outer, inner) =
                from.split_at_checked(integer(node, "axis", 1)?.try_into().ok()?)?;
            vec![outer.iter().product(), inner.iter().product()]
        }
        "Squeeze" => {
            let gone = axes(from.len())?;
            (0..from.len()).filter(|own| !gone.contains(own)).map(|own| from[own]).collect()
        }
        "Unsqueeze" => {
            let rank = from.len() + integers(graph, node, "axes", 1)?.len();
            let (new, mut old) = (axes(rank)?, from.iter().copied());
            let size = |own| if new.contains(&own) { Some(1) } else { old.next() };
            (0..rank).map(size).collect::<Option<_>>()?
        }
        "Cast" => (integer(node, "to", 0)? == 1).then(|| from.clone())?,
        _ => from.clone(),
    };
    (to.iter().product::<usize>() == from.iter().product::<usize>()).then_some((
        Op::Reshape,
        vec![x],
        to,
    ))
}

/// The node's output of this index, as a choice from its first input.
pub(super) fn moved<'g>(graph: &Graph<'g>, node: &'g NodeProto, output: usize) -> Match<'g> {
    let x = input(node, 0)?;
    let dims = graph
        .dims
        .get(x)
        .filter(|dims| dims.len() <= MAX_RANK && dims.iter().all(|&side| side <= MAX_SIDE))?;
    let how = match &*node.op_type {
        "Transpose" => {
            let order: Vec<usize> = node.get_attr_vec("perm").ok()?;
            (order.len() == dims.len()).then(|| Move::of(dims).permute(&order))?
        }
        "Slice" => slice(graph, node, dims)?,
        "Split" => split(graph, node, dims, output)?,
        "Pad" => pad(graph, node, dims)?,
        "Resize" => enlarge(graph, node, dims)?,
        "Tile" => {
            let counts =
                graph.integers(input(node, 1)?).filter(|counts| counts.len() == dims.len())?;
            counts.into_iter().enumerate().try_fold(Move::of(dims), |how, (axis, count)| {
                let count =
                    usize::try_from(count).ok().filter(|&count| count <= MAX_SIDE / dims[axis])?;
                Some(how.pick(axis, (0..dims[axis]).cycle().take(count * dims[axis])))
            })?
        }
        "Expand" => {
            let side =
                |side: i64| side.try_into().ok().filter(|side| (1..=MAX_SIDE).contains(side));
            let asked: Option<Vec<_>> =
                graph.integers(input(node, 1)?)?.into_iter().map(side).collect();
            let to = broadcast(dims, &asked?).filter(|to| to.len() <= MAX_RANK)?;
            Move::broadcast(&with_rank(dims, to.len()), &to)
        }
        _ => return gather(graph, node, x, dims),
    };
    // Changing the last axis may cut a tensor into single values, each of which is listed.
    let to = how.dims();
    let is_light = to.last() == dims.last()
        || node.op_type == "Transpose"
        || is_within_limit(&[&to[..], &[MAX_VALUES / MAX_RUNS]].concat());
    is_light.then_some((Op::Move(how), vec![x], to))
}

fn slice(graph: &Graph, node: &NodeProto, dims: &[usize]) -> Option<Move> {
    let (starts, ends) = (graph.integers(input(node, 1)?)?, graph.integers(input(node, 2)?)?);
    let list = |index, default: Vec<i64>| {
        input(node, index).map_or(Some(default), |name| graph.integers(name))
    };
    let (axes, steps) =
        (list(3, (0..starts.len() as i64).collect())?, list(4, vec![1; starts.len()])?);
    [&ends, &axes, &steps].iter().all(|list| list.len() == starts.len()).then_some(())?;
    (0..starts.len()).try_fold(Move::of(dims), |how, index| {
        let axis = axis(axes[index], dims.len())?;
        let (size, step) =
            (dims[axis] as i64, usize::try_from(steps[index]).ok().filter(|&step| step > 0)?);
        let place = |at: i64| (if at < 0 { at + size } else { at }).clamp(0, size) as usize;
        Some(how.pick(axis, (place(starts[index])..place(ends[index])).step_by(step)))
    })
}

fn split(graph: &Graph, node: &NodeProto, dims: &[usize], output: usize) -> Option<Move> {
    let (axis, count) = (axis(integer(node, "axis", 0)?, dims.len())?, node.output.len());
    let sizes = match integers(graph, node, "split", 1) {
        Some(sizes) => sizes
            .into_iter()
            .map(|size| u32::try_from(size).ok().map(|size| size as usize))
            .collect(),
        None => input(node, 1).is_none().then(|| vec![dims[axis] / count; count]),
    };
    let sizes =
        sizes.filter(|sizes| sizes.len() == count && sizes.iter().sum::<usize>() == dims[axis])?;
    let start = sizes[..output].iter().sum();
    Some(Move::of(dims).pick(axis, start..start + sizes[output]))
}

/// How many zeros a `Pad` node puts before each axis, and then after each. Fewer than none crop it.
pub(super) fn zero_padding(graph: &Graph, node: &NodeProto) -> Option<Vec<i64>> {
    let is_zeros = text(node, "mode", "constant")? == "constant"
        && input(node, 2).is_none_or(|value| scalar(graph, value) == Some(0.0));
    graph.integers(input(node, 1)?).filter(|_| is_zeros && node.input.len() <= 3)
}

fn pad(graph: &Graph, node: &NodeProto, dims: &[usize]) -> Option<Move> {
    let pads = zero_padding(graph, node).filter(|pads| pads.len() == 2 * dims.len())?;
    let amount = |index: usize| usize::try_from(pads[index]).ok().filter(|&pad| pad <= MAX_SIDE);
    (0..dims.len()).try_fold(Move::of(dims), |how, axis| {
        let zeros = |index| amount(index).map(|count| repeat_n(ZEROS as usize, count));
        Some(how.pick(axis, zeros(axis)?.chain(0..dims[axis]).chain(zeros(axis + dims.len())?)))
    })
}

/// Nearest-neighbour resizing by whole factors, as PyTorch exports it.
fn enlarge(graph: &Graph, node: &NodeProto, dims: &[usize]) -> Option<Move> {
    let manner = [
        ("mode", "nearest"),
        ("coordinate_transformation_mode", ""),
        ("nearest_mode", ""),
        ("keep_aspect_ratio_policy", "stretch"),
    ];
    let manner = manner.map(|(name, default)| text(node, name, default));
    let has_axes = node.attribute.iter().any(|attribute| attribute.name == "axes");
    (manner == ["nearest", "asymmetric", "floor", "stretch"].map(Some) && !has_axes)
        .then_some(())?;
    let factors: Vec<f32> = match input(node, 3) {
        Some(sizes) => graph
            .integers(sizes)?
            .iter()
            .zip(dims)
            .map(|(&to, &from)| to as f32 / from as f32)
            .collect(),
        None => graph.floats(input(node, 2)?)?.into_owned(),
    };
    (factors.len() == dims.len()).then_some(())?;
    factors.into_iter().enumerate().try_fold(Move::of(dims), |how, (axis, factor)| {
        let fits =
            factor.fract() == 0.0 && (1.0..=(MAX_SIDE / dims[axis]) as f32).contains(&factor);
        fits.then(|| {
            how.pick(axis, (0..dims[axis]).flat_map(|place| repeat_n(place, factor as usize)))
        })
    })
}

fn gather<'g>(graph: &Graph<'g>, node: &'g NodeProto, x: &'g str, dims: &[usize]) -> Match<'g> {
    let (along, places) = (axis(integer(node, "axis", 0)?, dims.len())?, input(node, 1)?);
    let shape = graph.constant_dims(places)?;
    let places = graph.integers(places)?.into_iter().map(|place| axis(place, dims[along]));
    let how = Move::of(dims).pick(along, places.collect::<Option<Vec<_>>>()?);
    Some((Op::Move(how), vec![x], [&dims[..along], &shape, &dims[along + 1..]].concat()))
}

pub(super) fn concat<'g>(graph: &Graph<'g>, node: &'g NodeProto) -> Match<'g> {
    let inputs: Vec<_> = node.input.iter().map(String::as_str).collect();
    let mut dims = graph.dims.get(inputs.first()?)?.clone();
    let along = axis(node.get_attr("axis").ok()?, dims.len())?;
    for name in &inputs[1..] {
        let other = graph.dims.get(name).filter(|other| other.len() == dims.len())?;
        (0..dims.len()).all(|axis| axis == along || other[axis] == dims[axis]).then_some(())?;
        dims[along] += other[along];
    }
    Some((Op::Concat(along), inputs, dims))
}
