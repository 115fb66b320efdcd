//! What a topic's name hints at. Types, encodings and frames say more, and count first.

const COLOR_WORDS: [&str; 3] = ["color", "colour", "rgb"];
/// Images that are encoded like depth or like grey pictures, and are neither.
const OTHER_WORDS: [&str; 15] = [
    "amplitude",
    "conf",
    "confidence",
    "disparity",
    "infra",
    "infrared",
    "instance",
    "intensity",
    "ir",
    "labels",
    "mask",
    "normals",
    "segmentation",
    "semantic",
    "thermal",
];
/// What drivers call an image that is simply the camera's, with nothing drawn on it.
const PLAIN_WORDS: [&str; 11] =
    ["color", "colour", "data", "depth", "image", "img", "mono", "raw", "rect", "rectified", "rgb"];
/// What image_transport adds to a topic's name.
const TRANSPORTS: [&str; 3] = ["compressed", "compressedDepth", "zstd"];

/// A topic's name, or a part of one.
#[derive(Clone, Copy)]
pub(super) struct Name<'a>(pub &'a str);

impl<'a> Name<'a> {
    fn words(self) -> impl Iterator<Item = &'a str> {
        self.0.split(|letter: char| !letter.is_ascii_alphabetic()).filter(|word| !word.is_empty())
    }

    fn has(self, wanted: &[&str]) -> bool {
        self.words().any(|word| wanted.iter().any(|own| word.eq_ignore_ascii_case(own)))
    }

    /// Whether its last part is a usual one for a camera's own image.
    pub fn is_plain(self) -> bool {
        Name(self.last()).words().all(|word| Name(word).has(&PLAIN_WORDS))
    }

    /// How many words, such as `left` or `front`, mark both as one camera's.
    pub fn words_shared_with(self, other: Self) -> usize {
        self.words().filter(|word| !Name(word).has(&PLAIN_WORDS) && other.has(&[word])).count()
    }

    pub fn first(self) -> Self {
        Self(self.0.split('/').next().unwrap_or_default())
    }

    pub fn says_color(self) -> bool {
        self.has(&COLOR_WORDS)
    }

    pub fn says_depth(self) -> bool {
        self.words()
            .any(|word| word.get(..5).is_some_and(|start| start.eq_ignore_ascii_case("depth")))
    }

    pub fn says_neither(self) -> bool {
        self.has(&OTHER_WORDS)
    }

    /// As `aligned_depth_to_color` and `depth_to_rgb` do.
    pub fn says_drawn_into_color(self) -> bool {
        self.words().zip(self.words().skip(1)).any(|(a, b)| a == "to" && Name(b).says_color())
    }

    pub fn says_registered(self) -> bool {
        self.says_drawn_into_color() || (self.has(&["aligned", "registered"]) && !self.has(&["to"]))
    }

    /// realsense-ros's `image_rect_raw` is as the camera sends it, with whatever distortion it has.
    pub fn says_rectified(self) -> bool {
        self.has(&["rect", "rectified"]) && !self.has(&["raw"])
    }

    /// Whether it is one of librealsense's own.
    pub fn is_native(self) -> bool {
        self.0.starts_with("/device_") && self.0.contains("/sensor_")
    }

    pub fn parent(self) -> Self {
        Self(self.0.rsplit_once('/').map_or("", |(parent, _)| parent))
    }

    pub fn last(self) -> &'a str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    /// The image's own name, whichever transport carries it.
    pub fn base(self) -> Self {
        if TRANSPORTS.contains(&self.last()) { self.parent() } else { self }
    }

    /// The rest of the name, if it is in or below `namespace`.
    pub fn below(self, namespace: &str) -> Option<Self> {
        let rest = self.0.strip_prefix(namespace)?;
        (rest.is_empty() || rest.starts_with('/')).then(|| Self(rest.trim_start_matches('/')))
    }

    /// Whether this is what a person means by `typed`.
    pub fn answers_to(self, typed: &str) -> bool {
        [self, self.base()].iter().any(|own| own.0.trim_matches('/') == typed.trim_matches('/'))
    }

    /// The namespace of the camera that would publish both images.
    pub fn camera_with(self, other: Self) -> &'a str {
        let mut camera = self.base().parent();
        let is_stream = |name: Self| {
            name.last() == "depth" || Name(name.last()).has(&["aligned", "registered", "to"])
        };
        while !camera.0.is_empty()
            && (other.base().parent().below(camera.0).is_none() || is_stream(camera))
        {
            camera = camera.parent();
        }
        camera.0
    }
}
