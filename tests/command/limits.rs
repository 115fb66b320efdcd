//! Input past each limit of `docs/limits.md` is refused under a cap on memory.

use std::fs::File;
use std::process::Command;

use crate::inputs::npy;
use crate::support::{Place, refused, table};

/// The command fails with `words`, with no more than 200 MB to write to.
fn refuses(place: &Place, line: &str, words: &[&str]) {
    let mut capped = Command::new("bash");
    capped.current_dir(place.path("."));
    capped.args(["-c", "ulimit -d 200000; exec \"$@\" --threads 2", "bash"]);
    refused(capped.arg(env!("CARGO_BIN_EXE_fathom")).args(line.split(' ')), 1, words);
}

/// A file that starts with `start`, and whose other bytes take no room on disk.
fn sparse(place: &Place, name: &str, start: &[u8], mebibytes: u64) {
    place.write(name, start);
    File::options().write(true).open(place.path(name)).unwrap().set_len(mebibytes << 20).unwrap();
}

#[test]
fn images() {
    let place = Place::new();
    place.save_scene("clean", &table());
    let mut tiff = std::io::Cursor::new(Vec::new());
    let mut encoder = tiff::encoder::TiffEncoder::new(&mut tiff).unwrap();
    encoder.write_image::<tiff::encoder::colortype::Gray32Float>(8193, 1, &[1.0; 8193]).unwrap();
    image::GrayImage::new(1, 8193).save(place.path("tall.png")).unwrap();
    for (extension, bytes, word) in [
        ("png", place.read("tall.png"), "8192 pixels"),
        ("pgm", b"P5 60000 60000 65535\n".into(), "8192 pixels"),
        ("tif", tiff.into_inner(), "8192 pixels"),
        ("npy", npy("<f8", [60_000, 60_000], &[]), "8192 pixels"),
        ("npy", npy("<f8", [8192, 8192], &[]), "cut short"),
    ] {
        let name = format!("{extension}/1-depth.{extension}");
        place.write(&format!("{extension}/1-color.png"), place.read("clean/1-color.png"));
        place.write(&name, bytes);
        refuses(&place, &format!("run {extension} --scene none"), &[&name, word]);
    }
    sparse(&place, "png/1-depth.png", b"", 513);
    refuses(&place, "run png --scene none", &["1-depth.png", "512 MiB"]);
}

#[test]
fn text_files() {
    let place = Place::new();
    place.save_scene("set", &table());
    sparse(&place, "big.toml", b"", 2);
    refuses(&place, "run sim --config big.toml", &["big.toml", "1 MiB"]);
    refuses(&place, "run sim --config /dev/zero", &["/dev/zero", "1 MiB"]);
    refuses(&place, "fit set -o m.onnx --recipe big.toml", &["big.toml", "1 MiB"]);
    sparse(&place, "set/intrinsic.json", b"", 2);
    refuses(&place, "run set --scene none", &["intrinsic.json", "1 MiB"]);
    sparse(&place, "set/index.csv", b"", 257);
    refuses(&place, "inspect set", &["index.csv", "256 MiB"]);
}

#[test]
fn models_and_classes() {
    let place = Place::new();
    sparse(&place, "big.onnx", b"", 1025);
    refuses(&place, "inspect big.onnx", &["big.onnx", "1024 MiB"]);
    sparse(&place, "big.onnx", b"", 1000);
    refuses(&place, "inspect big.onnx", &["big.onnx", "memory"]);
    // A graph of 4 MiB of empty nodes.
    place.write("nodes.onnx", [&b"\x3a\x80\x80\x80\x02"[..], &b"\x0a\0".repeat(2 << 20)].concat());
    refuses(&place, "inspect nodes.onnx", &["nodes.onnx", "500000 fields"]);
    place.write("labels.txt", "one\nother");
    refuses(
        &place,
        "import nodes.onnx --labels labels.txt --recipe scene -o m.onnx",
        &["500000 fields"],
    );

    place.save_scene("set", &table());
    place.save_small_recipe("");
    let rows =
        String::from_iter((0..10_001).map(|class| format!("1-color.png,1-depth.png,{class}\n")));
    place.write("set/index.csv", format!("color,depth,label\n{rows}"));
    refuses(&place, "fit set -o m.onnx --recipe small.toml", &["10001 labels", "10000"]);
}

#[test]
fn messages_in_recordings() {
    let (place, over) = (Place::new(), (256u32 << 20) + 1);
    sparse(&place, "big.bag", &[&b"#ROSBAG V2.0\n"[..], &over.to_le_bytes()].concat(), 300);
    refuses(&place, "inspect big.bag", &["big.bag", "256 MiB"]);
    sparse(&place, "big.mcap", &[mcap::MAGIC, &[5], &u64::from(over).to_le_bytes()].concat(), 300);
    refuses(&place, "inspect big.mcap", &["big.mcap", "256 MiB"]);
    // A length within the limit claims no memory until its bytes come.
    place.write("cut.bag", [&b"#ROSBAG V2.0\n"[..], &(over - 1).to_le_bytes()].concat());
    refuses(&place, "inspect cut.bag", &["cut.bag", "ends early"]);
    place.write("cut.mcap", [mcap::MAGIC, &[5], &u64::from(over - 100).to_le_bytes()].concat());
    refuses(&place, "inspect cut.mcap", &["cut.mcap", "cut short"]);
    let schema = [&[3], &6u64.to_le_bytes()[..], &[1, 0, 255, 255, 255, 255]].concat();
    place.write("name.mcap", [mcap::MAGIC, &schema].concat());
    refuses(&place, "inspect name.mcap", &["name.mcap", "too short"]);
}
