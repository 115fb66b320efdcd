//! The papers' ways of parting their data sets into training and test samples.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::seq::{IndexedRandom, SliceRandom};

use super::mat::MatFile;
use super::nyu::nyu_class;
use super::{Dataset, Pixels, Sample, Split};
use crate::error::Hint;
use crate::frame::Target;
use crate::{Error, Result, files};

/// The number of random trials, unless another is asked for.
const TRIALS: usize = 10;
/// SUN RGB-D's classes of more than 80 images.
const SUN_CLASSES: [&str; 19] = [
    "bathroom",
    "bedroom",
    "classroom",
    "computer_room",
    "conference_room",
    "corridor",
    "dining_area",
    "dining_room",
    "discussion_area",
    "furniture_store",
    "home_office",
    "kitchen",
    "lab",
    "lecture_theatre",
    "library",
    "living_room",
    "office",
    "rest_space",
    "study_space",
];

/// A published benchmark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// Washington's objects: every fifth frame, and ten listed trials of unseen instances.
    Washington,
    /// The same, on its first ten categories.
    WashingtonTen,
    /// SUN RGB-D's 19 scene classes.
    SunRgbd,
    /// NYU Depth V1: six classes, in halves that share no room.
    NyuV1,
    /// NYU Depth V2: nine classes and `other`.
    NyuV2,
    /// 2D3D: 14 classes, six training instances of each, and 18 frames an instance.
    Objects2d3d,
}

const NAMES: [(&str, Protocol); 6] = [
    ("washington", Protocol::Washington),
    ("washington-10", Protocol::WashingtonTen),
    ("sun-rgbd", Protocol::SunRgbd),
    ("nyu-v1", Protocol::NyuV1),
    ("nyu-v2", Protocol::NyuV2),
    ("2d3d", Protocol::Objects2d3d),
];

impl FromStr for Protocol {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        let known = || format!("give one of {}", NAMES.map(|(name, _)| name).join(", "));
        found.map(|&(_, protocol)| protocol).ok_or_else(|| Error::setting("protocol", known()))
    }
}

/// Samples to learn from, and samples to measure on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trial {
    /// To learn from.
    pub train: Dataset,
    /// To measure on.
    pub test: Dataset,
}

/// What a protocol leaves open.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TrialOptions {
    /// The published split. By default it is looked for in and beside the data set.
    pub splits: Option<PathBuf>,
    /// How many random trials to make, or the most listed ones to use.
    pub count: Option<usize>,
    /// Decides the random trials.
    pub seed: u64,
}

impl Protocol {
    /// Whether it is of objects or of scenes.
    pub fn target(self) -> Target {
        match self {
            Self::Washington | Self::WashingtonTen | Self::Objects2d3d => Target::Object,
            Self::SunRgbd | Self::NyuV1 | Self::NyuV2 => Target::Scene,
        }
    }

    /// The trials that it makes of `dataset`. It warns where they are not the published size.
    pub fn trials(self, mut dataset: Dataset, options: &TrialOptions) -> Result<Vec<Trial>> {
        let seeds =
            (0..options.count.unwrap_or(TRIALS) as u64).map(|i| options.seed.wrapping_add(i));
        let has_split = dataset.samples.iter().all(|sample| sample.split.is_some());
        let needs_splits = options.splits.is_some() || !has_split;
        let given = |dataset: &Dataset| {
            let (train, test) = (dataset.split(Split::Train)?, dataset.split(Split::Test)?);
            Ok(vec![Trial { train, test }])
        };
        let trials: Result<Vec<_>> = match self {
            Self::Washington | Self::WashingtonTen => {
                let list = splits_file(&dataset, options, &["testinstance_ids.txt"])?;
                let categories = if self == Self::Washington { usize::MAX } else { 10 };
                washington(&dataset, &list, categories, options.count)
            }
            Self::SunRgbd => {
                dataset.samples.retain(|sample| SUN_CLASSES.contains(&sample.label.as_str()));
                if needs_splits {
                    let names = ["allsplit.mat", "SUNRGBDtoolbox/traintestSUNRGBD/allsplit.mat"];
                    let file = splits_file(&dataset, options, &names)?;
                    apply_sun_splits(&mut dataset, &file)?;
                }
                given(&dataset)
            }
            Self::NyuV2 => {
                dataset.samples.iter_mut().for_each(|s| s.label = nyu_class(&s.label).into());
                if needs_splits {
                    dataset.apply_nyu_splits(&splits_file(&dataset, options, &["splits.mat"])?)?;
                }
                given(&dataset)
            }
            Self::NyuV1 => {
                dataset.samples.retain(|sample| !sample.label.eq_ignore_ascii_case("cafe"));
                let halves = |seed| {
                    instances(&dataset)?;
                    dataset.hold_out(0.5, seed).map(|(train, test)| Trial { train, test })
                };
                if has_split { given(&dataset) } else { seeds.map(halves).collect() }
            }
            Self::Objects2d3d => seeds.map(|seed| objects_2d3d(&dataset, seed)).collect(),
        };
        trials.inspect(|trials| trials.first().into_iter().for_each(|t| self.compare_size(t)))
    }

