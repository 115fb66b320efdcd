//! NYU Depth V2's labelled frames, as one MATLAB 7.3 (HDF5) file.

use std::path::Path;

use hdf5_pure::{File, Object};

use super::mat::MatFile;
use super::{Dataset, NYU_FILE, Pixels, Sample, Split, View};
use crate::frame::{Calibration, ColorImage, DepthImage, DepthScale, Frame, Intrinsics, MAX_SIDE};
use crate::{Error, Result, Threads};

/// Of its 27 kinds of room, the benchmark keeps these and calls the rest `other`.
const COMMON: [&str; 9] = [
    "bathroom",
    "bedroom",
    "bookstore",
    "classroom",
    "dining_room",
    "home_office",
    "kitchen",
    "living_room",
    "office",
];
/// The images have a white border of up to this many pixels, which is cut off.
const BORDER: usize = 8;
/// The pixels are read about this many at a time, and this many at most.
const BLOCK_PIXELS: usize = 1 << 25;
const MAX_PIXELS: u64 = 1 << 30;

type Outcome<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The benchmark's class for a kind of room.
pub(super) fn nyu_class(room: &str) -> &str {
    if COMMON.contains(&room) { room } else { "other" }
}

/// Reads every frame into memory, and the `splits.mat` beside them if there is one.
pub(super) fn read(path: &Path, threads: Threads) -> Result<Dataset> {
    let samples = samples(path, threads).map_err(|problem| {
        Error::dataset(path, format!("not a whole copy of NYU's {NYU_FILE} ({problem})"))
    })?;
    let (mut dataset, splits) = (Dataset::new(path, samples), path.with_file_name("splits.mat"));
    if splits.exists() {
        dataset.apply_nyu_splits(&splits)?;
    }
    Ok(dataset)
}

fn samples(path: &Path, threads: Threads) -> Outcome<Vec<Sample>> {
    let file = File::open_streaming(path)?;
    let (images, depths) = (file.dataset("images")?, file.dataset("depths")?);
    let (rooms, kinds) = (texts(&file, "scenes")?, texts(&file, "sceneTypes")?);
    // MATLAB stores columns first, so the axes are the other way round.
    let [count, width, height] = depths.shape()?[..] else { return Err("no depth maps".into()) };
    let sides = 2 * BORDER as u64 + 1..=MAX_SIDE as u64;
    if images.shape()? != [count, 3, width, height]
        || [rooms.len(), kinds.len()] != [count as usize; 2]
        || !(sides.contains(&width) && sides.contains(&height))
        || count * width * height > MAX_PIXELS
    {
        return Err("its arrays have the wrong sizes".into());
    }
    let (size, mut views) = ([width as usize, height as usize], Vec::new());
    let area = size[0] * size[1];
    let block = (BLOCK_PIXELS / area).max(1);
    for start in (0..count).step_by(block) {
        let colors = images.read_u8_rows(start, block as u64)?;
        let metres = depths.read_f32_rows(start, block as u64)?;
        let pairs = colors.chunks_exact(3 * area).zip(metres.chunks_exact(area));
        views.extend(threads.try_map(pairs, |(color, depth)| frame(color, depth, size))?);
    }
    let sample = |(index, ((mut frame, room), kind)): (usize, ((Frame, String), String))| {
        frame.name = Some(format!("frame {}", index + 1));
        let pixels = Pixels::Memory(View { frame, mask: None }.into());
        Sample { pixels, label: nyu_class(&kind).into(), split: None, group: Some(room) }
    };
    Ok(views.into_iter().zip(rooms).zip(kinds).enumerate().map(sample).collect())
}

fn texts(file: &File, name: &str) -> Outcome<Vec<String>> {
    let text = |cell| match cell {
        Object::Dataset(units) => Ok(String::from_utf16(&units.read_u16()?)?),
        _ => Err(format!("{name} is not a list of names").into()),
    };
    file.dataset(name)?.dereference()?.into_iter().map(text).collect()
}

fn frame(planes: &[u8], metres: &[f32], [width, height]: [usize; 2]) -> Result<Frame> {
    let place = |x: usize, y: usize| (x + BORDER) * height + y + BORDER;
    let (columns, rows) = (width - 2 * BORDER, height - 2 * BORDER);
    let color = ColorImage::from_fn(columns, rows, |x, y| {
        [0, 1, 2].map(|plane| planes[plane * metres.len() + place(x, y)]).into()
    });
    let depth =
        DepthImage::from_fn(columns, rows, |x, y| (metres[place(x, y)] * 1e3).round() as u16);
    // The colour camera of the data set's toolbox, which counts pixels from 1.
    let shift = (1 + BORDER) as f32;
    let intrinsics = Some(Intrinsics::new(518.86, 519.47, 325.58 - shift, 253.74 - shift)?);
    Frame::new(color, depth, Calibration { intrinsics, depth_scale: Some(DepthScale::MILLIMETRES) })
}

impl Dataset {
    /// Gives the samples, which are in the labelled file's order, the split of NYU's `splits.mat`.
    pub(super) fn apply_nyu_splits(&mut self, path: &Path) -> Result<()> {
        let (file, count) = (MatFile::read(path)?, self.samples.len());
        let lists = [file.numbers("trainNdxs")?, file.numbers("testNdxs")?];
        self.samples.iter_mut().for_each(|sample| sample.split = None);
        for (numbers, split) in lists.iter().zip([Split::Train, Split::Test]) {
            for &number in numbers {
                let Some(sample) = self.samples.get_mut((number as usize).wrapping_sub(1)) else {
                    return Err(Error::input(path, format!("it lists frame {number} of {count}")));
                };
                sample.split = Some(split);
            }
        }
        self.samples.retain(|sample| sample.split.is_some());
        Ok(())
    }
}
