//! ROS messages in each container, written here from the formats' definitions.

use std::collections::BTreeMap;
use std::path::Path;

use fathom::Frame;
use rand::RngExt;

use super::{Random, assert_same, damage, fuzz, garble, noise, one_of, read};
use crate::support::Place;

/// A topic, its type, and one message.
type Message = (String, &'static str, Vec<u8>);

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Ros1,
    Little,
    Big,
}

struct Fields(Form, Vec<u8>);

impl Fields {
    fn new(form: Form) -> Self {
        let start = vec![0, u8::from(form == Form::Little), 0, 0];
        Self(form, if form == Form::Ros1 { Vec::new() } else { start })
    }

    fn number<const N: usize>(mut self, mut little_endian: [u8; N]) -> Self {
        if self.0 != Form::Ros1 {
            self.1.resize(4 + (self.1.len() - 4).next_multiple_of(N), 0);
        }
        if self.0 == Form::Big {
            little_endian.reverse();
        }
        self.1.extend(little_endian);
        self
    }

    fn counts(self, counts: &[usize]) -> Self {
        counts.iter().fold(self, |fields, &count| fields.number((count as u32).to_le_bytes()))
    }

    fn reals(self, reals: &[f64]) -> Self {
        reals.iter().fold(self, |fields, real| fields.number(real.to_le_bytes()))
    }

    fn bytes(self, bytes: &[u8]) -> Self {
        let mut fields = self.counts(&[bytes.len()]);
        fields.1.extend(bytes);
        fields
    }

    fn text(self, text: &str) -> Self {
        let end = if self.0 == Form::Ros1 { "" } else { "\0" };
        self.bytes(format!("{text}{end}").as_bytes())
    }

    fn header(self, index: usize, frame: &str) -> Self {
        let sequence = usize::from(self.0 != Form::Ros1);
        self.counts(&[index, 7, index * 30_000_000][sequence..]).text(frame)
    }
}

fn image(random: &mut Random, start: Fields, truth: &Frame, is_color: bool) -> Vec<u8> {
    let (width, height, big) = (truth.bounds().x1, truth.bounds().y1, random.random::<bool>());
    let encodings = if is_color { ["rgb8", "bgr8", "bgra8"] } else { ["16UC1", "16UC1", "32FC1"] };
    let encoding = one_of(random, &encodings);
    let (padding, mut data) = (random.random_range(0..4), Vec::new());
    for (x, y) in (0..height).flat_map(|y| (0..width).map(move |x| (x, y))) {
        let (c, z) = (truth.color()[(x, y)], truth.depth()[(x, y)]);
        let mut pixel = match encoding {
            "rgb8" => vec![c.r, c.g, c.b],
            "bgr8" => vec![c.b, c.g, c.r],
            "bgra8" => vec![c.b, c.g, c.r, 9],
            "16UC1" => z.to_le_bytes().into(),
            _ => (f32::from(z) / 1e3).to_le_bytes().into(),
        };
        if big && !is_color {
            pixel.reverse();
        }
        data.extend(pixel);
        data.resize(data.len() + if x + 1 == width { padding } else { 0 }, 0);
    }
    let described = start.counts(&[height, width]).text(encoding).number([big.into()]);
    described.counts(&[data.len() / height]).bytes(&data).1
}

