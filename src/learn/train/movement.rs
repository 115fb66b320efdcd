//! ONNX's operators that move values about, and the integer arithmetic that steers them.

use std::ops::Range;

use burn_tensor::ops::PadMode;
use tract_onnx::pb::tensor_proto::DataType;

use super::array::{Array, Outcome};
use super::node::{Node, Value, axis};
use super::operators;

/// The outputs of any node.
pub(super) fn evaluate(node: &Node) -> Outcome<Vec<Value>> {
    let array = match (node.proto.op_type.as_str(), node.input(0)) {
        ("Constant", _) => {
            let tensor = node.attribute("value").and_then(|value| value.t.as_ref());
            return Ok(vec![Value::constant(tensor.ok_or("it holds no tensor")?, node.device)?]);
        }
        ("Identity" | "Dropout", Some(value)) => return Ok(vec![value.clone()]),
        (_, Some(Value::Integers { values, list })) => {
            return Ok(vec![on_integers(node, values, *list)?]);
        }
        ("Cast", Some(value)) if is_cast_to_float(node) => return Ok(vec![value.clone()]),
        ("Shape", _) => {
            let shape = node.array(0)?.shape;
            let part = span(node.int("start", 0), node.int("end", i64::MAX), shape.len());
            let values = shape[part].iter().map(|&side| side as i64).collect();
            return Ok(vec![Value::Integers { values, list: true }]);
        }
        ("Split", _) => return split(node),
        ("Reshape" | "Flatten" | "Squeeze" | "Unsqueeze", _) => {
            let x = node.array(0)?;
            let shape = new_shape(node, &x)?;
            x.reshape(&shape)
        }
        ("Transpose", _) => {
            let x = node.array(0)?;
            let order: Vec<_> = match node.attribute("perm") {
                Some(order) => order.ints.iter().map(|&axis| axis as usize).collect(),
                None => (0..x.rank()).rev().collect(),
            };
            x.transpose(&order)?
        }
        ("Concat", _) => concatenate(node)?,
        ("Slice", _) => {
            let x = node.array(0)?;
            let cut = |x: Array, (axis, part): (usize, Range<usize>)| {
                x.narrow(axis, part.start, part.len())
            };
            slices(node, &x.shape)?.into_iter().fold(x, cut)
        }
        ("Gather", _) => gather(node)?,
        ("Pad", _) => pad(node)?,
        _ => operators::apply(node)?,
    };
    Ok(vec![Value::Array(array)])
}

fn is_cast_to_float(node: &Node) -> bool {
    node.int("to", 0) == DataType::Float as i64
}

/// `start..end` of `length` places, where either may be counted from the end or lie beyond it.
fn span(start: i64, end: i64, length: usize) -> Range<usize> {
    let end = axis(end, length).min(length);
    axis(start, length).min(end)..end
}

fn on_integers(node: &Node, first: &[i64], list: bool) -> Outcome<Value> {
    let other = |place| node.integers(place, "").ok_or("it mixes integers with other numbers");
    let listed = |place| matches!(node.input(place), Some(Value::Integers { list: true, .. }));
    let (values, list) = match node.proto.op_type.as_str() {
        "Cast" if !is_cast_to_float(node) => (first.into(), list),
        "Cast" if first.len() == 1 => return Ok(Value::Number(first[0] as f32)),
        "Unsqueeze" | "Reshape" => (first.into(), true),
        "Squeeze" => (first.into(), false),
        "Concat" => {
            ((0..node.inputs.len()).map(other).collect::<Result<Vec<_>, _>>()?.concat(), true)
        }
        "Gather" => (other(1)?.iter().map(|&i| first[axis(i, first.len())]).collect(), listed(1)),
        "Slice" => {
            let part = slices(node, &[first.len()])?.pop().map_or(0..first.len(), |(_, part)| part);
            (first[part].into(), true)
        }
        kind @ ("Add" | "Sub" | "Mul" | "Div") => {
            let second = other(1)?;
            let work = match kind {
                "Add" => i64::checked_add,
                "Sub" => i64::checked_sub,
                "Mul" => i64::checked_mul,
                _ => i64::checked_div,
            };
            let pairs = first.iter().cycle().zip(second.iter().cycle());
            let values = pairs.take(first.len().max(second.len())).map(|(&a, &b)| work(a, b));
            (values.collect::<Option<_>>().ok_or("its integers overflow")?, list || listed(1))
        }
        _ => return Err("the trainer lacks this operator for integers".into()),
    };
    Ok(Value::Integers { values, list })
}

