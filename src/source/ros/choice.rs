//! Which of the published topics to read.

use crate::source::streams::topics::{Role, Stream, role};
use crate::wire::Problem;
use crate::wire::dds::{Delivery, Offer};

/// The namespace itself if it is a camera's, or else those of the cameras below it.
pub(super) fn cameras<'a>(offers: &'a [Offer], namespace: &str) -> Vec<&'a str> {
    let mut cameras: Vec<_> = (offers.iter().filter_map(|offer| role(&offer.topic)))
        .filter_map(|(role, camera)| (role == Role::Image(Stream::Color)).then_some(camera))
        .filter(|camera| {
            camera
                .strip_prefix(namespace)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        })
        .collect();
    cameras.sort_unstable();
    cameras.dedup();
    if cameras.first() == Some(&namespace) {
        cameras.truncate(1);
    }
    cameras
}

/// The fewest topics that give a camera's frames, calibration first. Each costs the driver work.
pub(super) fn topics<'a>(offers: &'a [Offer], camera: &str) -> Result<Vec<&'a Offer>, Problem> {
    let best = |wanted: Role| {
        let camera = if wanted == Role::FrameTree { "" } else { camera };
        let fitting = offers.iter().filter(|offer| role(&offer.topic) == Some((wanted, camera)));
        fitting.min_by_key(|offer| {
            let name = &offer.topic.name;
            // image_transport offers each image in every form, also those that cannot hold it.
            let for_depth = name.ends_with("/compressedDepth");
            let misfit = for_depth == (wanted == Role::Image(Stream::Color));
            (offer.topic.kind != "Image", misfit, name, offer.delivery != Delivery::Latched)
        })
    };
    let mut chosen = vec![best(Role::Lens(Stream::Color))];
    if let Some(aligned) = best(Role::Image(Stream::AlignedDepth)) {
        chosen.extend([best(Role::UnitsPerMetre), Some(aligned)]);
    } else {
        let depth = best(Role::Image(Stream::Depth)).ok_or_else(|| {
            format!(
                "{camera} publishes colour, but neither aligned_depth_to_color/image_raw nor \
                 depth/image_rect_raw"
            )
        })?;
        let pose = best(Role::Pose(Stream::Color)).or_else(|| best(Role::FrameTree));
        chosen.extend([best(Role::Lens(Stream::Depth)), pose, Some(depth)]);
    }
    chosen.push(best(Role::Image(Stream::Color)));
    Ok(chosen.into_iter().flatten().collect())
}

/// Sensor QoS, except for calibration that is sent once and kept.
pub(super) fn delivery(offer: &Offer) -> Delivery {
    match (role(&offer.topic), offer.delivery) {
        (Some((Role::Image(_), _)), _) | (_, Delivery::Sensor | Delivery::Reliable) => {
            Delivery::Sensor
        }
        _ => Delivery::Latched,
    }
}
