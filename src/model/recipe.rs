//! Recipes: TOML files that say which model to make.

use std::path::Path;

use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use super::TrainSpec;
use super::backbone::Architecture;
use super::input::{InputSpec, first_broken};
use crate::error::Hint;
use crate::{Error, Result, files};

const BUILT_IN: [(&str, &str); 5] = [
    ("scene", include_str!("../../models/scene.toml")),
    ("object", include_str!("../../models/object.toml")),
    ("scene-accurate", include_str!("../../models/scene-accurate.toml")),
    ("zaki2017", include_str!("../../models/zaki2017.toml")),
    ("yu2012", include_str!("../../models/yu2012.toml")),
];

/// Everything that decides a model, apart from its data.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Recipe {
    /// The built-in name or file that this was read from.
    #[serde(skip)]
    pub name: String,
    /// The network under both streams.
    pub backbone: BackboneSpec,
    /// How a frame becomes its inputs.
    pub input: InputSpec,
    /// The features taken from it.
    pub branches: BranchSpec,
    /// A sparse hierarchy, which takes the place of the backbone, input and branches.
    pub sparse: Option<super::SparseSpec>,
    /// The classifier on those features.
    pub head: HeadSpec,
    /// The extra views made of each training sample.
    pub augment: AugmentSpec,
    /// How `fathom train` fine-tunes it.
    pub train: TrainSpec,
}

/// Where a backbone comes from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct BackboneSpec {
    /// A Hugging Face name, a `.safetensors` file, a folder that holds `model.safetensors`, or an
    /// `.onnx` file.
    pub weights: String,
    /// Needed for weights other than ONNX files and the hub models that Fathom knows.
    pub architecture: Option<Architecture>,
    /// The SHA-256 of the weights. Needed for hub models that Fathom does not know.
    pub sha256: Option<String>,
    /// The licence of the weights, for the model's metadata.
    pub licence: Option<String>,
}

/// Some of a backbone's tap points.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "a list of tap names, or a number of stages counted from the last")]
#[non_exhaustive]
pub enum Taps {
    /// So many stages, up to the last.
    Last(usize),
    /// Stages by name, or an ONNX backbone's tensors by name.
    Named(Vec<String>),
}

/// The features taken from the two streams.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct BranchSpec {
    /// Where colour and depth meet in a bilinear branch.
    pub bilinear: Taps,
    /// Where the colour stream meets itself in one.
    pub color_pairs: Taps,
    /// Where the colour stream is pooled alone.
    pub color: Taps,
    /// Where the depth stream is pooled alone.
    pub depth: Taps,
    /// The most rows and columns that a bilinear branch keeps in the embedding.
    pub short: [usize; 2],
}

impl Default for BranchSpec {
    fn default() -> Self {
        let none = Taps::Named(Vec::new());
        Self {
            bilinear: Taps::Last(2),
            color_pairs: none.clone(),
            color: none.clone(),
            depth: none,
            short: [64, 32],
        }
    }
}

/// The closed forms of an extreme learning machine's output weights (Zaki et al., equation 9).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ElmForm {
    /// Whichever of `primal` and `dual` solves the smaller system. They give the same weights.
    #[default]
    Cheaper,
    /// Solves a system of hidden units.
    Primal,
    /// Solves a system of samples.
    Dual,
    /// No regularisation: the limit of large `lambda`.
    PseudoInverse,
}

/// The classifier.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case", deny_unknown_fields)]
#[non_exhaustive]
pub enum HeadSpec {
    /// Class-balanced ridge regression on the whole of every branch.
    Ridge {
        /// The penalty, relative to the features' variance and the views of each sample.
        ridge: f32,
        /// A label for whatever is none of the others. It must win by `catch_all_margin`.
        #[serde(default)]
        catch_all: Option<String>,
        /// On the scale of the regression's targets, 0 to 1.
        #[serde(default)]
        catch_all_margin: f32,
    },
    /// PCA of each branch, then an extreme learning machine.
    Elm {
        /// The most principal components a branch.
        components: usize,
        /// Hidden units.
        hidden: usize,
        /// The weight of the data term; the ridge is its inverse.
        lambda: f32,
        /// The closed form to use.
        #[serde(default)]
        form: ElmForm,
    },
    /// A linear SVM, for a sparse hierarchy.
    Svm {
        /// The weight of its errors.
        c: f32,
    },
    /// No classes: the model gives only its embedding.
    None {},
}

impl Default for HeadSpec {
    fn default() -> Self {
        Self::Ridge { ridge: 0.5, catch_all: None, catch_all_margin: 0.0 }
    }
}

/// The extra views made of each training sample.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct AugmentSpec {
    /// Views a sample, the unchanged one included. Large data sets get fewer.
    pub views: usize,
    /// Whether half of the extra views are mirrored.
    pub mirror: bool,
    /// The closest crop, as a share of the width.
    pub closest: f32,
    /// The most that a view is turned.
    pub roll_degrees: f32,
    /// Whether exposure, gamma and white balance vary.
    pub lighting: bool,
    /// Whether depth gets a sensor's holes, noise and steps.
    pub sensor: bool,
}

impl Default for AugmentSpec {
    fn default() -> Self {
        Self {
            views: 1,
            mirror: true,
            closest: 1.0,
            roll_degrees: 0.0,
            lighting: false,
            sensor: false,
        }
    }
}