    fn compare_size(self, Trial { train, test }: &Trial) {
        let (classes, samples) = match self {
            Self::Washington => (51, None),
            Self::WashingtonTen => (10, None),
            Self::SunRgbd => (19, Some([4845, 4659])),
            Self::NyuV1 => (6, None),
            Self::NyuV2 => (10, Some([795, 654])),
            Self::Objects2d3d => (14, None),
        };
        let (found, sizes) = (train.labels().len(), [train.samples.len(), test.samples.len()]);
        if found != classes {
            log::warn!("{found} classes, where the published figures are for {classes}");
        } else if let Some(published) = samples.filter(|&published| published != sizes) {
            log::warn!("{sizes:?} samples, where the published figures are for {published:?}");
        }
    }
}

fn splits_file(dataset: &Dataset, options: &TrialOptions, names: &[&str]) -> Result<PathBuf> {
    let folders = [dataset.path.join(""), dataset.path.join(".."), dataset.path.with_file_name("")];
    let mut places = folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
    options.splits.clone().or_else(|| places.find(|path| path.is_file())).ok_or_else(|| {
        let problem =
            format!("its {} is missing", names[0]).hint("put it there, or name it with `splits`");
        Error::dataset(&dataset.path, problem)
    })
}

/// The groups of each class.
fn instances(dataset: &Dataset) -> Result<BTreeMap<&str, Vec<&str>>> {
    let mut classes = BTreeMap::<_, BTreeSet<_>>::new();
    for sample in &dataset.samples {
        let problem = "every sample needs a `group`, which names its instance or room";
        let group =
            sample.group.as_deref().ok_or_else(|| Error::dataset(&dataset.path, problem))?;
        classes.entry(sample.label.as_str()).or_default().insert(group);
    }
    Ok(classes.into_iter().map(|(label, groups)| (label, Vec::from_iter(groups))).collect())
}

impl Trial {
    /// Learning from `train`, and measuring on `test`.
    pub fn new(train: Dataset, test: Dataset) -> Self {
        Self { train, test }
    }

    /// Tests on the samples that `is_test` accepts, and trains on the rest.
    fn of(dataset: &Dataset, is_test: impl Fn(&str, &str) -> bool) -> Result<Self> {
        let part = |test| {
            dataset.filter(|s| is_test(&s.label, s.group.as_deref().unwrap_or_default()) == test)
        };
        let (train, test) = (part(false), part(true));
        if train.samples.is_empty() || test.samples.is_empty() {
            let problem = "a trial has nothing to train or to test on"
                .hint("each class needs two instances or more, named as in the list of trials");
            return Err(Error::dataset(&dataset.path, problem));
        }
        Ok(Self { train, test })
    }

