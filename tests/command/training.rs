//! `fathom train`.

use crate::support::Place;

#[cfg(not(feature = "train"))]
#[test]
fn a_build_without_the_trainer_says_how_to_get_it() {
    Place::new().refuses("train sim -o m.onnx", 1, &["--features train"]);
}

#[cfg(feature = "train")]
mod with_the_trainer {
    use super::Place;
    use crate::support::{refused, with_real_data};

    const HANDS: &str = "data/hands --intrinsics 570,570,60,60 --depth-scale 1000";

    #[test]
    fn a_run_that_diverges_keeps_its_checkpoint_and_carries_on_at_a_lower_rate() {
        let place = Place::new();
        place.save_small_recipe("");
        let train = "train sim -o m.onnx --recipe small.toml --device cpu --epochs 2";
        place.refuses(&format!("{train} --rate 1e30"), 1, &["NaN", "lower --rate", "m.checkpoint"]);
        place.refuses(&format!("{train} --seed 1"), 1, &["other settings", "--restart"]);
        assert!(!place.path("m.onnx").exists());
        let checkpoint = place.read("m.checkpoint");

        let (result, log) = place.run(&format!("{train} --json --threads 1"));
        assert!(log.contains("resuming at epoch 1"), "{log}");
        let result: serde_json::Value = serde_json::from_str(&result).unwrap();
        assert_eq!(result["epochs"].as_array().unwrap().len(), 3);
        assert!(place.read("m.curves.svg").starts_with(b"<svg"));
        assert!(!place.path("m.checkpoint").exists());

        // The trained network serves as an embedding for other classes.
        place.save_examples("two", &fathom::source::sim::Kind::ALL[..2], 6, 7);
        place.run("fit two -o two.onnx --from m.onnx --recipe small.toml");
        for model in ["two.onnx", "two --embedding m.onnx"] {
            let result = &place.json(&format!("eval {model} two"))[0];
            assert!(result["accuracy"].as_f64().unwrap() > 0.8, "{result}");
        }

        place.write("m.checkpoint", &checkpoint[..checkpoint.len() / 2]);
        place.refuses(train, 1, &["damaged", "--restart"]);
        place.write("m.checkpoint", "another program's");
        place.refuses(&format!("{train} --restart"), 1, &["m.checkpoint", "exists already"]);
    }

    #[test]
    fn with_no_gpu_it_says_so() {
        let place = Place::new();
        place.save_small_recipe("");
        let without_drivers = |device: &str| {
            let line =
                format!("train sim -o m.onnx --recipe small.toml --epochs 0 --device {device}");
            let mut command = place.command(&line);
            command.env("VK_DRIVER_FILES", "none.json").env("VK_ICD_FILENAMES", "none.json");
            command
        };
        refused(&mut without_drivers("gpu"), 1, &["no GPU", "--device cpu"]);
        refused(&mut without_drivers("tpu"), 2, &["auto, gpu"]);
        let output = without_drivers("auto").output().unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success() && log.contains("on the CPU, since no GPU"), "{log}");
    }

    #[test]
    fn a_small_random_network_learns_hands_far_beyond_its_frozen_self() {
        let Some(place) = with_real_data() else { return };
        place.save_small_recipe(
            "[train]\noptimizer = 'adam'\nrate = 0.003\nepochs = 40\npatience = 40\nbatch = 16\n\
             [augment]\nviews = 8\nmirror = false\nclosest = 0.85\nroll_degrees = 10\nlighting = true",
        );
        let accuracy = |command: &str| {
            place.run(&format!("{command} {HANDS} -o m.onnx --recipe small.toml"));
            place.json(&format!("eval m.onnx {HANDS}"))[0]["accuracy"].as_f64().unwrap()
        };
        let (frozen, trained) = (accuracy("fit"), accuracy("train --device cpu"));
        println!("frozen {frozen:.3}, trained {trained:.3}");
        assert!(trained > frozen + 0.1, "{frozen} {trained}");
    }
}
