//! Frames as people bring them. `tests/peers/test_inputs.py` has those that NumPy and OpenCV write.

use fathom::Frame;
use fathom::frame::{Calibration, DepthImage, DepthScale, Rect};
use serde_json::json;

use crate::support::{Place, table};

/// A `.npy` file of rows and columns.
pub fn npy(kind: &str, [rows, columns]: [usize; 2], values: &[u8]) -> Vec<u8> {
    let fields =
        format!("{{'descr': '{kind}', 'fortran_order': False, 'shape': ({rows}, {columns}), }}");
    [b"\x93NUMPY\x01\x00\x76\x00", format!("{fields:117}\n").as_bytes(), values].concat()
}

/// What the RealSense Viewer saves beside its two PNGs.
pub fn save_snapshot(place: &Place, frame: &Frame, color: &str, depth: &str) {
    place.write(&format!("{depth}.raw"), bytemuck::cast_slice(frame.depth().pixels()));
    for name in [color, depth] {
        place.write(&format!("{name}_metadata.csv"), metadata(frame));
    }
}

fn metadata(frame: &Frame) -> String {
    let (Rect { x1, y1, .. }, pinhole) = (frame.bounds(), frame.calibration.intrinsics.unwrap());
    let [fx, fy, cx, cy] = [pinhole.fx, pinhole.fy, pinhole.cx, pinhole.cy];
    format!(
        "Frame Info: \nFrame Number,9\nResolution x,{x1}\nResolution y,{y1}\n\nIntrinsic:,\n\
         Fx,{fx:.6}\nFy,{fy:.6}\nPPx,{cx:.6}\nPPy,{cy:.6}\nDistorsion,Brown Conrady\n"
    )
}

fn frames(place: &Place, source: &str) -> Vec<Frame> {
    let mut source =
        fathom::source::open(place.path(source).to_str().unwrap(), &Default::default()).unwrap();
    std::iter::from_fn(|| source.next_frame().unwrap()).collect()
}

/// A small frame whose depth is all `z`.
fn flat(z: u16) -> Frame {
    let small = table().crop(Rect { x0: 300, y0: 300, x1: 316, y1: 312 }).unwrap();
    Frame::new(small.color().clone(), DepthImage::from_fn(16, 12, |_, _| z), small.calibration)
        .unwrap()
}

#[test]
fn tum_frames_are_paired_and_ordered_by_their_listed_stamps() {
    let place = Place::new();
    // Neither the names nor their order say which belong together.
    for (name, z) in [("a", 3000), ("b", 1000), ("c", 2000), ("d", 4000)] {
        place.save(&flat(z), &format!("tum/rgb/{name}.png"), &format!("tum/depth/{name}.png"));
    }
    let color =
        "# color images\r\n10.5 rgb/a.png\r\n10.25 rgb/b.png\r\n\r\n11 rgb/c.png\r\n12 rgb/d.png";
    place.write("tum/rgb.txt", color);
    let depth = "10.26 depth/c.png\n10.49\tdepth\\a.png\n10.515 depth/b.png\n11.01 depth/d.png\n12 depth/gone.png";
    place.write("tum/depth.txt", depth);
    let read = frames(&place, "tum");
    let pairs = read.iter().map(|frame| (frame.name.as_deref().unwrap(), frame.depth()[(0, 0)]));
    assert_eq!(Vec::from_iter(pairs), [("b.png", 2000), ("a.png", 3000), ("c.png", 4000)]);
    assert_eq!(read[0].calibration.depth_scale, DepthScale::new(5000.0).ok());
    assert!(place.run("run tum --scene none").1.contains("1 colour images with no depth"));
    place.write("tum/depth.txt", "# stamp file\n10,26 depth/c.png");
    place.refuses("run tum", 1, &["depth.txt", "line 2"]);
}

#[test]
fn open3d_folders_are_read_among_stray_files() {
    let (place, frame) = (Place::new(), flat(900));
    for number in ["00010", "00009"] {
        place.save(&frame, &format!("o3d/color/{number}.JPG"), &format!("o3d/depth/{number}.png"));
    }
    for stray in
        [".DS_Store", "color/._00009.JPG", "depth/Thumbs.db", "notes.txt", ".git/a-color.png"]
    {
        place.write(&format!("o3d/{stray}"), "stray");
    }
    for link in ["o3d/color/.#00009.JPG", "o3d/latest"] {
        std::os::unix::fs::symlink("nowhere", place.path(link)).unwrap();
    }
    for matrix in
        [json!([600, 0, 0, 0, 601, 0, 8, 6, 1]), json!([[600, 0, 8], [0, 601, 6], [0, 0, 1]])]
    {
        let stated =
            json!({"device_name": "D435", "depth_scale": 999.9, "intrinsic_matrix": matrix});
        place.write("o3d/camera_intrinsic.json", format!("\u{feff}{stated}"));
        let read = frames(&place, "o3d");
        assert_eq!((read.len(), read[0].name.as_deref()), (2, Some("00009.JPG")));
        let pinhole = read[1].camera("a test").unwrap().intrinsics;
        assert_eq!([pinhole.fy, pinhole.cx, pinhole.cy], [601.0, 8.0, 6.0]);
    }
}

