//! Seeded tests of each reader: random sound input reads back, and damaged input is read or refused.
//!
//! Each test runs a fixed number of cases. `FATHOM_FUZZ_SECONDS` makes it go on for that long
//! instead, and `FATHOM_FUZZ_FROM` names its first case.

mod files;
mod models;
mod recordings;
mod requests;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

pub type Random = rand::rngs::Xoshiro256PlusPlus;

/// Runs `case` with one seed after another. It says whether its damaged input was accepted, and both
/// outcomes must occur, or else the damage is too slight or too gross to test anything.
fn fuzz(cases: u64, mut case: impl FnMut(&mut Random) -> bool) {
    let number = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    let (seconds, first) = (number("FATHOM_FUZZ_SECONDS"), number("FATHOM_FUZZ_FROM").unwrap_or(0));
    let (start, mut outcomes, mut slowest) = (Instant::now(), [0; 2], (Duration::ZERO, 0));
    let wanted =
        |seed: &u64| seconds.map_or(seed - first < cases, |s| start.elapsed().as_secs() < s);
    let mut failed = Vec::new();
    for seed in (first..).take_while(wanted) {
        let begun = Instant::now();
        match catch_unwind(AssertUnwindSafe(|| case(&mut Random::seed_from_u64(seed)))) {
            Ok(accepted) => outcomes[usize::from(accepted)] += 1,
            Err(_) => failed.push(seed),
        }
        slowest = slowest.max((begun.elapsed(), seed));
    }
    let ([refused, accepted], (time, seed)) = (outcomes, slowest);
    println!("{accepted} accepted, {refused} refused; the slowest, case {seed}, took {time:.1?}");
    assert!(
        failed.is_empty(),
        "{} cases failed: {:?}",
        failed.len(),
        &failed[..failed.len().min(20)]
    );
    assert!(accepted > 0 && refused > 0);
}

fn one_of<T: Copy>(random: &mut Random, choices: &[T]) -> T {
    *choices.choose(random).unwrap()
}

/// A few changes of the kinds that find faults in binary formats.
fn damage(random: &mut Random, bytes: &mut Vec<u8>) {
    for _ in 0..one_of(random, &[1, 1, 1, 2, 3, 8]) {
        if bytes.is_empty() {
            return;
        }
        // Headers are at the start.
        let within = one_of(random, &[64, 512, usize::MAX, usize::MAX]).min(bytes.len());
        let at = random.random_range(0..within);
        let end = (at + random.random_range(1..40)).min(bytes.len());
        let edge =
            one_of(random, &[0, 1, 255, 8192, 8193, 65_535, 1 << 27, u32::MAX >> 1, u32::MAX]);
        let real = one_of(random, &[f64::NAN, f64::INFINITY, -1.0, 1e-30, 1e30, 1.0, 1e5]);
        let mut put =
            |at: usize, new: &[u8]| bytes[at..].iter_mut().zip(new).for_each(|(a, b)| *a = *b);
        match random.random_range(0..12) {
            0 => put(at, &edge.to_le_bytes()),
            1 => put(at / 4 * 4, &edge.to_le_bytes()),
            2 => put(at, &edge.to_be_bytes()),
            3 => put(at / 4 * 4, &real.to_le_bytes()),
            4 => put(at, &[random.random()]),
            5 => put(at, &[random.random_range(0..12)]),
            6 | 7 => bytes[at] ^= 1 << random.random_range(0..8),
            8 => bytes[at] = bytes[at].wrapping_add(one_of(random, &[1, 255])),
            9 => drop(bytes.drain(at..end)),
            10 => drop(bytes.splice(at..at, bytes[at..end].to_vec())),
            _ => bytes.truncate(at),
        }
    }
}

/// The same for text: a number or a word is replaced, or a mark is put in.
fn garble(random: &mut Random, bytes: &mut Vec<u8>) {
    const NUMBERS: &str = "0 1 2 3 7 -1 0.5 1e-30 1e39 nan inf 255 1024 8193 65536 4294967296 \
                           18446744073709551615";
    const MARKS: &str = "\"|'|,|;|\n|\r\n|\t| |[|]|{|}|=|:|#|%|%00|\\|/|..|\0|é|\u{feff}|null|true";
    let starts = |is: fn(&u8) -> bool| -> Vec<usize> {
        (0..bytes.len()).filter(|&at| is(&bytes[at]) && (at == 0 || !is(&bytes[at - 1]))).collect()
    };
    let run =
        |at: usize, is: fn(&u8) -> bool| at..at + bytes[at..].iter().take_while(|b| is(b)).count();
    let (numeric, letter) = (|b: &u8| b.is_ascii_digit() || *b == b'.', u8::is_ascii_alphabetic);
    let (numbers, words) = (starts(numeric), starts(letter));
    let (old, new) = match random.random_range(0..8) {
        0..4 if !numbers.is_empty() => {
            let new = one_of(random, &Vec::from_iter(NUMBERS.split(' ')));
            (run(one_of(random, &numbers), numeric), new.into())
        }
        0..5 if !words.is_empty() => {
            let [old, new] = [(); 2].map(|()| run(one_of(random, &words), letter));
            (old, bytes[new].to_vec())
        }
        0..7 => {
            let at = random.random_range(0..=bytes.len());
            (at..at, one_of(random, &Vec::from_iter(MARKS.split('|'))).into())
        }
        _ => return damage(random, bytes),
    };
    bytes.splice(old, new);
    if random.random_bool(0.3) {
        garble(random, bytes);
    }
}

/// The first frames of a source, or the error. Objects are sought in each, as calibration is input too.
fn read(path: &std::path::Path) -> fathom::Result<Vec<fathom::Frame>> {
    let mut source = fathom::source::open(path.to_str().unwrap(), &Default::default())?;
    let frames: Vec<_> = std::iter::from_fn(|| source.next_frame().transpose())
        .take(20)
        .collect::<Result<_, _>>()?;
    if let Some(frame) = frames.first().filter(|frame| frame.camera("a test").is_ok()) {
        let finder = || fathom::Pipeline::new(None, fathom::Objects::Find);
        // Noise may well look miscalibrated, but neither the check nor the finder may panic.
        if finder()?.recognise(frame.clone()).is_err() {
            finder()?.with_calibration_check(false).recognise(frame.clone())?;
        }
    }
    Ok(frames)
}

/// A small frame of noise, in millimetres.
fn noise(random: &mut Random) -> fathom::Frame {
    use fathom::frame::{Calibration, ColorImage, DepthImage, DepthScale, Intrinsics};
    let (width, height) = (random.random_range(4..24), random.random_range(4..18));
    let color = ColorImage::from_fn(width, height, |_, _| random.random::<[u8; 3]>().into());
    let depth = DepthImage::from_fn(width, height, |_, _| random.random_range(0..40) * 101 + 8);
    let intrinsics = Intrinsics::new(20.0, 21.0, width as f32 / 2.0, height as f32 / 2.0).ok();
    let calibration = Calibration { intrinsics, depth_scale: Some(DepthScale::MILLIMETRES) };
    fathom::Frame::new(color, depth, calibration).unwrap()
}

fn assert_same(read: &fathom::Frame, truth: &fathom::Frame) {
    assert_eq!(read.color().pixels(), truth.color().pixels());
    assert_eq!(read.depth().pixels(), truth.depth().pixels());
    assert_eq!(read.calibration, truth.calibration);
}