fn new_shape(node: &Node, x: &Array) -> Outcome<Vec<usize>> {
    let (old, given) = (&x.shape, node.integers(1, "axes"));
    let axes = |rank| given.iter().flat_map(|axes| *axes).map(move |&listed| axis(listed, rank));
    Ok(match node.proto.op_type.as_str() {
        "Flatten" => {
            let (rows, columns) = old.split_at(axis(node.int("axis", 1), old.len()));
            vec![rows.iter().product(), columns.iter().product()]
        }
        "Squeeze" => {
            let goes = |i: usize| match given {
                Some(_) => axes(old.len()).any(|axis| axis == i),
                None => old[i] == 1 && i > 0,
            };
            (0..old.len()).filter(|&i| !goes(i)).map(|i| old[i]).collect()
        }
        "Unsqueeze" => {
            let (rank, mut sides) = (old.len() + axes(0).count(), old.iter().copied());
            let side = |i| if axes(rank).any(|axis| axis == i) { Some(1) } else { sides.next() };
            (0..rank).filter_map(side).collect()
        }
        _ => {
            let wanted = given.ok_or("its shape is not of integers")?;
            let side = |(i, &side): (usize, &i64)| match side {
                0 => old[i],
                // A graph that was exported for one sample has that written into its shapes.
                1 if i == 0 => node.batch.unwrap_or(1),
                side => side.max(1) as usize,
            };
            let mut shape: Vec<_> = wanted.iter().enumerate().map(side).collect();
            let rest = x.size() / shape.iter().product::<usize>();
            if let Some(free) = shape.get_mut(wanted.iter().position(|&s| s < 0).unwrap_or(0)) {
                *free *= rest;
            }
            shape
        }
    })
}

/// Each axis that is cut, and the part of it that stays.
fn slices(node: &Node, shape: &[usize]) -> Outcome<Vec<(usize, Range<usize>)>> {
    let list = |place| node.integers(place, "");
    let (starts, ends) = list(1).zip(list(2)).ok_or("its bounds are not integers")?;
    if list(4).is_some_and(|steps| steps.iter().any(|&step| step != 1)) {
        return Err("it has a step other than 1".into());
    }
    let cut = |i: usize| {
        let along = list(3).map_or(i, |axes| axis(axes[i], shape.len()));
        (along, span(starts[i], ends[i], shape[along]))
    };
    Ok((0..starts.len()).map(cut).collect())
}

fn split(node: &Node) -> Outcome<Vec<Value>> {
    let (x, count, mut start) = (node.array(0)?, node.proto.output.len(), 0);
    let along = axis(node.int("axis", 0), x.rank());
    let part = |i: usize| {
        let even = x.shape[along].div_ceil(count).min(x.shape[along] - start);
        let length = node.integers(1, "split").map_or(even, |lengths| lengths[i] as usize);
        start += length;
        Value::Array(x.clone().narrow(along, start - length, length))
    };
    Ok((0..count).map(part).collect())
}

fn concatenate(node: &Node) -> Outcome<Array> {
    let parts = (0..node.inputs.len()).map(|i| node.array(i)).collect::<Outcome<Vec<_>>>()?;
    let along = axis(node.int("axis", 0), parts[0].rank());
    // A constant among samples, such as a class token, is repeated for each of them.
    let batch = parts.iter().map(|part| part.shape[0]).max().filter(|_| along > 0).unwrap_or(1);
    let repeated = |part: Array| match part.shape[0] {
        1 if batch > 1 => Array::concatenate(vec![part; batch], 0),
        _ => part,
    };
    Ok(Array::concatenate(parts.into_iter().map(repeated).collect(), along))
}

fn gather(node: &Node) -> Outcome<Array> {
    let Some(Value::Integers { values, list }) = node.input(1) else {
        return Err("its indices are not integers".into());
    };
    let x = node.array(0)?;
    let along = axis(node.int("axis", 0), x.rank());
    let pick = |&index: &i64| x.clone().narrow(along, axis(index, x.shape[along]), 1);
    let picked = Array::concatenate(values.iter().map(pick).collect(), along);
    let mut shape = picked.shape.clone();
    if !list {
        shape.remove(along);
    }
    Ok(picked.reshape(&shape))
}

fn pad(node: &Node) -> Outcome<Array> {
    let x = node.array(0)?;
    let fits = |pads: &&[i64]| pads.len() == 2 * x.rank() && pads.iter().all(|&pad| pad >= 0);
    let pads = node.integers(1, "pads").filter(fits).ok_or("it crops, or pads only some axes")?;
    let mut padding = [(0, 0); 4];
    for (i, sides) in padding[x.padding()?..].iter_mut().enumerate() {
        *sides = (pads[i] as usize, pads[x.rank() + i] as usize);
    }
    let mode = match node.text("mode") {
        b"reflect" => PadMode::Reflect,
        b"edge" => PadMode::Edge,
        _ => PadMode::Constant(node.number(2)?.unwrap_or(0.0)),
    };
    Ok(Array::of_rank(x.tensor.pad(padding, mode), x.shape.len()))
}
