//! How a frame becomes a network's inputs. The model file stores this, so every machine agrees.

use serde::{Deserialize, Serialize};

use crate::frame::Target;
/// The longest side of a network's input, in pixels.
const MAX_INPUT_SIDE: usize = 1024;

/// Which inputs a network has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Layout {
    /// Two inputs: colour, then depth.
    #[default]
    Both,
    /// Colour alone.
    Color,
    /// Depth alone.
    Depth,
    /// One input: three channels of colour, then those of depth.
    Stacked,
}

/// How depth becomes image channels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum DepthEncoding {
    /// Depth, gradient magnitude and gradient direction (Zaki et al., equation 1).
    #[default]
    Gradient,
    /// The jet colour map.
    Jet,
    /// Surface normals.
    Normals,
    /// Depth from 0 to 1, in one channel or three equal ones.
    Grey,
    /// Metres as measured, with 0 for missing, in one channel or three equal ones.
    Metres,
}

/// The depth input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct DepthSpec {
    /// How depth becomes channels.
    pub encoding: DepthEncoding,
    /// Passes of a 3x3 binomial filter, after holes are filled.
    pub smoothing: usize,
    /// An object's depth is kept within this distance of its median.
    pub window_m: f32,
    /// Subtracted from each encoded channel. Its length is the number of channels.
    pub mean: Vec<f32>,
    /// Divides each channel after that.
    pub std: Vec<f32>,
}

const IMAGENET_MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const IMAGENET_STD: [f32; 3] = [0.229, 0.224, 0.225];

impl Default for DepthSpec {
    fn default() -> Self {
        Self {
            encoding: DepthEncoding::default(),
            smoothing: 1,
            window_m: 0.15,
            mean: IMAGENET_MEAN.into(),
            std: IMAGENET_STD.into(),
        }
    }
}

/// A network's inputs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct InputSpec {
    /// What the model looks at.
    pub target: Target,
    /// Which inputs the network has.
    pub layout: Layout,
    /// Columns.
    pub width: usize,
    /// Rows.
    pub height: usize,
    /// Whether the network takes blue first.
    pub bgr: bool,
    /// Subtracted from each colour channel, in the network's order, on a scale of 0 to 1.
    pub mean: [f32; 3],
    /// Divides each colour channel after that.
    pub std: [f32; 3],
    /// The depth input.
    pub depth: DepthSpec,
}

impl Default for InputSpec {
    fn default() -> Self {
        Self {
            target: Target::default(),
            layout: Layout::default(),
            width: 224,
            height: 224,
            bgr: false,
            mean: IMAGENET_MEAN,
            std: IMAGENET_STD,
            depth: DepthSpec::default(),
        }
    }
}

impl InputSpec {
    /// The name and channel count of each graph input, in order.
    pub fn tensors(&self) -> Vec<(&'static str, usize)> {
        let depth = self.depth.mean.len();
        match self.layout {
            Layout::Both => vec![("color", 3), ("depth", depth)],
            Layout::Color => vec![("color", 3)],
            Layout::Depth => vec![("depth", depth)],
            Layout::Stacked => vec![("rgbd", 3 + depth)],
        }
    }

    /// Says what is wrong, if anything is.
    pub(crate) fn check(&self) -> Result<(), String> {
        let DepthSpec { encoding, smoothing, window_m, mean, std } = &self.depth;
        let flat = matches!(encoding, DepthEncoding::Grey | DepthEncoding::Metres);
        let sides = [self.width, self.height];
        let rules = [
            (
                sides.iter().all(|side| (8..=MAX_INPUT_SIDE).contains(side)),
                "input.width and input.height must be 8 to 1024",
            ),
            (
                mean.len() == std.len() && (mean.len() == 3 || (flat && mean.len() == 1)),
                "input.depth.mean and std need three numbers each, or one each for the grey and \
                 metres encodings",
            ),
            (
                self.mean.iter().chain(mean).all(|m| m.is_finite())
                    && self.std.iter().chain(std).all(|s| s.is_normal() && *s > 0.0),
                "each mean must be finite and each std above 0",
            ),
            (*smoothing <= 16, "input.depth.smoothing must be 16 at most"),
            ((0.001..=100.0).contains(window_m), "input.depth.window_m must be 0.001 to 100"),
        ];
        first_broken(&rules)
    }
}

/// The message of the first rule that does not hold.
pub(crate) fn first_broken(rules: &[(bool, &str)]) -> Result<(), String> {
    rules.iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| Err(rule.to_string()))
}
