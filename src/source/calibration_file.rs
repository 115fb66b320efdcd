//! Calibration files beside images: Open3D's JSON, BOP's `scene_camera.json` and ROS's YAML.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use serde::Deserialize;
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::{Yaml, YamlLoader};

use super::camera_info;
use crate::error::{Hint, Problem, problem};
use crate::files::{read_long_text, read_text, stamp};
use crate::frame::{DepthScale, Distortion, Intrinsics};
use crate::wire::messages::{CameraInfo, RegionOfInterest};
use crate::workers::lock;
use crate::{Error, Result};

/// The names of files that serve a whole folder, in the order in which they count.
pub(super) const SHARED_NAMES: [(&str, &[&str]); 5] = [
    ("intrinsic", &["json"]),
    ("camera_intrinsic", &["json"]),
    (BOP_NAME, &["json"]),
    ("camera_info", &["yaml", "yml"]),
    ("ost", &["yaml", "yml"]),
];
const BOP_NAME: &str = "scene_camera";
const MAX_BOP_BYTES: u64 = 64 << 20;
/// A camera's YAML nests three deep. The loader recurses, so a limit protects the stack.
const MAX_YAML_DEPTH: usize = 16;

/// What a file says of one image.
#[derive(Default)]
pub(super) struct Stated {
    pub intrinsics: Option<Intrinsics>,
    pub depth_scale: Option<DepthScale>,
    /// The width and height that the intrinsics are for.
    pub size: [Option<f32>; 2],
}

/// What the file at `path` says of the colour image `color`.
pub(super) fn read(path: &Path, color: &Path) -> Result<Stated> {
    let stated = if path.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case(BOP_NAME)) {
        bop(&*bop_scene(path)?, color)
    } else if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
        open3d(&read_text(path)?)
    } else {
        ros(&read_text(path)?)
    };
    stated.map_err(|problem| Error::input(path, problem))
}

type Parsed<T> = Result<T, Problem>;

/// Open3D writes columns; a matrix typed by rows cannot be taken for one.
fn pinhole(matrix: [f32; 9]) -> Parsed<Intrinsics> {
    match matrix {
        [fx, 0.0, 0.0, 0.0, fy, 0.0, cx, cy, 1.0] | [fx, 0.0, cx, 0.0, fy, cy, 0.0, 0.0, 1.0] => {
            Ok(Intrinsics::new(fx, fy, cx, cy)?)
        }
        _ => Err("intrinsic_matrix must be [fx, 0, 0, 0, fy, 0, cx, cy, 1]".into()),
    }
}

fn open3d(text: &str) -> Parsed<Stated> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "intrinsic_matrix must be nine numbers")]
    enum Matrix {
        Flat([f32; 9]),
        Nested([[f32; 3]; 3]),
    }
    #[derive(Deserialize)]
    struct Open3d {
        width: Option<f32>,
        height: Option<f32>,
        intrinsic_matrix: Option<Matrix>,
        depth_scale: Option<f32>,
        distortion_model: Option<String>,
        #[serde(default)]
        distortion_coefficients: Vec<f32>,
    }
    let file: Open3d = serde_json::from_str(text).map_err(problem)?;
    let matrix = match file.intrinsic_matrix {
        Some(Matrix::Flat(numbers)) => Some(numbers),
        Some(Matrix::Nested(rows)) => Some(bytemuck::cast(rows)),
        None => file.depth_scale.is_none().then_some([0.0; 9]),
    };
    let model = file.distortion_model.unwrap_or_default();
    let distortion = Distortion::named(&model, &file.distortion_coefficients)?;
    Ok(Stated {
        intrinsics: matrix.map(pinhole).transpose()?.map(|own| own.with_distortion(distortion)),
        depth_scale: file.depth_scale.map(DepthScale::new).transpose()?,
        size: [file.width, file.height],
    })
}

#[derive(Deserialize)]
struct BopCamera {
    /// By rows.
    #[serde(rename = "cam_K")]
    matrix: [f32; 9],
    /// Millimetres a unit.
    depth_scale: Option<f32>,
}

/// Each image's camera, by its number.
type BopScene = HashMap<u64, BopCamera>;

