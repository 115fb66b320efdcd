//! Damaged graphs and wrong inputs give errors.

use proptest::prelude::*;
use prost::Message;
use tract_onnx::pb::{GraphProto, ModelProto};

use super::net::{Net, Window};
use super::{Engine, EngineOptions, Threads, cases, slices};

fn small() -> Net {
    let mut net = Net::new(1);
    let x = net.input("image", [2, 6, 5]);
    let x = net.inverted_residual(&x, [3, 2], &Window::square(3, 1), "Silu", true);
    let branch = net.bilinear(&x, &x);
    let logits = net.dense(&branch, 2);
    net.outputs(&[&logits]);
    net
}

#[test]
fn each_kind_of_damage_is_named() {
    type Damage = fn(&mut GraphProto);
    let cases: [(Damage, &str); 10] = [
        (|graph| graph.node[1].op_type = "Mystery".into(), "operator Mystery"),
        (|graph| graph.node[0].input[0] = "nothing".into(), "no tensor `nothing`"),
        (|graph| graph.node[0].input[0] = "Mul2".into(), "depends on itself"),
        (|graph| graph.node[1].output[0] = "image".into(), "defines `image` twice"),
        (|graph| graph.node[0].attribute[1].ints[0] = 0, "`strides` below 1"),
        (|graph| graph.initializer[0].raw_data.truncate(4), "`constant0` does not fit its size"),
        (|graph| graph.initializer[0].dims[0] = i64::MAX, "`constant0` has an impossible size"),
        (|graph| graph.initializer[0].dims.swap(0, 1), "Conv0"),
        (|graph| graph.input[0].r#type = None, "input `image` must be f32"),
        (|graph| graph.node[0].attribute[2].ints.fill(1 << 20), "values"),
    ];
    let failures = cases.iter().flat_map(|case| [(case, false), (case, true)]).filter_map(
        |((damage, expected), plain)| {
            let mut model = small().model();
            damage(model.graph.as_mut().unwrap());
            let options =
                EngineOptions { outputs: vec!["Mul2".into()], plain, ..Default::default() };
            let message = Engine::compile(&model, &options).err().map(|error| error.to_string());
            (!message.as_ref().is_some_and(|text| text.contains(expected)))
                .then_some((expected, message))
        },
    );
    assert_eq!(failures.collect::<Vec<_>>(), []);
    assert!(Engine::compile(&ModelProto::default(), &EngineOptions::default()).is_err());
}

#[test]
fn wrong_inputs_are_named() {
    let engine = Engine::compile(&small().model(), &EngineOptions::default()).unwrap();
    let refusal =
        |inputs: &[&[f32]]| engine.run(inputs, &mut vec![], Threads::ONE).unwrap_err().to_string();
    assert!(refusal(&[]).contains("takes 1 inputs, not 0"));
    assert!(refusal(&[&[0.0; 59]]).contains("`image` has the shape [1, 2, 6, 5], and 59 values"));
}

proptest! {
    #![proptest_config(cases(400))]

    /// A file with a byte changed is refused, or else answers in the shapes that it declares.
    #[test]
    fn a_changed_byte_is_refused_or_runs(place: prop::sample::Index, byte in 0..12u8) {
        let net = small();
        let mut bytes = net.model().encode_to_vec();
        *place.get_mut(&mut bytes) = byte;
        let mut outputs = Vec::new();
        if let Ok(model) = ModelProto::decode(&*bytes)
            && let Ok(engine) = Engine::compile(&model, &EngineOptions::default())
            && engine.run(&slices(&net.sample(0)), &mut outputs, Threads::ONE).is_ok()
        {
            let declared = engine.output_shapes().into_iter().map(|dims| dims.iter().product::<usize>());
            prop_assert!(declared.eq(outputs.iter().map(Vec::len)));
        }
    }
}
