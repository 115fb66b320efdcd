//! An evaluation as one HTML page that needs no other file.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use html_escape::encode_safe as escape;
use image::codecs::jpeg::JpegEncoder;
use image::{Rgb, RgbImage, imageops};

use super::chart::chart;
use super::{Evaluation, Study};
use crate::dataset::Dataset;
use crate::error::problem;
use crate::files::{OutputKind, contains};
use crate::frame::Frame;
use crate::{Error, Result};

const OPENING: &str = "<!doctype html>\n<html lang='en'><meta charset='utf-8'>\
                       <meta name='viewport' content='width=device-width'>";

impl OutputKind {
    /// What [`report`] gives.
    pub const REPORT: Self = Self {
        name: "a report of `fathom eval`",
        extensions: &["html", "htm"],
        recognise: |_, start| {
            start.starts_with(OPENING.as_bytes()) && contains(start, "</h1>\n<h2>Accuracy</h2>")
        },
    };
}

const MISTAKES: usize = 18;
const PICTURE_SIDE: u32 = 240;
/// With more classes than this, a confusion matrix is left out.
const MAX_MATRIX: usize = 200;

/// The page for `result`, which `model` got on `dataset`.
pub fn report(
    model: &str,
    dataset: &Dataset,
    result: &Evaluation,
    study: Option<&Study>,
) -> Result<String> {
    let title = format!("{} on {}", last_part(Path::new(model)), last_part(&dataset.path));
    let style = include_str!("report.css");
    let mut page =
        format!("{OPENING}<title>{title}</title><style>{style}</style>\n<h1>{title}</h1>\n");
    let mut section = |heading: &str, note: &str, body: String| {
        page += &format!("<h2>{heading}</h2>\n<p>{note}</p>\n{body}\n");
    };
    section(
        "Accuracy",
        "Per cent, with 95% intervals that take the samples to be independent.",
        table(["samples", "overall", "mean-class"], [(result.samples.to_string(), both(result))]),
    );
    section(
        "Confusion matrix",
        "A row is a true class, and a column an answer.",
        confusion(result),
    );
    if let Some(study) = study {
        let note = format!(
            "Each row is an extreme learning machine, fitted on {} other samples. Colour and depth \
             alone are each stream's mean over its positions.",
            study.training_samples
        );
        section("Branches", &note, branches(study));
        let note =
            "How alike a class's features are: 1 if identical, 0 if no more so than any two.";
        section("Intra-class correlation", note, correlations(study));
    }
    let points = result.calibration.iter().map(|bin| [bin.confidence, bin.accuracy]).collect();
    let lines = [("ideal", vec![[0.0; 2], [1.0; 2]]), ("measured", points)];
    let gap = 100.0 * result.calibration_error;
    let note = format!("Confidence is {gap:.1} points from accuracy, on average over ten bins.");
    section("Calibration", &note, chart(["confidence", "share right"], &lines));
    section("Worst mistakes", "The surest wrong answers come first.", mistakes(dataset, result)?);
    Ok(page + "</html>\n")
}

fn last_part(path: &Path) -> String {
    escape(&path.file_name().unwrap_or(path.as_os_str()).to_string_lossy()).into()
}

/// Each row is its heading, as plain text, and its cells.
fn table<S: AsRef<str>>(
    headings: impl IntoIterator<Item = S>,
    rows: impl IntoIterator<Item = (String, String)>,
) -> String {
    let heading = |text: &str| format!("<th>{}</th>", escape(text));
    let headings: String = headings.into_iter().map(|text| heading(text.as_ref())).collect();
    let row = |(name, cells): (String, String)| format!("<tr>{}{cells}</tr>\n", heading(&name));
    let rows: String = rows.into_iter().map(row).collect();
    format!("<div class='table'><table><tr>{headings}</tr>\n{rows}</table></div>")
}

fn shaded(text: impl std::fmt::Display, share: f64) -> String {
    format!("<td style='background:rgba(31,111,208,{:.2})'>{text}</td>", 0.6 * share.max(0.0))
}

/// The cells of the two accuracies.
fn both(result: &Evaluation) -> String {
    let cell = |value: f64, [low, high]: [f64; 2]| {
        let [value, low, high] = [value, low, high].map(|share| 100.0 * share);
        format!("<td><b>{value:.1}</b> <small>{low:.1} to {high:.1}</small></td>")
    };
    cell(result.accuracy, result.accuracy_interval)
        + &cell(result.mean_class_accuracy, result.mean_class_interval)
}

