//! Which colour and depth topics make a camera, and how its depth lies against its colour.

use std::cmp::Reverse;

use glam::Affine3A;

use super::TopicSettings;
use super::catalogue::{Catalogue, ImageTopic, Info};
use super::names::Name;
use super::pixels::Content;
use crate::error::{Hint, Problem};
use crate::source::camera_info;

/// The most topics that a message lists.
const MAX_LISTED: usize = 12;

/// Where the depth camera is, against the colour camera.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Placement {
    /// Depth has been redrawn for the colour camera.
    Aligned,
    /// In the same place, but perhaps with another lens.
    SameFrame,
    Apart {
        depth_to_color: Affine3A,
        /// Whether the extrinsics topic gives another transform than `/tf_static`, which is taken.
        disputed: bool,
    },
    Unknown,
}

/// A colour topic and a depth topic that could be read together.
#[derive(Clone, Copy)]
pub(super) struct Candidate<'a> {
    pub catalogue: &'a Catalogue,
    pub settings: &'a TopicSettings,
    pub color: &'a ImageTopic,
    pub depth: &'a ImageTopic,
}

impl<'a> Candidate<'a> {
    /// The namespace that both are in.
    pub fn camera(self) -> &'a str {
        Name(&self.color.name).camera_with(Name(&self.depth.name))
    }

    /// The parts of the colour and depth names that tell them apart.
    pub fn own_names(self) -> [Name<'a>; 2] {
        [self.color, self.depth].map(|topic| {
            let name = Name(&topic.name).base();
            name.below(self.camera()).unwrap_or(name)
        })
    }

    fn is_native(self) -> bool {
        Name(&self.depth.name).is_native()
    }

    fn is_one_message(self) -> bool {
        self.color.carrier.name == self.depth.carrier.name
    }

    pub fn is_heard(self) -> bool {
        self.color.content.is_some() && self.depth.content.is_some()
    }

    /// Whether the images have one `frame_id`, if both have any.
    fn shares_frame(self) -> Option<bool> {
        let (color, depth) = (&self.color.frame_id, &self.depth.frame_id);
        (!color.is_empty() && !depth.is_empty() && !self.is_native()).then_some(color == depth)
    }

    /// Whether depth is named as redrawn for this very colour camera. Some versions of
    /// realsense-ros give it another frame all the same.
    fn is_drawn_into_color(self) -> bool {
        let [color, depth] = self.own_names();
        depth.says_drawn_into_color()
            && (self.shares_frame() != Some(false) || color.first().says_color())
    }

    /// How surely this colour is the one that goes with the depth.
    fn kinship(self) -> (usize, bool, usize) {
        let [color, depth] = self.own_names();
        // Stereo depth is in a grey camera's frame, and is still best read with colour.
        let counts = self.color.content != Some(Content::Grey) || depth.says_registered();
        let is_own = self.is_drawn_into_color() || self.shares_frame() == Some(true);
        (self.camera().len(), counts && is_own, color.words_shared_with(depth))
    }

    /// Whether one camera could send both, as colour and as depth.
    fn is_plausible(self) -> bool {
        let ([color, depth], TopicSettings { color: named_color, depth: named_depth, .. }) =
            (self.own_names(), self.settings);
        let is_color = match self.color.content {
            Some(Content::Color | Content::Grey) => true,
            None => Name(&self.color.name).last() != "compressedDepth",
            Some(_) => false,
        };
        let is_depth = match self.depth.content {
            Some(Content::Depth) => true,
            Some(Content::WideGrey) | None => depth.says_depth() || named_depth.is_some(),
            Some(_) => false,
        };
        // Deeper than that, depth is in a namespace of its own, which is another camera's.
        let is_near = depth.0.split('/').count() <= 2;
        let is_kin = self.is_native()
            || depth.first().says_depth()
            || (is_near && (!self.camera().is_empty() || self.shares_frame() == Some(true)));
        let fits = |named: &Option<String>, topic: &ImageTopic, unnamed: bool| {
            named.as_ref().map_or(unnamed, |named| is_called(topic, named))
        };
        is_color
            && is_depth
            && self.color.name != self.depth.name
            && fits(named_color, self.color, !color.says_depth() && !color.says_neither())
            && fits(named_depth, self.depth, !depth.says_neither())
            && (is_kin || (named_color.is_some() && named_depth.is_some()))
    }

    /// The `camera_info` of the colour and of the depth images.
    pub fn infos(self) -> [Option<Info<'a>>; 2] {
        let info = |named: &Option<String>, topic| match named {
            Some(named) => self.catalogue.named_info(named),
            None => self.catalogue.info(topic),
        };
        let depth = info(&self.settings.depth_info, self.depth);
        // The frame of aligned depth may still be the depth camera's, whose lens is not its own.
        let depth = depth.filter(|info| info.own || !self.own_names()[1].says_registered());
        [info(&self.settings.color_info, self.color), depth]
    }

    /// Whether depth has the colour camera's lens, as far as is known.
    fn has_one_lens(self) -> bool {
        let mut lenses =
            self.infos().into_iter().zip(self.own_names()).filter_map(|(info, name)| {
                camera_info::pinhole(info?.message?, name.says_rectified())
            });
        lenses.next().zip(lenses.next()).is_none_or(|(color, depth)| color.is_like(&depth))
    }

    pub fn placement(self) -> Placement {
        let (catalogue, depth_name, infos) = (self.catalogue, self.own_names()[1], self.infos());
        let apart = |depth_to_color| Placement::Apart { depth_to_color, disputed: false };
        if self.settings.aligned.unwrap_or(self.is_drawn_into_color()) {
            return Placement::Aligned;
        } else if self.is_native() {
            let [color, depth] = [self.color, self.depth].map(|t| catalogue.native_pose(&t.name));
            return color.zip(depth).map_or(Placement::Unknown, |(c, d)| apart(c * d.inverse()));
        }
        let [color_frame, depth_frame] =
            [(self.color, infos[0]), (self.depth, infos[1])].map(|(topic, info)| {
                let stated = info.filter(|info| info.own).map(Info::frame_id);
                stated.filter(|frame| !frame.is_empty()).unwrap_or(&topic.frame_id)
            });
        let same_frame = match (color_frame, depth_frame) {
            ("", _) | (_, "") => {
                self.is_heard() && self.has_one_lens() && depth_name.last() != "image_rect_raw"
            }
            _ => color_frame == depth_frame,
        };
        let is_registered = depth_name.says_registered() && self.shares_frame() != Some(false);
        if self.settings.aligned.is_none() && (same_frame || is_registered) {
            return if self.has_one_lens() { Placement::Aligned } else { Placement::SameFrame };
        } else if infos.iter().any(|info| info.is_none_or(|info| info.message.is_none())) {
            return Placement::Unknown;
        }
        let by_tree = catalogue.transform(depth_frame, color_frame).filter(|_| !same_frame);
        match (by_tree, catalogue.extrinsics(self.camera())) {
            (Some(tree), Some(stated)) => {
                // Within a millimetre, and a milliradian.
                Placement::Apart { depth_to_color: tree, disputed: !tree.abs_diff_eq(stated, 1e-3) }
            }
            (tree, stated) => tree.or(stated).map_or(Placement::Unknown, apart),
        }
    }

    /// What is against it, the gravest first.
    fn faults(self) -> [u8; 8] {
        let (topics, [color, depth]) = ([self.color, self.depth], self.own_names());
        let placement = match self.placement() {
            Placement::Aligned => 0,
            Placement::Unknown if self.is_heard() => 2,
            _ => 1,
        };
        // image_transport offers each image in every form, also those that cannot hold it.
        let form = |topic: &ImageTopic, fitting| match topic.carrier.kind.as_str() {
            "CompressedImage" if Name(&topic.name).last() == fitting => 1,
            "CompressedImage" => 3,
            _ => 0,
        };
        let is_rgbd = |topic: &ImageTopic| topic.name != topic.carrier.name;
        [
            topics.iter().filter(|topic| topic.silent).count() as u8,
            u8::from(self.color.content == Some(Content::Grey)) + u8::from(!depth.says_depth()),
            u8::from(!color.is_plain()),
            placement,
            self.infos()[0].map_or(2, |info| u8::from(!info.own)),
            form(self.color, "compressed") + form(self.depth, "compressedDepth"),
            u8::from(!color.says_color()),
            u8::from(topics.into_iter().any(is_rgbd) && !self.is_one_message()),
        ]
    }

    /// Whether nothing that may still come could give better frames.
    pub fn is_beyond_doubt(self) -> bool {
        let [color, depth] = self.infos().map(|info| info.is_some_and(|info| info.own));
        let first = self.catalogue.images.first().map(|topic| &topic.name);
        let complete = match self.placement() {
            Placement::Apart { .. } if self.is_native() => {
                depth && self.catalogue.unit(&self.depth.name).is_some()
            }
            Placement::Aligned => self.faults() == [0; 8] && (depth || self.is_drawn_into_color()),
            _ => false,
        };
        complete && color && [&self.color.name, &self.depth.name].map(Some).contains(&first)
    }
}

