//! What a sparse model has learned, as pictures like figures 4, 6 and 8 of the paper.

use super::signals::{GRID, PATCH};
use super::{Describer, Hierarchy, Observation, SpinGrid};
use crate::frame::{ColorImage, Subject};
use crate::model::Cue;
use crate::{Result, Threads};

const ZOOM: usize = 4;
const BACKGROUND: [u8; 3] = [255; 3];

impl Describer {
    /// Each cue's first dictionary. An RGB-D word has its colour on the left and its depth on the
    /// right; a spin image has its normal pointing up its left side.
    pub fn dictionary_pictures(&self) -> Vec<(Cue, ColorImage)> {
        let sheet = |(cue, hierarchy): (Cue, &Hierarchy)| {
            let words: Vec<_> = (0..hierarchy.first.atoms().ncols())
                .map(|atom| word(cue, hierarchy, atom, None))
                .collect();
            (cue, tiled(&words, words.len().isqrt()))
        };
        self.learned().map(sheet).collect()
    }

    /// For each cue made of the cloud: its three strongest words on `subject` in red, green and
    /// blue, and beside them where on the object each responds. Nothing where the input is dead.
    pub fn response_pictures(&self, subject: &Subject) -> Result<Vec<(Cue, ColorImage)>> {
        let Some(seen) = Observation::new(&self.spec, subject)? else { return Ok(Vec::new()) };
        let depth = super::signals::Padding::of(&seen.depth).on_grid(|at| 1.0 - seen.depth[at]);
        let picture = |(cue, hierarchy): (Cue, &Hierarchy)| {
            let (sight, mut buffer) = (seen.sight(cue)?, Vec::new());
            let mut maps = vec![vec![0.0f32; GRID * GRID]; hierarchy.first.atoms().ncols()];
            // The background takes its nearest point's signal, but is not the object.
            hierarchy.first.code(sight.signals.band(0..GRID, &mut buffer), Threads::ONE).for_each(
                |at, atom, value| {
                    maps[atom][at] = if depth.pixels()[at] > 0.02 { value.abs() } else { 0.0 };
                },
            );
            let mut atoms: Vec<_> =
                maps.iter().map(|map| map.iter().sum::<f32>()).zip(0..).collect();
            atoms.sort_by(|a, b| b.0.total_cmp(&a.0));
            let strongest = [0, 1, 2].map(|rank| atoms[rank].1);
            let peaks = strongest
                .map(|atom: usize| maps[atom].iter().copied().fold(f32::EPSILON, f32::max));
            let panel = |pixel: &dyn Fn(usize) -> [u8; 3]| {
                ColorImage::from_fn(2 * GRID, 2 * GRID, |x, y| pixel(y / 2 * GRID + x / 2).into())
            };
            let words =
                tiled(&[0, 1, 2].map(|rank| word(cue, hierarchy, strongest[rank], Some(rank))), 1);
            let object = panel(&|at| [(255.0 * depth.pixels()[at]) as u8; 3]);
            let responses = panel(&|at| {
                [0, 1, 2].map(|rank| (255.0 * maps[strongest[rank]][at] / peaks[rank]) as u8)
            });
            Some((cue, tiled(&[object, words, responses], 3)))
        };
        Ok(self.learned().filter(|(cue, _)| cue.uses_cloud()).filter_map(picture).collect())
    }
}

/// One atom with 0 as middle grey, in all channels or only in `tint`.
fn word(cue: Cue, hierarchy: &Hierarchy, atom: usize, tint: Option<usize>) -> ColorImage {
    let values = hierarchy.first.atoms().col(atom);
    let (peak, SpinGrid { rings, levels, .. }) =
        (values.norm_max().max(f32::EPSILON), SpinGrid::PAPER);
    let (width, height) = match cue {
        Cue::Shape => (rings, levels),
        Cue::Fpfh => (values.nrows() / 4, 4),
        Cue::Rgbd => (2 * PATCH, PATCH),
        _ => (PATCH, PATCH),
    };
    let element = |x: usize, y: usize, channel: usize| match cue {
        Cue::Shape => x * levels + (levels - 1 - y),
        Cue::Rgb | Cue::Rgbd => {
            (if x < PATCH { channel } else { 3 } * PATCH + y) * PATCH + x % PATCH
        }
        _ => y * width + x,
    };
    ColorImage::from_fn(ZOOM * width, ZOOM * height, |x, y| {
        let level =
            |channel| (127.5 + 127.5 * values[element(x / ZOOM, y / ZOOM, channel)] / peak) as u8;
        [0, 1, 2]
            .map(|channel| if tint.is_none_or(|tint| tint == channel) { level(channel) } else { 0 })
            .into()
    })
}

/// Pictures in rows of `columns`, each centred in a cell that fits the largest.
fn tiled(pictures: &[ColorImage], columns: usize) -> ColorImage {
    let cell = |side: fn(&ColorImage) -> usize| pictures.iter().map(side).max().unwrap_or(0) + ZOOM;
    let (across, down) = (cell(ColorImage::width), cell(ColorImage::height));
    ColorImage::from_fn(columns * across, pictures.len().div_ceil(columns) * down, |x, y| {
        let pixel = |picture: &ColorImage| {
            let within = |at: usize, cell: usize, side: usize| {
                (at % cell).checked_sub((cell - side) / 2).filter(|&at| at < side)
            };
            Some(picture[(within(x, across, picture.width())?, within(y, down, picture.height())?)])
        };
        pictures.get(y / down * columns + x / across).and_then(pixel).unwrap_or(BACKGROUND.into())
    })
}