/// The file serves thousands of images, so the last few that were read are kept.
fn bop_scene(path: &Path) -> Result<Arc<BopScene>> {
    type Kept = (std::path::PathBuf, Option<[i64; 6]>, Arc<BopScene>);
    static KEPT: Mutex<Vec<Kept>> = Mutex::new(Vec::new());
    let (mut kept, stamp) = (lock(&KEPT), stamp(path));
    if let Some((.., scene)) = kept.iter().find(|(own, then, _)| own == path && *then == stamp) {
        return Ok(scene.clone());
    }
    let scene = serde_json::from_str(&read_long_text(path, MAX_BOP_BYTES)?);
    let scene: Arc<BopScene> = Arc::new(scene.map_err(|error| Error::input(path, problem(error)))?);
    kept.truncate(15);
    kept.insert(0, (path.into(), stamp, scene.clone()));
    Ok(scene)
}

fn bop(scene: &BopScene, color: &Path) -> Parsed<Stated> {
    let number = color.file_stem().and_then(|stem| stem.to_str()?.parse().ok());
    let missing = || format!("it has no entry for {}", color.display());
    let camera = number.and_then(|number| scene.get(&number)).ok_or_else(missing)?;
    let [fx, _, cx, _, fy, cy, ..] = camera.matrix;
    let metres_per_unit = camera.depth_scale.map(|millimetres| millimetres / 1e3);
    Ok(Stated {
        intrinsics: Some(Intrinsics::new(fx, fy, cx, cy)?),
        depth_scale: metres_per_unit.map(DepthScale::from_metres_per_unit).transpose()?,
        size: [None; 2],
    })
}

/// As camera_calibration or OpenCV writes it, or as `ros2 topic echo` prints a `camera_info`.
fn ros(text: &str) -> Parsed<Stated> {
    // OpenCV's first line is not YAML.
    let text = text.strip_prefix("%YAML:1.0").unwrap_or(text);
    let (mut parser, mut depth) = (Parser::new_from_str(text), 0);
    loop {
        match parser.next_token().map_err(problem)?.0 {
            Event::StreamEnd => break,
            Event::Alias(_) => return Err("it has an alias".hint("write the numbers out")),
            Event::SequenceStart(..) | Event::MappingStart(..) if depth == MAX_YAML_DEPTH => {
                return Err("it is nested too deeply to be a camera's".into());
            }
            Event::SequenceStart(..) | Event::MappingStart(..) => depth += 1,
            Event::SequenceEnd | Event::MappingEnd => depth -= 1,
            _ => {}
        }
    }
    let documents = YamlLoader::load_from_str(text).map_err(problem)?;
    let file =
        documents.iter().find(|document| document.is_hash()).ok_or("it has no camera_matrix")?;
    let field =
        |names: &[&str]| names.iter().map(|&name| &file[name]).find(|own| !own.is_badvalue());
    let number = |value: &Yaml| match value {
        Yaml::Integer(whole) => Some(*whole as f64),
        Yaml::Real(text) | Yaml::String(text) => text.trim().parse().ok(),
        _ => None,
    };
    let numbers = |names: &[&str]| {
        let Some(value) = field(names) else { return Ok(None) };
        let list = value.as_vec().or(value["data"].as_vec());
        let numbers = list.and_then(|list| list.iter().map(number).collect::<Option<Vec<_>>>());
        numbers.map(Some).ok_or(format!("{} is not a list of numbers", names[0]))
    };
    let count = |value: Option<&Yaml>| value.and_then(number).unwrap_or(0.0) as u32;
    let roi = |name| count(Some(&file["roi"][name]));
    let k = numbers(&["camera_matrix", "K", "k"])?.ok_or("it has no camera_matrix")?;
    let info = CameraInfo {
        width: count(field(&["image_width", "width"])),
        height: count(field(&["image_height", "height"])),
        distortion_model: file["distortion_model"].as_str().unwrap_or_default().into(),
        d: numbers(&["distortion_coefficients", "dist_coeff", "dist_coeffs", "D", "d"])?
            .unwrap_or_default(),
        k: k.try_into().map_err(|_| "camera_matrix must be nine numbers")?,
        binning_x: count(field(&["binning_x"])),
        binning_y: count(field(&["binning_y"])),
        roi: RegionOfInterest {
            x_offset: roi("x_offset"),
            y_offset: roi("y_offset"),
            width: roi("width"),
            height: roi("height"),
            do_rectify: false,
        },
        ..Default::default()
    };
    let lens = camera_info::lens(&info, false)?.ok_or("its camera_matrix has no focal length")?;
    let depth_scale = number(&file["depth_scale"]).map(|units| DepthScale::new(units as f32));
    Ok(Stated {
        intrinsics: Some(lens.whole()),
        depth_scale: depth_scale.transpose()?,
        size: [lens.width, lens.height].map(|side| (side > 0).then_some(side as f32)),
    })
}