fn is_called(topic: &ImageTopic, typed: &str) -> bool {
    Name(&topic.name).answers_to(typed) || Name(&topic.carrier.name).answers_to(typed)
}

/// The best pair of topics of each camera, in the order in which the cameras became known.
pub(super) fn cameras<'a>(
    catalogue: &'a Catalogue,
    settings: &'a TopicSettings,
) -> Vec<Candidate<'a>> {
    let mut best: Vec<Candidate> = Vec::new();
    for depth in &catalogue.images {
        let all =
            catalogue.images.iter().map(|color| Candidate { catalogue, settings, color, depth });
        let plausible: Vec<_> = all.filter(|pair| pair.is_plausible()).collect();
        let closest = plausible.iter().map(|pair| pair.kinship()).max();
        for pair in plausible.into_iter().filter(|pair| Some(pair.kinship()) == closest) {
            let rank = |pair: Candidate| {
                let baseline_mm = match pair.placement() {
                    Placement::Apart { depth_to_color, .. } => {
                        depth_to_color.translation.length() * 1e3
                    }
                    _ => 0.0,
                };
                let letters = pair.color.name.len() + pair.depth.name.len();
                (pair.faults(), Reverse(pair.kinship()), baseline_mm as u32, letters)
            };
            match best.iter_mut().find(|other| other.camera() == pair.camera()) {
                Some(other) if rank(pair) < rank(*other) => *other = pair,
                Some(_) => {}
                None => best.push(pair),
            }
        }
    }
    // Another node's output, such as depth that a network has guessed, makes no camera beside a
    // driver's: it borrows that one's colour, or has no calibration.
    let (all, has_info) =
        (best.clone(), |pair: &Candidate| pair.infos().iter().any(Option::is_some));
    best.retain(|pair| {
        let is_owner = |other: &Candidate| {
            Name(&other.color.name).base().0 == Name(&pair.color.name).base().0
                && other.camera().len() > pair.camera().len()
        };
        !all.iter().any(is_owner) && (has_info(pair) || !all.iter().any(has_info))
    });
    let first_known = |pair: &Candidate| {
        let is_own =
            |topic: &ImageTopic| [&pair.color.name, &pair.depth.name].contains(&&topic.name);
        catalogue.images.iter().position(is_own)
    };
    best.sort_by_key(first_known);
    best
}