#[test]
fn a_viewer_snapshot_is_read_from_its_raw_file_and_never_from_its_preview() {
    let (place, frame) = (Place::new(), table());
    place.save_scene("clean", &frame);
    place.write("shot/my desk_Color.png", place.read("clean/1-color.png"));
    place.write("shot/my desk_Depth.png", place.read("clean/1-color.png"));
    place.refuses("run shot", 1, &["my desk_Depth.png", "a coloured picture"]);
    save_snapshot(&place, &frame, "shot/my desk_Color", "shot/my desk_Depth");
    place.refuses("run shot --scene none", 1, &["--depth-scale"]);
    let objects = |line| place.json(line)[0]["objects"].take();
    let clean = objects("run clean --scene none");
    assert_eq!(objects("run shot --scene none --depth-scale 1000"), clean);

    // A depth camera that sees farther to the left and above.
    let wide = DepthImage::from_fn(700, 500, |x, y| match (x.checked_sub(60), y.checked_sub(20)) {
        (Some(x), Some(y)) => frame.depth()[(x, y)],
        _ => 500,
    });
    let mut pinhole = frame.calibration.intrinsics.unwrap();
    (pinhole.cx, pinhole.cy) = (pinhole.cx + 60.0, pinhole.cy + 20.0);
    let calibration = Calibration { intrinsics: Some(pinhole), depth_scale: None };
    let wide = Frame::new(
        fathom::frame::ColorImage::from_fn(700, 500, |_, _| [0; 3].into()),
        wide,
        calibration,
    )
    .unwrap();
    save_snapshot(&place, &wide, "unused", "shot/my desk_Depth");
    let aligned = &frames(&place, "shot")[0];
    let near = |(a, b): &(&u16, &u16)| a.abs_diff(**b) < 30;
    let agreeing = aligned.depth().pixels().iter().zip(frame.depth().pixels()).filter(near).count();
    assert!(agreeing > 640 * 480 * 9 / 10, "{agreeing}");
    assert!(place.run("run shot --objects none").1.contains("roughly aligned"));
    std::fs::remove_file(place.path("shot/my desk_Depth_metadata.csv")).unwrap();
    place.refuses("run shot", 1, &["my desk_Depth.raw", "_metadata.csv"]);
}

#[test]
fn a_pgm_keeps_its_values_whatever_its_greatest_one_is() {
    let place = Place::new();
    place.save(&flat(1), "1-color.png", "spare/depth.png");
    let values = Vec::from_iter((0..192u16).map(|n| n * 21));
    let binary = Vec::from_iter(values.iter().flat_map(|z| z.to_be_bytes()));
    let text = String::from_iter(values.iter().map(|z| format!("{z} ")));
    for greatest in [4011, 4095, 10_000, 65_535] {
        for (kind, body) in [("P5", &binary[..]), ("P2", text.as_bytes())] {
            place.write(
                "1-depth.pgm",
                [format!("{kind}\n# mm\n16 12\n{greatest}\n").as_bytes(), body].concat(),
            );
            assert_eq!(
                frames(&place, "1-color.png")[0].depth().pixels(),
                values,
                "{kind} {greatest}"
            );
        }
    }
}

#[test]
fn an_index_from_windows_or_a_mac_finds_its_files_and_keeps_one_class() {
    let place = Place::new();
    place.save(&flat(900), "set/Cafe\u{301}/My Cup.PNG", "set/Cafe\u{301}/z.png");
    let rows =
        "café\\my cup.png;.\\CAFÉ\\Z.png;café\r\nCafe\u{301}/My Cup.PNG;Café/z.png;cafe\u{301}";
    place.write("set/Index.CSV", format!("sep=;\r\ncolor;depth;label\r\n{rows}"));
    assert_eq!(place.json("inspect set")[0]["labels"], json!({"café": 2}));
    place.write("set/Index.CSV", format!("color;depth;label\n{rows}\ncafé/z.png;café/z.png;Café"));
    assert!(place.run("inspect set").1.contains("two classes"));
}

