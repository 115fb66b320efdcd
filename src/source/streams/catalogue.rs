//! What is known of each topic: what its images hold, and the calibration that goes with them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use glam::Affine3A;

use super::Streams;
use super::message::{self, EXTRINSICS_SUFFIX, Message, Role, UNITS_TOPIC};
use super::names::Name;
use super::pixels::Content;
use crate::frame::DepthScale;
use crate::wire::Topic;
use crate::wire::messages::CameraInfo;

const MAX_FRAME_NAMES: usize = 4096;
/// The longest chain of frames. It also ends a chain that loops.
const MAX_LINKS: usize = 64;

/// A topic of images, or the colour or depth part of an RGB-D topic.
#[derive(Clone)]
pub(super) struct ImageTopic {
    pub name: String,
    pub carrier: Arc<Topic>,
    /// `None` until it has sent an image.
    pub content: Option<Content>,
    pub frame_id: String,
    /// Whether it has been listened to in vain.
    pub silent: bool,
}

#[derive(Clone, Default)]
pub(super) struct Catalogue {
    /// In the order in which they became known.
    pub images: Vec<ImageTopic>,
    /// `None` for one that is on offer, and has not spoken.
    infos: BTreeMap<String, Option<Arc<CameraInfo>>>,
    poses: BTreeMap<String, Affine3A>,
    units: BTreeMap<String, DepthScale>,
    /// Each frame's parent, and the transform into it.
    tree: HashMap<String, (String, Affine3A)>,
}

fn put<T>(map: &mut BTreeMap<String, T>, name: &str, value: T) {
    if map.len() < Streams::MAX_TOPICS || map.contains_key(name) {
        map.insert(name.into(), value);
    }
}

/// ROS 1 may write a frame's name with a leading slash.
pub(super) fn frame_name(id: &str) -> &str {
    id.trim_start_matches('/')
}

impl Catalogue {
    /// Makes these the topics that exist, keeping what is known of them.
    pub fn keep_to(&mut self, topics: &[&Arc<Topic>]) {
        let (mut images, mut infos) = (Vec::new(), Vec::new());
        for &topic in topics {
            match Role::of(topic) {
                Some(Role::Image) => images.push((topic.name.clone(), topic)),
                Some(Role::CameraInfo) => infos.push(topic.name.clone()),
                Some(Role::Rgbd) => {
                    let [a, b, color, depth] = message::rgbd_parts(&topic.name);
                    infos.extend([a, b]);
                    images.extend([(color, topic), (depth, topic)]);
                }
                _ => {}
            }
        }
        self.images.retain(|known| images.iter().any(|(name, _)| *name == known.name));
        self.infos.retain(|known, _| infos.contains(known));
        for (name, carrier) in images {
            self.image_topic(&name, carrier);
        }
        for name in infos {
            let known = self.infos.get(&name).cloned().flatten();
            put(&mut self.infos, &name, known);
        }
    }

    fn image_topic(&mut self, name: &str, carrier: &Arc<Topic>) -> Option<&mut ImageTopic> {
        if self.image(name).is_none() && self.images.len() < Streams::MAX_TOPICS {
            let (name, carrier, frame_id) = (name.into(), carrier.clone(), String::new());
            self.images.push(ImageTopic { name, carrier, content: None, frame_id, silent: false });
        }
        self.images.iter_mut().find(|topic| topic.name == name)
    }

    pub fn image(&self, name: &str) -> Option<&ImageTopic> {
        self.images.iter().find(|topic| topic.name == name)
    }

    pub fn note(&mut self, name: &str, carrier: &Arc<Topic>, message: &Message) {
        match message {
            Message::Image(picture) => {
                let Some(topic) = self.image_topic(name, carrier) else { return };
                if matches!(topic.content, None | Some(Content::Unusable(_))) {
                    topic.content = Some(picture.content());
                }
                (topic.frame_id, topic.silent) =
                    (frame_name(&picture.header().frame_id).into(), false);
            }
            Message::CameraInfo(info) => put(&mut self.infos, name, Some(info.clone().into())),
            Message::Pose(pose) => put(&mut self.poses, name, *pose),
            Message::DepthUnit(Some(scale)) => put(&mut self.units, name, *scale),
            Message::DepthUnit(None) => drop(self.units.remove(name)),
            Message::Links(links) => {
                for link in links.iter().take(MAX_FRAME_NAMES.saturating_sub(self.tree.len())) {
                    let parent = frame_name(&link.header.frame_id).into();
                    let step = message::affine(&link.transform);
                    self.tree.insert(frame_name(&link.child_frame_id).into(), (parent, step));
                }
            }
        }
    }

