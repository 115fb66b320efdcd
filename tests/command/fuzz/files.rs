//! Images and the text files around them.

use std::fs;

use fathom::Threads;
use fathom::dataset::Dataset;
use fathom::model::Recipe;
use rand::RngExt;

use super::{assert_same, damage, fuzz, garble, noise, one_of, read};
use crate::inputs::{npy, save_snapshot};
use crate::support::Place;

#[test]
fn images() {
    fuzz(1500, |random| {
        let (place, truth) = (Place::new(), noise(random));
        let color = format!("rgb/1.{}", one_of(random, &["png", "ppm", "bmp", "tif", "jpg"]));
        let form = one_of(random, &["png", "tif", "pgm", "npy", "tiff", "raw"]);
        let (depth, (width, height)) =
            (format!("depth/1.{form}"), (truth.bounds().x1, truth.bounds().y1));
        place.save(&truth, &color, "depth/1.png");
        let metres = Vec::from_iter(truth.depth().pixels().iter().map(|&z| f32::from(z) / 1e3));
        match form {
            "npy" => {
                place.write(&depth, npy("<f4", [height, width], bytemuck::cast_slice(&metres)))
            }
            "tiff" => {
                let file = fs::File::create(place.path(&depth)).unwrap();
                let mut encoder = tiff::encoder::TiffEncoder::new(file).unwrap();
                encoder
                    .write_image::<tiff::encoder::colortype::Gray32Float>(
                        width as u32,
                        height as u32,
                        &metres,
                    )
                    .unwrap();
            }
            "raw" => save_snapshot(&place, &truth, "rgb/1", "depth/1"),
            _ => {
                fs::remove_file(place.path("depth/1.png")).unwrap();
                place.save(&truth, &color, &depth);
            }
        }
        place.save_calibration(&truth, "intrinsic.json");
        let mut texts = vec!["intrinsic.json"];
        if form == "raw" {
            texts.extend(["rgb/1_metadata.csv", "depth/1_metadata.csv"]);
        }
        if random.random() {
            place.write("rgb.txt", format!("# colour images\n5.250 {color}\n"));
            place.write("depth.txt", format!("5.262 {depth}\n"));
            texts.extend(["rgb.txt", "depth.txt"]);
        }
        let frames = read(&place.path("rgb")).unwrap();
        if !color.ends_with("jpg") {
            assert_same(&frames[0], &truth);
        }
        let text = one_of(random, &texts);
        let name = one_of(random, &[&color, &depth, &depth, text]);
        let mut bytes = place.read(name);
        let is_text = name == text
            || (["npy", "pgm", "ppm"].contains(&&name[name.len() - 3..]) && random.random());
        (if is_text { garble } else { damage })(random, &mut bytes);
        place.write(name, bytes);
        read(&place.path("rgb")).is_ok()
    });
}

#[test]
fn indexes() {
    let place = Place::new();
    place.write("in/a.png", "");
    fuzz(2000, |random| {
        let letter =
            |random: &mut _| one_of(random, &['a', 'Z', 'é', ',', ';', '"', '\t', '\n', ' ', '1']);
        let label = |_| format!("<{}>", String::from_iter((0..5).map(|_| letter(random))));
        let labels = Vec::from_iter((0..4).map(label));
        let mut builder = csv::WriterBuilder::new();
        builder.delimiter(one_of(random, b",;\t"));
        builder.terminator(one_of(random, &[csv::Terminator::CRLF, csv::Terminator::Any(b'\n')]));
        builder.quote_style(one_of(random, &[csv::QuoteStyle::Always, csv::QuoteStyle::Necessary]));
        let (mut writer, turn) = (builder.from_writer(Vec::new()), random.random_range(0..4));
        let rows = labels.iter().map(|label| ["in/a.png", "IN\\A.PNG", label, "Train"]);
        for mut row in [["Color", "depth", "LABEL", "split"]].into_iter().chain(rows) {
            row.rotate_left(turn);
            writer.write_record(row).unwrap();
        }
        let mut bytes = writer.into_inner().unwrap();
        let open = |bytes: &[u8]| {
            place.write("index.csv", bytes);
            Dataset::open(&place.path("index.csv"), Threads::CURRENT_POOL)
        };
        assert!(open(&bytes).unwrap().samples.iter().map(|sample| &sample.label).eq(&labels));
        garble(random, &mut bytes);
        open(&bytes).inspect_err(|error| assert!(error.to_string().contains("index.csv"))).is_ok()
    });
}

#[test]
fn recipes() {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/models")).unwrap();
    let mut paths = Vec::from_iter(files.map(|entry| entry.unwrap().path()));
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "toml"));
    paths.sort();
    fuzz(2000, |random| {
        let mut bytes = fs::read(&paths[random.random_range(0..paths.len())]).unwrap();
        garble(random, &mut bytes);
        let recipe = Recipe::parse("mine", &String::from_utf8_lossy(&bytes));
        // Whatever is accepted can be written, and reads back the same.
        let again = |recipe: &Recipe| Recipe::parse("mine", &toml::to_string(recipe).unwrap());
        recipe.inspect(|recipe| assert_eq!(*recipe, again(recipe).unwrap())).is_ok()
    });
}
