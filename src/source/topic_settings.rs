//! The settings that name topics.

use serde::Deserialize;

/// Names the ROS topics to read, live or in a recording. What is not named is chosen.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TopicSettings {
    /// The colour images, or a topic of RGB-D messages.
    pub color: Option<String>,
    /// The depth images.
    pub depth: Option<String>,
    /// The colour camera's `camera_info`.
    pub color_info: Option<String>,
    /// The depth camera's.
    pub depth_info: Option<String>,
    /// Whether depth is already aligned to colour, where the messages do not show it rightly.
    pub aligned: Option<bool>,
}