    /// `count` trials, each of which tests on one random group of every class that has several.
    pub fn leave_one_instance_out(dataset: &Dataset, count: usize, seed: u64) -> Result<Vec<Self>> {
        let (classes, random) = (instances(dataset)?, &mut Random::seed_from_u64(seed));
        let trial = |_| {
            let several = classes.iter().filter(|(_, groups)| groups.len() > 1);
            let out: HashMap<_, _> =
                several.map(|(&l, groups)| (l, groups.choose(random))).collect();
            Self::of(dataset, |label, group| out.get(label) == Some(&Some(&group)))
        };
        (0..count).map(trial).collect()
    }
}

fn washington(
    dataset: &Dataset,
    list: &Path,
    categories: usize,
    count: Option<usize>,
) -> Result<Vec<Trial>> {
    let labels: HashSet<_> = dataset.labels().into_iter().take(categories).collect();
    let frame = |sample: &Sample| match &sample.pixels {
        Pixels::Files(files) => files.washington_name()?.rsplit_once('_')?.1.parse::<u32>().ok(),
        Pixels::Memory(_) => None,
    };
    let dataset =
        dataset.filter(|s| labels.contains(&s.label) && frame(s).is_none_or(|n| n % 5 == 1));
    let (text, mut trials) = (files::read_text(list)?, Vec::new());
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        match trials.last_mut() {
            _ if line.starts_with('*') => trials.push(HashSet::new()),
            Some(instances) => drop(instances.insert(line)),
            None => break,
        }
    }
    if trials.is_empty() {
        return Err(Error::input(list, "it does not start with a line like `*** trial 1 ***`"));
    }
    let trial = |out: &HashSet<&str>| Trial::of(&dataset, |_, instance| out.contains(instance));
    trials.iter().take(count.unwrap_or(TRIALS)).map(trial).collect()
}

/// `allsplit.mat` lists each frame's folder as it lay on its authors' machine.
fn apply_sun_splits(dataset: &mut Dataset, path: &Path) -> Result<()> {
    let (file, mut splits) = (MatFile::read(path)?, HashMap::new());
    for (name, split) in [("alltrain", Split::Train), ("alltest", Split::Test)] {
        for folder in file.texts(name)? {
            let below = folder.rsplit_once("SUNRGBD/").map_or(folder.as_str(), |(_, below)| below);
            splits.insert(PathBuf::from(below.trim_start_matches('/')), split);
        }
    }
    for sample in &mut dataset.samples {
        let Pixels::Files(files) = &sample.pixels else { continue };
        let folder = files.sun_folder().and_then(|folder| std::path::absolute(folder).ok());
        sample.split = folder.and_then(|folder| {
            let mut ends = (0..folder.iter().count()).map(|skipped| folder.iter().skip(skipped));
            ends.find_map(|end| splits.get(&end.collect::<PathBuf>()).copied())
        });
    }
    let before = dataset.samples.len();
    dataset.samples.retain(|sample| sample.split.is_some());
    if let unlisted @ 1.. = before - dataset.samples.len() {
        log::warn!("{unlisted} frames are left out, since {} lacks them", path.display());
    }
    Ok(())
}

fn objects_2d3d(dataset: &Dataset, seed: u64) -> Result<Trial> {
    let (mut dataset, random) = (dataset.clone(), &mut Random::seed_from_u64(seed));
    dataset.samples.shuffle(random);
    let mut frames = HashMap::<_, usize>::new();
    dataset.samples.retain_mut(|sample| {
        let kind = sample.label.to_lowercase();
        // Fork 1 and knife 1 stay two instances when their classes become one.
        sample.group = sample.group.take().map(|instance| format!("{kind}/{instance}"));
        if ["fork", "knife", "spoon"].contains(&kind.as_str()) {
            sample.label = "silverware".into();
        }
        let used = frames.entry(sample.group.clone()).or_default();
        *used += 1;
        *used <= 18 && !["phone", "perforator"].contains(&kind.as_str())
    });
    let mut tested = HashSet::new();
    for mut groups in instances(&dataset)?.into_values() {
        groups.shuffle(random);
        tested.extend(groups.split_off((groups.len() - 1).clamp(1, 6)));
    }
    Trial::of(&dataset, |_, instance| tested.contains(instance))
}
