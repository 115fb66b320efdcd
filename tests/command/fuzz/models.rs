//! Model files that are damaged and then given a right checksum, as a faulty writer would.

use fathom::model::{ModelFile, Recipe};
use fathom::source::sim::Kind;
use fathom::{Model, ModelOptions, Precision, Threads};
use prost::Message;
use rand::RngExt;
use rand::seq::{IndexedMutRandom, SliceRandom};
use sha2::{Digest, Sha256};
use tract_onnx::pb::{ModelProto, StringStringEntryProto};

use super::{Random, damage, fuzz, garble, one_of};
use crate::support::{Place, table};

/// Damages one of `parts`, in a way that leaves it readable as protocol buffers.
fn damage_one<M: Message + Default>(random: &mut Random, parts: &mut [M]) {
    let Some(part) = parts.choose_mut(random) else { return };
    for _ in 0..20 {
        let mut bytes = part.encode_to_vec();
        damage(random, &mut bytes);
        if let Ok(damaged) = M::decode(&*bytes) {
            return *part = damaged;
        }
    }
}

fn damage_model(random: &mut Random, onnx: &mut ModelProto) {
    let graph = onnx.graph.as_mut().unwrap();
    let edge = one_of(random, &[-9, -1, 0, 1, 2, 3, 4, 7, 64, 1 << 20, i64::MAX, i64::MIN]);
    let [one, other] = [(); 2].map(|()| graph.node.choose_mut(random).cloned().unwrap_or_default());
    match (random.random_range(0..12), graph.node.choose_mut(random)) {
        (0, Some(node)) => node.op_type = one.op_type,
        (1, Some(node)) => {
            let inputs = node.input.choose_mut(random).into_iter();
            inputs.zip(one.output.into_iter().chain(other.input)).for_each(|(old, new)| *old = new);
        }
        (2 | 3, Some(_)) => {
            let attributes = graph.node.iter_mut().flat_map(|node| &mut node.attribute);
            let mut numbers =
                Vec::from_iter(attributes.flat_map(|a| a.ints.iter_mut().chain([&mut a.i])));
            numbers.choose_mut(random).into_iter().for_each(|number| **number = edge);
        }
        (4, _) => damage_one(random, &mut graph.node),
        (5, _) => damage_one(random, &mut graph.input),
        (6, _) => damage_one(random, &mut graph.output),
        (7, _) => damage_one(random, &mut graph.initializer),
        (8, _) => graph.initializer.choose_mut(random).unwrap().dims.shuffle(random),
        _ => {
            let entry = onnx.metadata_props.choose_mut(random).unwrap();
            let mut bytes = entry.value.clone().into_bytes();
            garble(random, &mut bytes);
            entry.value = String::from_utf8_lossy(&bytes).into();
        }
    }
}

fn sealed(onnx: &ModelProto) -> Vec<u8> {
    let mut bytes = onnx.encode_to_vec();
    let value = format!("{:?}", hex::encode(Sha256::digest(&bytes)));
    let metadata_props = vec![StringStringEntryProto { key: "fathom.checksum".into(), value }];
    bytes.extend(ModelProto { metadata_props, ..Default::default() }.encode_to_vec());
    bytes
}

#[test]
fn models() {
    let (place, frame) = (Place::new(), table());
    place.save_examples("set", &Kind::ALL[..2], 3, 1);
    place.save_small_recipe("");
    let layers = "first = { atoms = 8, samples = 2000 }\ncomponents = 8\nsecond = { atoms = 16, samples = 500 }";
    let sparse =
        format!("base = 'yu2012'\n[sparse]\ncues = ['shape', 'depth']\nshape_atoms = 8\n{layers}");
    place.write("sparse.toml", sparse);
    let [bilinear, sparse] = ["small", "sparse"].map(|name| {
        place.run(&format!("fit set -o {name}.onnx --recipe {name}.toml"));
        let mut onnx = ModelProto::decode(&*place.read(&format!("{name}.onnx"))).unwrap();
        onnx.metadata_props.pop();
        assert!(ModelFile::from_bytes(name, &sealed(&onnx)).is_ok());
        onnx
    });
    let recipe =
        Recipe::parse("mine", "[input]\nwidth = 64\nheight = 64\nlayout = 'both'").unwrap();
    let labels = ["one", "other"].map(String::from);
    fuzz(300, |random| {
        let mut onnx = one_of(random, &[&bilinear, &bilinear, &bilinear, &sparse]).clone();
        (0..one_of(random, &[1, 1, 2, 4])).for_each(|_| damage_model(random, &mut onnx));
        let mut bytes = sealed(&onnx);
        if random.random_bool(0.1) {
            let whole = bytes.clone();
            damage(random, &mut bytes);
            assert!(bytes == whole || ModelFile::from_bytes("case", &bytes).is_err());
        }
        place.write("case.onnx", &bytes);
        let file = match random.random_bool(0.2) {
            true => fathom::learn::import(&place.path("case.onnx"), labels.to_vec(), &recipe),
            false => ModelFile::from_bytes("case.onnx", &bytes),
        };
        let mut options = ModelOptions::default();
        options.precision = one_of(random, &[Some(Precision::F32), Precision::narrow()]);
        let model = file.and_then(|file| Model::new(&file, &options));
        let label = model.and_then(|model| model.classify(&(&frame).into(), Threads::ONE));
        label
            .inspect_err(|error| assert!(error.to_string().contains("case.onnx"), "{error}"))
            .is_ok()
    });
}