/// Why there is no camera, in words that follow "it has".
pub(super) fn what_is_missing(catalogue: &Catalogue, settings: &TopicSettings) -> Problem {
    let images = &catalogue.images;
    let has = |wanted: &[Content]| {
        images.iter().any(|topic| topic.content.as_ref().is_some_and(|own| wanted.contains(own)))
    };
    let mut named = [&settings.color, &settings.depth].into_iter().flatten();
    let lack = match named.find(|named| !images.iter().any(|topic| is_called(topic, named))) {
        Some(named) => format!("no images on {named}").into(),
        None if !has(&[Content::Color, Content::Grey]) => "no colour images".into(),
        None if !has(&[Content::Depth, Content::WideGrey]) => "no depth images".into(),
        None => "no colour and depth images that are plainly of one camera"
            .hint("name them with `topics.color` and `topics.depth`"),
    };
    let listed = images.iter().take(MAX_LISTED).map(|topic| match &topic.content {
        Some(content) => format!("\n  {} holds {content}", topic.name),
        None => format!("\n  {} has sent nothing", topic.name),
    });
    lack.reworded(|lack| std::iter::once(lack.into()).chain(listed).collect())
}

/// Why a `camera_info` that is named cannot be used, if one cannot.
pub(super) fn missing_info(catalogue: &Catalogue, settings: &TopicSettings) -> Option<Problem> {
    let mut named = [&settings.color_info, &settings.depth_info].into_iter().flatten();
    let missing = named.find(|named| catalogue.named_info(named).is_none())?;
    let listed =
        catalogue.all_infos().take(MAX_LISTED).map(|info| format!("\n  there is {}", info.topic));
    Some(format!("no camera_info on {missing}{}", String::from_iter(listed)).into())
}
