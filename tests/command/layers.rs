//! The library's source keeps the rules that `docs/architecture.md` states.

use std::path::Path;

/// The lowest first. A module imports only from those before it.
const LAYERS: [&str; 19] = [
    "error",
    "simd",
    "task",
    "workers",
    "files",
    "frame",
    "geometry",
    "wire",
    "source",
    "model",
    "dataset",
    "prepare",
    "heads",
    "sparse",
    "recognise",
    "teach",
    "runtime",
    "output",
    "learn",
];

/// What the crate's root exports, by the module that it is from.
const EXPORTS: [(&str, &[&str]); 6] = [
    ("task", &["Progress", "Task"]),
    ("workers", &["Workers"]),
    ("frame", &["Frame"]),
    ("recognise", &["Classifier", "Model", "ModelOptions", "Prediction", "Recognition"]),
    ("runtime", &["Objects", "Pipeline"]),
    // These are the engine's, which `error` may not use.
    ("simd", &["Device", "Precision", "Threads"]),
];

/// Each file's path, its layer, and its code without comments and tests.
fn sources() -> impl Iterator<Item = (String, usize, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    walkdir::WalkDir::new(&root).into_iter().filter_map(move |entry| {
        let path = entry.unwrap().into_path();
        let name = path.strip_prefix(&root).unwrap().to_str()?.strip_suffix(".rs")?.to_owned();
        let module = name.split('/').next()?;
        if ["bin", "lib"].contains(&module) || name.ends_with("tests") {
            return None;
        }
        let layer = LAYERS.iter().position(|known| *known == module).expect(module);
        let text = std::fs::read_to_string(&path).unwrap();
        let lines = text.split("#[cfg(test)]\nmod tests {").next()?.lines();
        let code: Vec<_> = lines.filter(|line| !line.trim_start().starts_with("//")).collect();
        Some((name, layer, code.join("\n")))
    })
}

#[test]
fn a_module_imports_only_from_those_below_it() {
    let mut imports = 0;
    for (file, layer, code) in sources() {
        for after in code.split("crate::").skip(1) {
            let list = after.strip_prefix('{').and_then(|list| list.split('}').next());
            let words = list.unwrap_or(after).split(|c: char| !c.is_alphanumeric());
            for name in words.take(if list.is_some() { usize::MAX } else { 1 }) {
                let exported = EXPORTS.iter().find(|(_, names)| names.contains(&name));
                let module = exported.map_or(name, |(module, _)| module);
                let used = LAYERS.iter().position(|known| *known == module);
                assert!(used <= Some(layer), "{file} imports {name}");
                imports += 1;
            }
        }
        assert!(layer > 0 || !code.contains("fathom_engine"), "{file} imports the engine");
    }
    assert!(imports > 500);
}

#[test]
fn only_the_workers_know_rayon_and_nothing_names_a_flag() {
    for (file, _, code) in sources() {
        assert!(file == "workers" || !code.contains("rayon::"), "{file} uses rayon");
        let is_flag = |after: &str| after.starts_with(|c: char| c.is_ascii_lowercase());
        let mut dashes = code.split(" --").skip(1).chain(code.split("`--").skip(1));
        assert!(!dashes.any(is_flag), "{file} names a flag");
    }
}