    /// The `camera_info` topic called `typed`.
    pub fn named_info(&self, typed: &str) -> Option<Info<'_>> {
        self.all_infos().find(|info| Name(info.topic).answers_to(typed))
    }

    pub fn all_infos(&self) -> impl Iterator<Item = Info<'_>> {
        self.infos.iter().map(|(topic, message)| Info {
            topic,
            message: message.as_ref(),
            own: true,
        })
    }

    /// The `camera_info` that describes `image`: the one beside it, as ROS has it, or else one of
    /// the same frame, or one above it that names no other.
    pub fn info(&self, image: &ImageTopic) -> Option<Info<'_>> {
        let name = Name(&image.name).base();
        let ranked = self.all_infos().filter_map(|info| {
            let (topic, frame) = (Name(info.topic), info.frame_id());
            let same_frame = !frame.is_empty() && frame == image.frame_id && !name.is_native();
            let mut home = topic.parent();
            if name.is_native() && home.last() == "info" {
                home = home.parent();
            }
            let own =
                home.0 == if name.is_native() { name.parent().parent().0 } else { name.parent().0 };
            let above =
                name.below(home.0).is_some() && (frame.is_empty() || image.frame_id.is_empty());
            let shared = name.0.bytes().zip(topic.0.bytes()).take_while(|(a, b)| a == b).count();
            (own || same_frame || above)
                .then_some(((own, same_frame, shared), Info { own, ..info }))
        });
        ranked.max_by_key(|(rank, _)| *rank).map(|(_, info)| info)
    }

    /// The unit that a recording states for `depth`.
    pub fn unit(&self, depth: &str) -> Option<DepthScale> {
        let applies = |topic: &str| {
            let home =
                topic.split_once("/option/").map_or(Name(UNITS_TOPIC).parent().0, |(a, _)| a);
            Name(depth).below(home).is_some()
        };
        self.units.iter().find(|(topic, _)| applies(topic)).map(|(_, scale)| *scale)
    }

    /// librealsense gives each stream's pose against a reference.
    pub fn native_pose(&self, image: &str) -> Option<Affine3A> {
        let stream = Name(image).base().parent().parent();
        self.poses.iter().find(|(topic, _)| Name(topic).below(stream.0).is_some()).map(|(_, p)| *p)
    }

    /// From depth to colour, by realsense-ros's topic.
    pub fn extrinsics(&self, camera: &str) -> Option<Affine3A> {
        self.poses.get(&format!("{camera}{EXTRINSICS_SUFFIX}")).copied()
    }

    /// Takes points from one frame into another, by the tree. Links above both do not count, so
    /// the robot's own motion leaves it unchanged.
    pub fn transform(&self, from: &str, into: &str) -> Option<Affine3A> {
        let chain = |frame| {
            let up = |(frame, pose): &(&str, Affine3A)| {
                self.tree.get(*frame).map(|(parent, step)| (parent.as_str(), *step * *pose))
            };
            std::iter::successors(Some((frame, Affine3A::IDENTITY)), up).take(MAX_LINKS)
        };
        chain(from).filter(|(frame, _)| !frame.is_empty()).find_map(|(frame, from)| {
            chain(into).find(|(other, _)| *other == frame).map(|(_, into)| into.inverse() * from)
        })
    }
}

/// A `camera_info` topic.
#[derive(Clone, Copy)]
pub(super) struct Info<'a> {
    pub topic: &'a str,
    /// `None` until it has spoken.
    pub message: Option<&'a Arc<CameraInfo>>,
    /// Whether it is surely its image's.
    pub own: bool,
}

impl<'a> Info<'a> {
    pub fn frame_id(self) -> &'a str {
        self.message.map_or("", |info| frame_name(&info.header.frame_id))
    }
}