fn confusion(Evaluation { labels, confusion, .. }: &Evaluation) -> String {
    if labels.len() > MAX_MATRIX {
        return "<p>It is too large to draw; the figures as JSON have it.</p>".into();
    }
    let numbers = (1..=labels.len()).map(|number| number.to_string());
    let headings = ["".into()].into_iter().chain(numbers).chain(["none".into(), "% right".into()]);
    let row = |(class, (label, counts)): (usize, (&String, &Vec<usize>))| {
        let all = counts.iter().sum::<usize>().max(1) as f64;
        let cell = |&count: &usize| match count {
            0 => "<td></td>".into(),
            _ => shaded(count, count as f64 / all),
        };
        let cells: String = counts.iter().map(cell).collect();
        let right = 100.0 * counts[class] as f64 / all;
        (format!("{} {label}", class + 1), format!("{cells}<td>{right:.1}</td>"))
    };
    table(headings, labels.iter().zip(confusion).enumerate().map(row))
}

fn branches(Study { variants, .. }: &Study) -> String {
    let headings = ["", "with PCA, overall", "mean-class", "without PCA, overall", "mean-class"];
    let rows = variants.iter().map(|v| (v.name.clone(), both(&v.with_pca) + &both(&v.without_pca)));
    let matrices = variants.iter().map(|variant| {
        let (name, matrix) = (escape(&variant.name), confusion(&variant.with_pca));
        format!("<details><summary>Confusion of {name}, with PCA</summary>{matrix}</details>\n")
    });
    table(headings, rows) + "<br>" + &matrices.collect::<String>()
}

fn correlations(Study { labels, correlations, .. }: &Study) -> String {
    let headings = [""].into_iter().chain(correlations.iter().map(|(name, _)| name.as_str()));
    let row = |(class, label): (usize, &String)| {
        let cell = |(_, values): &(String, Vec<Option<f32>>)| match values[class] {
            Some(value) => shaded(format_args!("{value:.3}"), value.into()),
            None => "<td></td>".into(),
        };
        (label.clone(), correlations.iter().map(cell).collect())
    };
    table(headings, labels.iter().enumerate().map(row))
}

fn mistakes(dataset: &Dataset, result: &Evaluation) -> Result<String> {
    let mut wrong: Vec<_> = dataset.samples.iter().zip(&result.predictions).collect();
    wrong.retain(|(sample, answer)| answer.label.as_ref() != Some(&sample.label));
    if wrong.is_empty() {
        return Ok("<p>There were none.</p>".into());
    }
    wrong.sort_by(|(_, a), (_, b)| b.confidence.total_cmp(&a.confidence));
    let figures = wrong.into_iter().take(MISTAKES).map(|(sample, answer)| {
        let frame = &dataset.load(sample)?.frame;
        let name = last_part(Path::new(frame.name.as_deref().unwrap_or_default()));
        let (truth, sure) = (escape(&sample.label), 100.0 * answer.confidence);
        let answered = answer.label.as_ref().map_or("given no label".into(), |label| {
            format!("taken for <b>{}</b> at {sure:.0}%", escape(label))
        });
        let pictures =
            pictures(frame).map_err(|error| Error::dataset(&dataset.path, problem(error)))?;
        Ok(format!(
            "<figure>{pictures}<figcaption><b>{truth}</b>, {answered}<br><small>{name}</small>\
             </figcaption></figure>\n"
        ))
    });
    figures.collect()
}

/// The colour, and the depth with near as bright and missing as black.
fn pictures(frame: &Frame) -> image::ImageResult<String> {
    let (width, height) = (frame.bounds().width() as u32, frame.bounds().height() as u32);
    let measured = || frame.depth().pixels().iter().copied().filter(|&depth| depth > 0);
    let (near, far) = (measured().min().unwrap_or(0), measured().max().unwrap_or(0));
    let color = RgbImage::from_fn(width, height, |x, y| {
        Rgb(bytemuck::cast(frame.color()[(x as usize, y as usize)]))
    });
    let depth = RgbImage::from_fn(width, height, |x, y| match frame.depth()[(x as _, y as _)] {
        0 => Rgb([0; 3]),
        z => Rgb([255 - (215.0 * f32::from(z - near) / f32::from(far - near).max(1.0)) as u8; 3]),
    });
    let side = |side: u32| (side * PICTURE_SIDE / width.max(height).max(PICTURE_SIDE)).max(1);
    let tags = [("colour", color), ("depth", depth)].into_iter().map(|(name, picture)| {
        let mut jpeg = Vec::new();
        let small = imageops::thumbnail(&picture, side(width), side(height));
        JpegEncoder::new_with_quality(&mut jpeg, 80).encode_image(&small)?;
        let data = BASE64_STANDARD.encode(jpeg);
        Ok(format!("<img alt='{name}' src='data:image/jpeg;base64,{data}'>"))
    });
    tags.collect()
}