#[test]
fn a_misspelt_key_is_named_in_every_table() {
    let place = Place::new();
    for table in ["", "[finder]", "[camera]", "[[camera.faults]]"] {
        place.write("settings.toml", format!("{table}\nmispelt = 1"));
        place.refuses("run sim --config settings.toml", 1, &["settings.toml", "mispelt"]);
    }
    for (base, tables) in [
        ("object", "backbone input input.depth branches head augment train"),
        ("zaki2017", "head"),
        ("yu2012", "head sparse sparse.first sparse.second"),
    ] {
        for table in tables.split(' ').map(|table| format!("[{table}]")).chain([String::new()]) {
            place.write("recipe.toml", format!("base = '{base}'\n{table}\nmispelt = 1"));
            place.refuses("fit sim -o m.onnx --recipe recipe.toml", 1, &["recipe.toml", "mispelt"]);
        }
    }
}

#[test]
fn a_damaged_pair_costs_only_itself() {
    let place = Place::new();
    for number in 0..5 {
        place.save(
            &flat(900),
            &format!("set/{number}-color.png"),
            &format!("set/{number}-depth.png"),
        );
    }
    for name in ["set/0-color.png", "set/3-depth.png"] {
        place.write(name, &place.read(name)[..50]);
    }
    let names = frames(&place, "set").into_iter().map(|frame| frame.name.unwrap());
    assert_eq!(Vec::from_iter(names), ["1-color.png", "2-color.png", "4-color.png"]);
    let log = place.run("run set --scene none --objects none --health health.json").1;
    assert!(log.contains("0-color.png") && log.contains("3-depth.png"), "{log}");
    let health: serde_json::Value = serde_json::from_slice(&place.read("health.json")).unwrap();
    assert_eq!((&health["results"], &health["dropped"]), (&3.into(), &2.into()));
    place.refuses("run set/3-color.png", 1, &["3-depth.png", "cut short"]);
}

#[test]
fn calibration_is_read_as_bop_ros_and_opencv_write_it() {
    let [k, d] = ["[20, 0, 8.5, 0, 21., 6, 0, 0, 1]", "[0.1, -2e-2, 0., 0, 0]"];
    let sized = "image_width: 16\nimage_height: 12\n";
    for (name, text) in [
        (
            "ost.yaml",
            format!(
                "{sized}camera_matrix:\n  rows: 3\n  data: {k}\ndistortion_model: plumb_bob\ndistortion_coefficients:\n  data: {d}"
            ),
        ),
        (
            "camera_info.yml",
            format!(
                "%YAML:1.0\n---\n{sized}camera_matrix: !!opencv-matrix\n  dt: d\n  data: {k}\ndistortion_coefficients: !!opencv-matrix\n  data: {d}"
            ),
        ),
        (
            "Camera_Info.yaml",
            format!(
                "header:\r\n  frame_id: a\r\nheight: 12\r\nwidth: 16\r\nD: {d}\r\nK: {k}\r\n---\r\n"
            ),
        ),
    ] {
        let place = Place::new();
        place.save(&flat(900), "set/rgb/1.png", "set/depth/1.png");
        place.write(&format!("set/{name}"), &text);
        let lens = frames(&place, "set")[0].calibration.intrinsics.unwrap();
        assert_eq!([lens.fx, lens.fy, lens.cx, lens.cy], [20.0, 21.0, 8.5, 6.0], "{name}");
        assert_eq!(lens.distortion.parts().1, [0.1, -0.02, 0.0, 0.0, 0.0], "{name}");
        place.write(&format!("set/{name}"), text.replace(": 16", ": 64"));
        place.refuses("run set", 1, &[name, "64x12"]);
        place.write(&format!("set/{name}"), "- ".repeat(100_000));
        place.refuses("run set", 1, &[name, "nested"]);
    }
    let place = Place::new();
    for number in [3, 4] {
        place.save(
            &flat(900),
            &format!("bop/rgb/{number:06}.png"),
            &format!("bop/depth/{number:06}.png"),
        );
    }
    let entry = |fx, millimetres| json!({"cam_K": [fx, 0, 8, 0, 20, 6, 0, 0, 1], "depth_scale": millimetres});
    place.write(
        "bop/scene_camera.json",
        json!({"3": entry(30, 0.1), "4": entry(40, 1.0)}).to_string(),
    );
    let cameras = frames(&place, "bop").into_iter().map(|frame| frame.camera("a test").unwrap());
    let read = cameras.map(|camera| (camera.intrinsics.fx, camera.depth_scale.units_per_metre()));
    assert_eq!(Vec::from_iter(read), [(30.0, 10_000.0), (40.0, 1000.0)]);
    place.write("bop/scene_camera.json", json!({"4": entry(40, 1.0)}).to_string());
    place.refuses("run bop", 1, &["scene_camera.json", "000003.png"]);
}
