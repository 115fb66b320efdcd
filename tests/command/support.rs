//! Calling the command, and making files for it.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use fathom::dataset::Dataset;
use fathom::source::sim::{Kind, Sim};
use fathom::{Frame, Threads};
use serde_json::{Value, json};

/// A temporary folder in which the command runs.
pub struct Place(tempfile::TempDir);

impl Place {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// The path of `name`, with the folders above it made.
    pub fn path(&self, name: &str) -> PathBuf {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// `fathom` with the words of `line`, in which `~` stands for a space.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_fathom"));
        command.current_dir(self.0.path()).env_remove("RUST_LOG");
        command.args(line.split_whitespace().map(|word| word.replace('~', " ")));
        command
    }

    /// The standard output and standard error of a call that must succeed.
    pub fn run(&self, line: &str) -> (String, String) {
        let Output { status, stdout, stderr } = self.command(line).output().unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|text| String::from_utf8(text).unwrap());
        assert!(status.success(), "fathom {line}: {stderr}");
        (stdout, stderr)
    }

    /// The lines of a call with `--json`, less their timing.
    pub fn json(&self, line: &str) -> Vec<Value> {
        let parse = |line| {
            let mut value: Value = serde_json::from_str(line).unwrap();
            value.as_object_mut().unwrap().remove("latency_ms");
            value
        };
        self.run(&format!("{line} --json")).0.lines().map(parse).collect()
    }

    /// Checks that a call exits with `code`, and says each of `words` in one error.
    pub fn refuses(&self, line: &str, code: i32, words: &[&str]) {
        refused(&mut self.command(line), code, words);
    }

    pub fn save(&self, frame: &Frame, color: &str, depth: &str) {
        let (width, height) = (frame.bounds().width() as u32, frame.bounds().height() as u32);
        let pixels = bytemuck::cast_slice(frame.color().pixels());
        image::save_buffer(self.path(color), pixels, width, height, image::ColorType::Rgb8)
            .unwrap();
        let depths = bytemuck::cast_slice(frame.depth().pixels());
        image::save_buffer(self.path(depth), depths, width, height, image::ColorType::L16).unwrap();
    }

    pub fn save_calibration(&self, frame: &Frame, name: &str) {
        let camera = frame.camera("a test").unwrap();
        let (pinhole, bounds) = (camera.intrinsics, frame.bounds());
        let stated = json!({
            "width": bounds.width(), "height": bounds.height(),
            "intrinsic_matrix": [pinhole.fx, 0, 0, 0, pinhole.fy, 0, pinhole.cx, pinhole.cy, 1],
            "depth_scale": camera.depth_scale.units_per_metre(),
        });
        self.write(name, stated.to_string());
    }

    /// A simulated frame as `folder/1-color.png`, with its partner and calibration.
    pub fn save_scene(&self, folder: &str, frame: &Frame) {
        self.save(frame, &format!("{folder}/1-color.png"), &format!("{folder}/1-depth.png"));
        self.save_calibration(frame, &format!("{folder}/intrinsic.json"));
    }

    /// `small.toml`, with `more` at its end: a very narrow VGG-M with random weights.
    pub fn save_small_recipe(&self, more: &str) {
        use rand::{RngExt, SeedableRng};
        use safetensors::Dtype;
        use safetensors::tensor::TensorView;

        let mut random = rand::rngs::Xoshiro256PlusPlus::seed_from_u64(0);
        let shapes = [[8, 3, 3, 3], [16, 8, 3, 3], [16, 16, 3, 3], [8, 16, 3, 3], [8, 8, 3, 3]];
        let values = shapes.map(|shape| {
            let limit = (6.0 / (9 * shape[1]) as f32).sqrt();
            let count = shape.iter().product();
            Vec::from_iter((0..count).map(|_| random.random_range(-limit..limit)))
        });
        let layers = (1..).zip(shapes).zip(&values).map(|((layer, shape), values)| {
            let view = TensorView::new(Dtype::F32, shape.into(), bytemuck::cast_slice(values));
            (format!("conv{layer}.weight"), view.unwrap())
        });
        self.write("small.safetensors", safetensors::serialize(layers, None).unwrap());
        let backbone = "[backbone]\nweights = 'small.safetensors'\narchitecture = 'vgg-m'";
        let input = "[input]\ntarget = 'object'\nwidth = 64\nheight = 64";
        self.write("small.toml", format!("{backbone}\n{input}\n{more}"));
    }

    /// Simulated crops with masks and calibration, in one sub-folder a label.
    pub fn save_examples(&self, folder: &str, kinds: &[Kind], views: u64, seed: u64) {
        let dataset = Dataset::simulated(kinds, views, seed, Threads::CURRENT_POOL);
        for (index, sample) in dataset.samples.iter().enumerate() {
            let view = dataset.load(sample).unwrap();
            let name =
                |part: &str| format!("{folder}/{}/{}-{part}", sample.label, index as u64 % views);
            self.save(&view.frame, &name("color.png"), &name("depth.png"));
            self.save_calibration(&view.frame, &name("intrinsic.json"));
            let mask = view.mask.as_ref().unwrap();
            let levels: Vec<u8> =
                mask.pixels().iter().map(|&inside| 255 * u8::from(inside)).collect();
            let (width, height) = (mask.width() as u32, mask.height() as u32);
            image::save_buffer(
                self.path(&name("mask.png")),
                &levels,
                width,
                height,
                image::ColorType::L8,
            )
            .unwrap();
        }
    }
}

/// Starts `command`, and gives its lines of JSON as they come.
pub fn start(command: &mut Command) -> (Child, impl Iterator<Item = Value> + use<>) {
    let mut child =
        command.arg("--json").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    (child, lines.map(|line| serde_json::from_str(&line.unwrap()).unwrap()))
}

pub fn refused(command: &mut Command, code: i32, words: &[&str]) {
    let output = command.output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(code), "{command:?}: {message}");
    assert_eq!(message.lines().filter(|line| line.starts_with("error:")).count(), 1, "{message}");
    for word in words {
        assert!(message.contains(word), "{command:?} should say {word:?}: {message}");
    }
}

/// A simulated table with one object of each kind.
pub fn table() -> Frame {
    Sim::new(3).render(0).0
}

/// The label of each object in a result.
pub fn labels(line: &Value) -> Vec<Option<&str>> {
    line["objects"].as_array().unwrap().iter().map(|object| object["label"].as_str()).collect()
}

pub fn rect(value: &Value) -> fathom::frame::Rect {
    let [x0, y0, x1, y1] = serde_json::from_value(value.clone()).unwrap();
    fathom::frame::Rect { x0, y0, x1, y1 }
}

/// A place in which `data` is the folder of real data, if `FATHOM_DATA` names one.
pub fn with_real_data() -> Option<Place> {
    let Some(data) = std::env::var_os("FATHOM_DATA") else {
        // Written directly, since the test runner hides what passing tests print.
        let name = std::thread::current().name().unwrap_or_default().to_owned();
        let note = format!("{name} is skipped: FATHOM_DATA does not name the real data\n");
        std::io::Write::write_all(&mut std::io::stderr(), note.as_bytes()).unwrap();
        return None;
    };
    let place = Place::new();
    std::os::unix::fs::symlink(Path::new(&data).canonicalize().unwrap(), place.path("data"))
        .unwrap();
    Some(place)
}
