//! Backbone weights from Hugging Face, checked against a SHA-256 and cached.

mod download;
mod part;

use std::ops::Range;

use download::{Download, Failure, variable};

use super::MAX_MODEL_BYTES;
use super::backbone::Architecture;
use crate::error::{Hint, problem};
use crate::{Error, ErrorKind, Result, files};

const MAIN: &str = "main";

/// A hub model that needs no more than its name in a recipe.
pub(super) struct Known {
    pub name: &'static str,
    pub architecture: Architecture,
    /// The commit whose weights have this SHA-256. A hub's `main` moves.
    commit: &'static str,
    /// That of the part, if only a part is fetched.
    pub sha256: &'static str,
    /// The bytes of the header and of the tensors that are needed, unless all of them are.
    part: &'static [Range<u64>],
    pub licence: &'static str,
}

pub(super) const KNOWN: [Known; 7] = [
    Known {
        name: "timm/tf_efficientnet_b0.ns_jft_in1k",
        architecture: Architecture::TfEfficientnet,
        commit: "625afb926af7ee851c12bdfef4520d7b2ba679d5",
        sha256: "ca6fd4de70b4777557e7deca534935b5db289946d55c98c0b589c9c399771510",
        part: &[],
        licence: "Apache-2.0",
    },
    Known {
        name: "timm/efficientnet_b0.ra_in1k",
        architecture: Architecture::Efficientnet,
        commit: "1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a",
        sha256: "d569899762ea9b1384ee07f4af64805cf8caa1c55f9253ebb1080dc40e87a2cd",
        part: &[],
        licence: "Apache-2.0",
    },
    Known {
        name: "timm/mobilenetv3_large_100.ra_in1k",
        architecture: Architecture::Mobilenetv3Large,
        commit: "96f46a1c52932f27492dff66c72378eb99b443a7",
        sha256: "f425af34cc1cead2b5d6211f789a1f30b94835dc32f9c0fcc5a916e4fd2dde85",
        part: &[],
        licence: "Apache-2.0",
    },
    Known {
        name: "timm/mobilenetv4_conv_small.e2400_r224_in1k",
        architecture: Architecture::Mobilenetv4Small,
        commit: "331fb803779522b685cf942e15f914fb6741c1eb",
        sha256: "7a7102ec18f62bbfb555b6fe829bbb5af749516b84174926c29ffdfdfc03aec4",
        part: &[],
        licence: "Apache-2.0",
    },
    Known {
        name: "timm/resnet18.tv_in1k",
        architecture: Architecture::Resnet,
        commit: "bbd144b3e5565108aad885f145491d11bc6ce807",
        sha256: "694f673df6520a3158624e8a89af086f59923ee4cd7436fe5bc3bc71d295ad81",
        part: &[],
        licence: "BSD-3-Clause",
    },
    Known {
        name: "facebook/dinov2-small",
        architecture: Architecture::Dinov2,
        commit: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        sha256: "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
        part: &[],
        licence: "Apache-2.0",
    },
    Known {
        name: "google/siglip2-base-patch16-224",
        architecture: Architecture::Siglip,
        commit: "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
        sha256: "6fe38e4e77df5f63da0f0ab0b38bacd10f13122921b8c28c7d2926ad9701c3d9",
        // The text tower lies between these.
        part: &[0..49_024, 1_129_264_008..1_500_800_904],
        licence: "Apache-2.0",
    },
];

pub(super) fn is_known(name: &str) -> bool {
    KNOWN.iter().any(|known| known.name == name)
}

/// Whether `name` has the form `owner/model` or `owner/model@revision`.
pub(super) fn is_hub_name(name: &str) -> bool {
    let word = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let (name, revision) = name.split_once('@').unwrap_or((name, MAIN));
    name.split_once('/').is_some_and(|(owner, model)| word(owner) && word(model) && word(revision))
}

/// The bytes of a hub model's `model.safetensors`. `HF_ENDPOINT`, `HF_TOKEN`, `HF_HUB_OFFLINE` and
/// `HF_HUB_DOWNLOAD_TIMEOUT` mean what they mean to the hub's own clients.
pub(super) fn fetch(name: &str, sha256: &str) -> Result<Vec<u8>> {
    let pinned = KNOWN.iter().find(|k| k.name == name && k.sha256.eq_ignore_ascii_case(sha256));
    let mut bytes = cached_or_downloaded(name, sha256, pinned)?;
    if let Some([_, tensors]) = pinned.map(|known| known.part) {
        part::close_up(&mut bytes, tensors)
            .ok_or_else(|| Error::model(name, "its header does not fit its tensors"))?;
    }
    Ok(bytes)
}

fn cached_or_downloaded(name: &str, sha256: &str, pinned: Option<&Known>) -> Result<Vec<u8>> {
    let part = pinned.map_or(&[][..], |known| known.part);
    let folder = files::cache_folder()?;
    let file = format!("{}.safetensors", name.replace('/', "--"));
    let [cache, partial] = ["weights", "downloads"].map(|kind| folder.join(kind).join(&file));
    let is_damaged = match files::read(&cache, MAX_MODEL_BYTES) {
        Ok(bytes) if files::sha256(&bytes).eq_ignore_ascii_case(sha256) => return Ok(bytes),
        cached => cached.is_ok(),
    };
    if is_damaged {
        log::warn!("the cached weights {} are damaged, and are fetched again", cache.display());
    }
    let (model, revision) =
        name.split_once('@').unwrap_or((name, pinned.map_or(MAIN, |known| known.commit)));
    let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
    let endpoint = endpoint.trim_end_matches('/');
    let url = |revision| format!("{endpoint}/{model}/resolve/{revision}/model.safetensors");

    let offline = variable("HF_HUB_OFFLINE").unwrap_or_default().to_uppercase();
    let fetched = if ["1", "ON", "YES", "TRUE"].contains(&offline.as_str()) {
        Err(Failure::Offline)
    } else {
        let mut download = Download::resume(partial, sha256, part);
        match download.fetch(&url(revision)) {
            // A mirror may hold `main` alone. The SHA-256 still decides.
            Err(Failure::NotFound) if pinned.is_some() => download.fetch(&url(MAIN)),
            fetched => fetched,
        }
    };
    let bytes = fetched.map_err(|failure| {
        let (url, cache, problem) = (url(revision), cache.display(), problem(failure));
        let [original, that] = match part {
[] => [&*url, "that file"],
_ => ["a connected machine's cached file"; 2],
};
        let problem = if is_damaged {
            let damaged = |why: &str| {
                format!(
                    "the cached weights {cache} are damaged: they do not have the SHA-256 {sha256}, \
                     and no others can be fetched ({why})"
                )
            };
            let hint = format!("copy {original} there, or connect to a network and run this again");
            problem.reworded(damaged).hint(hint)
        } else {
            problem.after(format_args!("cannot download {url}: ")).hint(format!(
                "check the network, or copy {that} to {cache}, or run `fathom export` on a \
                 connected machine and name the file that it writes"
            ))
        };
        Error::of(ErrorKind::Download, problem)
    })?;
    match files::write_with_folders(&cache, &bytes) {
        Ok(()) => log::info!("saved {name} as {}", cache.display()),
        Err(error) => log::warn!("{error}; {name} will be downloaded again next time"),
    }
    Ok(bytes)
}
