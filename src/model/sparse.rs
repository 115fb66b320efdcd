//! The settings of the sparse hierarchy of Yu, Tseng and Fu (2012).

use serde::{Deserialize, Serialize};

use super::input::{DepthEncoding, DepthSpec, InputSpec, Layout, first_broken};
use crate::frame::Target;

/// The longer side of an object's image, before contrast normalisation.
const SIDE: usize = 151;

/// What one hierarchy looks at. Several channels in one cue are fused at patch level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Cue {
    /// Patches of grey.
    Intensity,
    /// Patches of colour.
    Rgb,
    /// Patches of depth.
    Depth,
    /// Patches of colour and depth together.
    Rgbd,
    /// Spin images.
    Shape,
    /// Fast point feature histograms.
    Fpfh,
    /// The viewpoint feature histogram: a baseline, with no hierarchy.
    Vfh,
}

impl Cue {
    /// Its name in a recipe.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub(crate) fn uses_color(self) -> bool {
        matches!(self, Self::Intensity | Self::Rgb | Self::Rgbd)
    }

    pub(crate) fn uses_cloud(self) -> bool {
        matches!(self, Self::Shape | Self::Fpfh | Self::Vfh)
    }
}

/// How the magnitudes of codes in a window become one (equations 7 to 9).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum CodePooling {
    /// Their mean.
    Average,
    /// Their greatest.
    #[default]
    Max,
    /// Their greatest, each weighted by an Itti-Koch saliency map.
    Saliency,
}

/// One layer of coding.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct LayerSpec {
    /// The size of its dictionary.
    pub atoms: usize,
    /// How many signals that is learned from.
    pub samples: usize,
    /// The weight of the codes' absolute sum. Signals have a norm of about 1.
    pub gamma: f32,
    /// The weight of half their squared norm.
    pub lambda: f32,
}

/// A hierarchy for each cue. Their descriptors are concatenated, which is fusion at feature level.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SparseSpec {
    /// The cues.
    pub cues: Vec<Cue>,
    /// The pooling of both layers.
    pub pooling: CodePooling,
    /// The first layer.
    pub first: LayerSpec,
    /// If given, the first dictionary lies within this many principal axes of its signals.
    #[serde(default)]
    pub patch_components: Option<usize>,
    /// The principal components that go from the first layer to the second.
    pub components: usize,
    /// The second layer.
    pub second: LayerSpec,
    /// The size of the second dictionary for the cues made of a cloud.
    pub shape_atoms: usize,
}

impl SparseSpec {
    /// The size of a cue's second dictionary.
    pub(crate) fn second_atoms(&self, cue: Cue) -> usize {
        if cue.uses_cloud() { self.shape_atoms } else { self.second.atoms }
    }

    /// The cut-out that the cues start from: colour only where one of them looks at it.
    pub(crate) fn input(&self) -> InputSpec {
        let layout =
            if self.cues.iter().any(|cue| cue.uses_color()) { Layout::Both } else { Layout::Depth };
        let (mean, std) = (vec![0.0], vec![1.0]);
        let depth = DepthSpec { encoding: DepthEncoding::Grey, mean, std, ..Default::default() };
        InputSpec {
            target: Target::Object,
            layout,
            width: SIDE,
            height: SIDE,
            bgr: false,
            mean: [0.5; 3],
            std: [1.0; 3],
            depth,
        }
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let (layers, atoms) = ([self.first, self.second], [self.second.atoms, self.shape_atoms]);
        let distinct: std::collections::BTreeSet<_> = self.cues.iter().collect();
        first_broken(&[
            (
                !distinct.is_empty() && distinct.len() == self.cues.len(),
                "sparse.cues must name one or more, each once",
            ),
            ((4..=256).contains(&self.first.atoms), "sparse.first.atoms must be 4 to 256"),
            (
                atoms.iter().all(|n| (4..=8192).contains(n)),
                "sparse.second.atoms and shape_atoms must be 4 to 8192",
            ),
            (
                layers.iter().all(|l| (100..=1_000_000).contains(&l.samples)),
                "a layer's samples must be 100 to 1000000",
            ),
            (
                layers
                    .iter()
                    .all(|l| (1e-3..=10.0).contains(&l.gamma) && (1e-3..=10.0).contains(&l.lambda)),
                "a layer's gamma and lambda must be 0.001 to 10",
            ),
            (
                (1..=16 * self.first.atoms).contains(&self.components),
                "sparse.components must be 1 to 16 times first.atoms",
            ),
            (self.patch_components != Some(0), "sparse.patch_components must be above 0"),
        ])
    }
}
