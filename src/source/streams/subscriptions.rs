//! Choosing among live topics, of which only names and types are known until they are read.

use std::sync::Arc;

use super::choice::{self, Candidate, Placement};
use super::message::{EXTRINSICS_SUFFIX, Role, UNITS_TOPIC};
use super::names::Name;
use super::pixels::Content;
use super::{Chosen, Streams};
use crate::wire::Topic;

impl Streams {
    /// The cameras among the `offered` topics: `namespace` itself if it is one, or else those below.
    pub fn cameras(&mut self, offered: &[&Arc<Topic>], namespace: &str) -> Vec<Chosen> {
        let (color, depth) = (&self.settings.color, &self.settings.depth);
        let is_named = |name: Name| color.iter().chain(depth).any(|named| name.answers_to(named));
        let in_reach = |topic: &&Arc<Topic>| {
            let name = Name(&topic.name);
            name.below(namespace).is_some()
                || is_named(name)
                || Role::of(topic) == Some(Role::CameraInfo)
        };
        self.catalogue.keep_to(&offered.iter().copied().filter(in_reach).collect::<Vec<_>>());
        let mut cameras: Vec<_> =
            choice::cameras(&self.catalogue, &self.settings).into_iter().map(Chosen::of).collect();
        cameras.sort_by(|a, b| a.camera.cmp(&b.camera));
        if !namespace.is_empty() && cameras.first().is_some_and(|first| first.camera == namespace) {
            cameras.truncate(1);
        }
        cameras
    }

    /// Whether `topic` is among the fewest that give frames. Each costs the driver work.
    pub fn needs(&self, topic: &Topic) -> bool {
        let Some(camera) = self.candidate() else {
            // Names have shown no camera, so the images must say what they are.
            let unknown =
                |content: &Option<Content>| matches!(content, None | Some(Content::Unusable(_)));
            let image = self.catalogue.image(&topic.name);
            return topic.kind == "Image" && image.is_some_and(|image| unknown(&image.content));
        };
        let is_apart = !matches!(camera.placement(), Placement::Aligned | Placement::SameFrame);
        match Role::of(topic) {
            Some(Role::Image | Role::Rgbd) => {
                [camera.color, camera.depth].iter().any(|own| own.carrier.name == topic.name)
            }
            Some(Role::CameraInfo) => needed_infos(camera).any(|info| info == topic.name),
            Some(Role::Pose) => {
                is_apart && topic.name == format!("{}{EXTRINSICS_SUFFIX}", camera.camera())
            }
            Some(Role::FrameTree) => is_apart,
            Some(Role::DepthUnit) => {
                Name(&camera.depth.name).parent().0 == Name(UNITS_TOPIC).parent().0
            }
            None => false,
        }
    }

    /// Whether the calibration that is on offer has come.
    pub fn is_calibrated(&self) -> bool {
        self.candidate().is_some_and(|camera| {
            let heard = camera.infos().into_iter().flatten().all(|info| info.message.is_some());
            let awaited = camera.infos()[0].is_none() && needed_infos(camera).next().is_some();
            heard && !awaited && camera.placement() != Placement::Unknown
        })
    }

    /// Notes that `topic` has been listened to in vain, so that another may take its place.
    pub fn give_up_on(&mut self, topic: &str) {
        let images = self.catalogue.images.iter_mut().filter(|image| image.carrier.name == topic);
        images.for_each(|image| image.silent = image.content.is_none());
    }
}

/// The images' own `camera_info`, or all of the camera's until one turns out to describe colour.
fn needed_infos(camera: Candidate<'_>) -> impl Iterator<Item = &str> {
    let infos = camera.infos();
    let near = camera.catalogue.all_infos().filter(move |info| {
        infos[0].is_none()
            && info.message.is_none()
            && Name(info.topic).below(camera.camera()).is_some()
    });
    infos.into_iter().flatten().chain(near).map(|info| info.topic)
}