/// Three frames of `truth` on realsense-ros's or librealsense's topics, and whether they are aligned.
fn messages(random: &mut Random, form: Form, truth: &Frame) -> (Vec<Message>, bool) {
    let (new, mut all) = (|| Fields::new(form), Vec::new());
    let (pinhole, bounds) = (truth.calibration.intrinsics.unwrap(), truth.bounds());
    let [fx, fy, cx, cy] = [pinhole.fx, pinhole.fy, pinhole.cx, pinhole.cy].map(f64::from);
    let layout = random.random_range(0..4);
    let distortion = if layout == 0 { 0.0 } else { 0.01 };
    let info = |frame| {
        let model = new().header(0, frame).counts(&[bounds.y1, bounds.x1]).text("plumb_bob");
        let k =
            model.counts(&[5]).reals(&[distortion; 5]).reals(&[fx, 0., cx, 0., fy, cy, 0., 0., 1.]);
        k.reals(&[0.0; 21]).counts(&[0; 6]).number([0]).1
    };
    let (shift, mut topics) = (
        [0.01, 0., 0., 0., 0., 0., 1.],
        ["/c/color/image_raw", "/c/depth/image_rect_raw"].map(String::from),
    );
    if layout != 1 {
        all.push(("/c/color/camera_info".into(), "CameraInfo", info("color")));
        all.push(("/c/depth/camera_info".into(), "CameraInfo", info("depth")));
    }
    match layout {
        0 => topics[1] = "/c/aligned_depth_to_color/image_raw".into(),
        1 => {
            let streams = ["/device_0/sensor_1/Color_0", "/device_0/sensor_0/Depth_0"];
            topics = streams.map(|stream| format!("{stream}/image/data"));
            let either = |kind, bytes, text: &str| match form {
                Form::Ros1 => (kind, bytes),
                _ => ("String", new().text(text).1),
            };
            let (width, height) = (bounds.x1, bounds.y1);
            let lens = format!(
                "width={width};height={height};fx={fx};fy={fy};ppx={cx};ppy={cy};model=Brown Conrady;coeffs=0.1,0,0,0,0"
            );
            let pose = "rotation=1,0,0,0,1,0,0,0,1;translation=0.01,0,0";
            let mut add = |topic, (kind, bytes)| all.push((topic, kind, bytes));
            for stream in streams {
                add(format!("{stream}/info/camera_info"), either("CameraInfo", info(""), &lens));
                add(format!("{stream}/tf/0"), either("Transform", new().reals(&shift).1, pose));
            }
            let unit = either("Float32", 0.001f32.to_le_bytes().into(), "0.001");
            add("/device_0/sensor_0/option/Depth Units/value".into(), unit);
        }
        2 => {
            let start = if form == Form::Ros1 { new().header(0, "") } else { new() };
            let pose = start.reals(&[1., 0., 0., 0., 1., 0., 0., 0., 1., 0.01, 0., 0.]).1;
            all.push(("/c/extrinsics/depth_to_color".into(), "Extrinsics", pose));
        }
        _ => {
            let link = |tree: Fields, child| tree.header(0, "base").text(child).reals(&shift);
            let tree = link(link(new().counts(&[2]), "color"), "depth").1;
            all.push(("/tf_static".into(), "TFMessage", tree));
        }
    }
    let compressed = layout != 1 && random.random_bool(0.2);
    for index in 0..3 {
        for (topic, is_color) in topics.iter().zip([true, false]) {
            let start = new().header(index, "color");
            all.push(if compressed {
                let (format, before) =
                    if is_color { ("png", 0) } else { ("16UC1; compressedDepth", 12) };
                let data = [vec![0; before], png(truth, is_color)].concat();
                (
                    format!("{topic}/compressed"),
                    "CompressedImage",
                    start.text(format).bytes(&data).1,
                )
            } else {
                (topic.clone(), "Image", image(random, start, truth, is_color))
            });
        }
    }
    (all, layout == 0)
}

fn png(frame: &Frame, is_color: bool) -> Vec<u8> {
    let (pixels, kind) = match is_color {
        true => (bytemuck::cast_slice(frame.color().pixels()), image::ColorType::Rgb8),
        false => (bytemuck::cast_slice(frame.depth().pixels()), image::ColorType::L16),
    };
    let (mut file, size) = (std::io::Cursor::new(Vec::new()), frame.bounds());
    let (width, height) = (size.x1 as u32, size.y1 as u32);
    image::write_buffer_with_format(
        &mut file,
        pixels,
        width,
        height,
        kind,
        image::ImageFormat::Png,
    )
    .unwrap();
    file.into_inner()
}

fn bag(messages: &[Message], lz4: bool) -> Vec<u8> {
    let fields = |pairs: &[(&str, &[u8])]| {
        let add = |all: Fields, (name, value): &(&str, &[u8])| {
            all.bytes(&[name.as_bytes(), b"=", value].concat())
        };
        pairs.iter().fold(Fields::new(Form::Ros1), add).1
    };
    let record = |header: &[(&str, &[u8])], data: &[u8]| {
        Fields::new(Form::Ros1).bytes(&fields(header)).bytes(data).1
    };
    let mut chunk = Vec::new();
    for (id, (topic, kind, bytes)) in (0u32..).zip(messages) {
        let conn = ("conn", &id.to_le_bytes()[..]);
        let details = fields(&[("type", format!("package/{kind}").as_bytes())]);
        chunk.extend(record(&[("op", &[7]), conn, ("topic", topic.as_bytes())], &details));
        chunk.extend(record(&[("op", &[2]), conn, ("time", &[0; 8])], bytes));
    }
    if lz4 {
        let mut encoder = lz4::EncoderBuilder::new().build(Vec::new()).unwrap();
        std::io::Write::write_all(&mut encoder, &chunk).unwrap();
        chunk = encoder.finish().0;
    }
    let header = [("op", &[5][..]), ("compression", if lz4 { b"lz4" } else { b"none" })];
    [b"#ROSBAG V2.0\n".into(), record(&header, &chunk), record(&[("op", &[6])], &[])].concat()
}