impl Recipe {
    /// Reads a built-in recipe by name, or a file.
    pub fn load(name: &str) -> Result<Self> {
        if let Some(text) = built_in(name) {
            return Self::parse(name, text);
        }
        let path = Path::new(name);
        if !path.exists() {
            let known = BUILT_IN.map(|(name, _)| name).join(", ");
            return Err(Error::recipe(
                name,
                "no such file".hint(format!("the built-in ones are {known}")),
            ));
        }
        let mut recipe = Self::parse(name, &files::read_text(path)?)?;
        let beside = files::folder_of(path).join(&recipe.backbone.weights);
        if !recipe.backbone.weights.is_empty() && beside.exists() {
            recipe.backbone.weights = beside.to_string_lossy().into();
        }
        Ok(recipe)
    }

    /// Reads a recipe's text. With `base = "NAME"` it holds only changes to a built-in recipe.
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let read = || {
            let recipe: Self = with_base(text)?.try_into().map_err(|e| format!("{e}"))?;
            recipe.check().map(|()| recipe)
        };
        let recipe = read().map_err(|problem| Error::recipe(name, problem.trim_end()))?;
        Ok(Self { name: name.into(), ..recipe })
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        self.input.check()?;
        self.sparse.iter().try_for_each(super::SparseSpec::check)?;
        let is_svm = matches!(self.head, HeadSpec::Svm { .. });
        first_broken(&[(self.sparse.is_some() == is_svm, "[sparse] and an svm head go together")])?;
        self.train.check()?;
        let AugmentSpec { views, closest, roll_degrees, .. } = self.augment;
        first_broken(&[
            ((1..=64).contains(&views), "augment.views must be 1 to 64"),
            ((0.05..=1.0).contains(&closest), "augment.closest must be 0.05 to 1"),
            ((0.0..=180.0).contains(&roll_degrees), "augment.roll_degrees must be 0 to 180"),
            (!self.branches.short.contains(&0), "branches.short must be above 0"),
        ])?;
        match self.head {
            HeadSpec::Ridge { ridge, catch_all_margin, .. } => first_broken(&[
                ((1e-3..=1e3).contains(&ridge), "head.ridge must be 0.001 to 1000"),
                ((0.0..=1.0).contains(&catch_all_margin), "head.catch_all_margin must be 0 to 1"),
            ]),
            HeadSpec::Elm { components, hidden, lambda, .. } => first_broken(&[
                ((1..=4096).contains(&components), "head.components must be 1 to 4096"),
                ((1..=16384).contains(&hidden), "head.hidden must be 1 to 16384"),
                ((1e-6..=1e6).contains(&lambda), "head.lambda must be 1e-6 to 1e6"),
            ]),
            HeadSpec::Svm { c } => {
                first_broken(&[((1e-4..=1e4).contains(&c), "head.c must be 0.0001 to 10000")])
            }
            HeadSpec::None {} => Ok(()),
        }
    }
}

fn built_in(name: &str) -> Option<&'static str> {
    BUILT_IN.iter().find(|(known, _)| *known == name).map(|(_, text)| *text)
}

fn with_base(text: &str) -> Result<Table, String> {
    let mut changes: Table = text.parse().map_err(|e| format!("{e}"))?;
    let Some(base) = changes.remove("base") else { return Ok(changes) };
    let text = base.as_str().and_then(built_in);
    let mut table =
        with_base(text.ok_or_else(|| format!("base {base} is not a built-in recipe"))?)?;
    merge(&mut table, changes);
    Ok(table)
}

/// A table that changes its `kind` replaces the old one, whose keys no longer apply.
fn merge(table: &mut Table, changes: Table) {
    for (key, change) in changes {
        match (table.get_mut(&key), change) {
            (Some(Value::Table(old)), Value::Table(new))
                if new.get("kind").is_none_or(|kind| Some(kind) == old.get("kind")) =>
            {
                merge(old, new)
            }
            (_, change) => drop(table.insert(key, change)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recipe_changes_only_what_it_names_in_its_base() {
        let scene = Recipe::load("scene").unwrap();
        let text = "base = 'scene'\n[input]\nwidth = 96\n[head]\nkind = 'none'";
        let changed = Recipe::parse("mine", text).unwrap();
        assert_eq!(changed.input, InputSpec { width: 96, ..scene.input });
        assert_eq!((changed.head, changed.backbone), (HeadSpec::None {}, scene.backbone));
    }

    #[test]
    fn mistakes_are_named() {
        for (text, expected) in [
            ("[input]\nwidht = 3", "widht"),
            ("[head]\nkind = 'ridge'\nridge = 1\nrigde = 2", "rigde"),
            ("[input]\nwidth = 3", "input.width"),
            ("[input]\nstd = [1, 0, 1]", "std above 0"),
            ("[input.depth]\nmean = [0]\nstd = [1]", "three numbers"),
            ("[branches]\nbilinear = 'stage4'", "a list of tap names"),
            ("base = 'scenes'", "\"scenes\""),
        ] {
            let message = Recipe::parse("mine", text).unwrap_err().to_string();
            assert!(message.contains(expected) && message.contains("mine"), "{message}");
        }
    }

    #[test]
    fn every_built_in_recipe_reads() {
        for (name, _) in BUILT_IN {
            assert_eq!(Recipe::load(name).unwrap().name, name);
        }
    }
}
