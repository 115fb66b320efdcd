//! Classifiers as other tools export them.

use half::f16;
use prost::Message;
use tract_onnx::pb::attribute_proto::AttributeType;
use tract_onnx::pb::tensor_proto::DataType;
use tract_onnx::pb::tensor_shape_proto::{Dimension, dimension};
use tract_onnx::pb::{
    AttributeProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TensorProto,
    TensorShapeProto, TypeProto, ValueInfoProto, type_proto,
};

use crate::support::Place;

const IMPORT: &str = "import net.onnx --labels labels.txt --recipe net.toml -o model.onnx";
/// The picture's mean red, green and blue.
const COLOR: [u8; 3] = [50, 200, 100];
const GAIN: f32 = 4.0;

/// An operator, its other inputs, and perhaps one attribute.
type Step = (&'static str, &'static [&'static str], Option<(&'static str, &'static [i64])>);
const SOFTMAX: Step = ("Softmax", &[], Some(("axis", &[1])));

/// A network whose three logits are the means of the colour channels, times [`GAIN`].
fn network(kind: DataType, shape: [i64; 4], head: &[Step], tail: &[Step]) -> GraphProto {
    let body: [Step; 3] =
        [("GlobalAveragePool", &[], None), ("Mul", &["gain"], None), ("Flatten", &[], None)];
    let steps = [head, &body, tail].concat();
    let node = |(index, (op, more, attribute)): (usize, &Step)| {
        let attribute = attribute.map(|(name, values)| {
            let named = AttributeProto { name: name.into(), ..Default::default() };
            match values {
                &[i] => AttributeProto { r#type: AttributeType::Int as i32, i, ..named },
                _ => AttributeProto {
                    r#type: AttributeType::Ints as i32,
                    ints: values.into(),
                    ..named
                },
            }
        });
        NodeProto {
            op_type: op.to_string(),
            input: [format!("t{index}")]
                .into_iter()
                .chain(more.iter().map(|s| s.to_string()))
                .collect(),
            output: vec![format!("t{}", index + 1)],
            attribute: attribute.into_iter().collect(),
            ..Default::default()
        }
    };
    let side = |side| match side {
        -1 => dimension::Value::DimParam("free".into()),
        _ => dimension::Value::DimValue(side),
    };
    let dim = shape.map(|s| Dimension { value: Some(side(s)), ..Default::default() }).into();
    let tensor =
        type_proto::Tensor { elem_type: kind as i32, shape: Some(TensorShapeProto { dim }) };
    let r#type = Some(TypeProto {
        value: Some(type_proto::Value::TensorType(tensor)),
        ..Default::default()
    });
    let mut gain =
        TensorProto { name: "gain".into(), data_type: kind as i32, ..Default::default() };
    match kind {
        DataType::Float16 if tail.is_empty() => {
            gain.raw_data = f16::from_f32(GAIN).to_le_bytes().into()
        }
        DataType::Float16 => gain.int32_data = vec![f16::from_f32(GAIN).to_bits().into()],
        DataType::Double => gain.double_data = vec![GAIN.into()],
        _ => gain.float_data = vec![GAIN],
    }
    let integers = |(name, values): (&str, &[i64])| TensorProto {
        name: name.into(),
        data_type: DataType::Int64 as i32,
        dims: vec![values.len() as i64],
        int64_data: values.into(),
        ..Default::default()
    };
    let lists = [("row", &[1, -1][..]), ("last", &[2])].map(integers);
    GraphProto {
        node: steps.iter().enumerate().map(node).collect(),
        initializer: lists.into_iter().chain([gain]).collect(),
        input: vec![ValueInfoProto { name: "t0".into(), r#type, ..Default::default() }],
        output: vec![ValueInfoProto { name: format!("t{}", steps.len()), ..Default::default() }],
        ..Default::default()
    }
}

fn plain(tail: &[Step]) -> GraphProto {
    network(DataType::Float, [1, 3, 24, 32], &[], tail)
}

fn save(graph: GraphProto, labels: &str) -> Place {
    let place = Place::new();
    let opset_import = vec![OperatorSetIdProto { domain: String::new(), version: 17 }];
    let onnx = ModelProto { ir_version: 8, opset_import, graph: Some(graph), ..Default::default() };
    place.write("net.onnx", onnx.encode_to_vec());
    place.write("labels.txt", labels.replace(' ', "\n"));
    let input = "layout = 'color'\nwidth = 32\nheight = 24\nmean = [0, 0, 0]\nstd = [1, 1, 1]";
    place.write("net.toml", format!("[input]\n{input}"));
    place
}

/// Checks the label and confidence of a picture whose mean is [`COLOR`].
fn check(case: &str, graph: GraphProto, labels: &str, (label, confidence): (&str, f32)) {
    let place = save(graph, labels);
    let color = fathom::frame::ColorImage::from_fn(64, 48, |x, _| {
        COLOR.map(|level| if x < 32 { level - 30 } else { level + 30 }).into()
    });
    let depth = fathom::frame::DepthImage::from_fn(64, 48, |_, _| 1000);
    let frame = fathom::Frame::new(color, depth, Default::default()).unwrap();
    place.save(&frame, "d/1-color.png", "d/1-depth.png");
    place.run(IMPORT);
    let scene = &place.json("run d --scene model.onnx --objects none --no-track")[0]["scene"];
    let error = scene["confidence"].as_f64().unwrap() - f64::from(confidence);
    assert!(scene["label"] == label && error.abs() < 0.005, "{case}: {scene}, not {confidence}");
}

fn logits() -> [f32; 3] {
    COLOR.map(|level| GAIN * f32::from(level) / 255.0)
}

fn probabilities() -> [f32; 3] {
    logits().map(|logit| logit.exp() / logits().map(f32::exp).iter().sum::<f32>())
}

#[test]
fn every_form_of_one_network_gives_its_probabilities() {
    use DataType::{Double, Float, Float16};

    let nchw = [1, 3, 24, 32];
    let to_nchw: Step = ("Transpose", &[], Some(("perm", &[0, 3, 1, 2])));
    let cast = |kind: &'static [i64]| -> Step { ("Cast", &[], Some(("to", kind))) };
    let log_softmax: Step = ("LogSoftmax", &[], Some(("axis", &[1])));
    let reshaping: [Step; 6] = [
        SOFTMAX,
        ("Unsqueeze", &["last"], None),
        ("Transpose", &[], Some(("perm", &[0, 2, 1]))),
        ("Reshape", &["row"], None),
        ("Identity", &[], None),
        ("Flatten", &[], None),
    ];
    let mut unsorted = plain(&reshaping);
    unsorted.node.reverse();
    for (case, graph) in [
        ("logits", plain(&[])),
        ("softmax", plain(&[SOFTMAX])),
        ("reshaped", plain(&reshaping)),
        ("unsorted", unsorted),
        ("log softmax", plain(&[log_softmax])),
        ("its exponential", plain(&[log_softmax, ("Exp", &[], None)])),
        ("scaled", plain(&[SOFTMAX, ("Mul", &["gain"], None)])),
        ("f16", network(Float16, nchw, &[], &[])),
        ("f16 inside", network(Float16, nchw, &[cast(&[10])], &[SOFTMAX, cast(&[1])])),
        ("f64", network(Double, nchw, &[], &[])),
        ("free sides", network(Float, [-1, 3, -1, -1], &[], &[SOFTMAX])),
        ("NHWC", network(Float, [1, 24, 32, 3], &[to_nchw], &[])),
        ("free NHWC", network(Float16, [-1, -1, -1, 3], &[to_nchw], &[SOFTMAX])),
    ] {
        check(case, graph, "red green blue", ("green", probabilities()[1]));
    }
}

#[test]
fn sigmoids_stay_as_they_are_and_a_repeated_label_adds_up() {
    let sigmoid = 1.0 / (1.0 + (-logits()[1]).exp());
    check("sigmoid", plain(&[("Sigmoid", &[], None)]), "red green blue", ("green", sigmoid));
    let [red, green, blue] = probabilities();
    check("adjacent", plain(&[]), "other crane crane", ("crane", green + blue));
    check("first", plain(&[SOFTMAX]), "crane crane other", ("crane", red + green));
    check("apart", plain(&[]), "crane other crane", ("other", green));
}

#[test]
fn a_network_that_does_not_fit_is_refused() {
    save(plain(&[]), "a b b c").refuses(IMPORT, 1, &["3 scores for 4 labels"]);
    save(plain(&[]), "a a a").refuses(IMPORT, 2, &["two or more"]);
    let over_the_batch = plain(&[("Softmax", &[], Some(("axis", &[0])))]);
    save(over_the_batch, "a b c").refuses(IMPORT, 1, &["wrong axis"]);
    let turned = network(DataType::Float, [1, 32, 24, 3], &[], &[]);
    save(turned, "a b c").refuses(IMPORT, 1, &["1x32x24x3", "1x3x24x32"]);
}