fn mcap(messages: &[Message], form: Form, random: &mut Random) -> Vec<u8> {
    let compression =
        one_of(random, &[None, None, Some(mcap::Compression::Lz4), Some(mcap::Compression::Zstd)]);
    let options = mcap::WriteOptions::new().compression(compression).use_chunks(random.random());
    let mut file = std::io::Cursor::new(Vec::new());
    let mut writer = options.calculate_chunk_crcs(random.random()).create(&mut file).unwrap();
    for (topic, kind, bytes) in messages {
        let schema = writer.add_schema(&format!("package/msg/{kind}"), "ros2msg", &[]).unwrap();
        let encoding = if form == Form::Ros1 { "ros1" } else { "cdr" };
        let channel_id = writer.add_channel(schema, topic, encoding, &BTreeMap::new()).unwrap();
        let header =
            mcap::records::MessageHeader { channel_id, sequence: 0, log_time: 0, publish_time: 0 };
        writer.write_to_known_channel(&header, bytes).unwrap();
    }
    writer.finish().unwrap();
    drop(writer);
    file.into_inner()
}

fn db3(messages: &[Message], path: &Path) -> Vec<u8> {
    std::fs::write(path, "").unwrap();
    let database = rusqlite::Connection::open(path).unwrap();
    let tables = "PRAGMA page_size = 512; PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF; BEGIN;
        CREATE TABLE topics(id INTEGER PRIMARY KEY, name TEXT, type TEXT);
        CREATE TABLE messages(id INTEGER PRIMARY KEY, topic_id INTEGER, timestamp INTEGER, data BLOB)";
    database.execute_batch(tables).unwrap();
    for (id, (topic, kind, bytes)) in (1..).zip(messages) {
        database
            .execute(
                "INSERT INTO topics VALUES (?, ?, ?)",
                (id, topic, format!("package/msg/{kind}")),
            )
            .unwrap();
        database.execute("INSERT INTO messages VALUES (?1, ?1, 0, ?2)", (id, bytes)).unwrap();
    }
    database.execute_batch("COMMIT").unwrap();
    std::fs::read(path).unwrap()
}

#[test]
fn recordings() {
    let place = Place::new();
    fuzz(1500, |random| {
        let (truth, form) = (noise(random), one_of(random, &[Form::Ros1, Form::Little, Form::Big]));
        let (mut messages, aligned) = messages(random, form, &truth);
        // The contents say which container it is.
        let (path, own) = (place.path("case.bag"), random.random());
        let contain = |random: &mut Random, messages: &[Message]| match (own, form) {
            (true, Form::Ros1) => bag(messages, random.random()),
            (true, _) => db3(messages, &path),
            (false, _) => mcap(messages, form, random),
        };
        let mut bytes = contain(random, &messages);
        place.write("case.bag", &bytes);
        let frames = read(&path).unwrap();
        assert_eq!(Vec::from_iter(frames.iter().map(|f| f.stamp_ns / 10_000_000)), [700, 703, 706]);
        for frame in &frames {
            assert_eq!(frame.color(), truth.color());
            if aligned {
                assert_same(frame, &truth);
            }
        }
        if random.random() {
            damage(random, &mut bytes);
        } else {
            let [one, other] = [(); 2].map(|()| random.random_range(0..messages.len()));
            match (random.random_range(0..8), &mut messages[one]) {
                (0, _) => drop(messages.remove(one)),
                (1, _) => messages.swap(one, other),
                (_, (_, "String", text)) => {
                    let mut words = text[8..text.len() - 1].to_vec();
                    garble(random, &mut words);
                    *text = Fields::new(form).text(&String::from_utf8_lossy(&words)).1;
                }
                (_, (.., message)) => damage(random, message),
            }
            bytes = contain(random, &messages);
        }
        place.write("case.bag", &bytes);
        read(&path)
            .inspect_err(|error| assert!(error.to_string().contains("case.bag"), "{error}"))
            .is_ok()
    });
}
