//! Backbone weights from Hugging Face, checked against a SHA-256 and cached.

use std::sync::Arc;
use std::time::Duration;

use ureq::tls::{RootCerts, TlsConfig};

use super::MAX_MODEL_BYTES;
use super::backbone::Architecture;
use crate::{Error, Result, files};

/// A hub model that needs no more than its name in a recipe.
pub(super) struct Known {
    pub name: &'static str,
    pub architecture: Architecture,
    pub sha256: &'static str,
    pub licence: &'static str,
}

pub(super) const KNOWN: [Known; 6] = [
    Known {
        name: "timm/tf_efficientnet_b0.ns_jft_in1k",
        architecture: Architecture::TfEfficientnet,
        sha256: "ca6fd4de70b4777557e7deca534935b5db289946d55c98c0b589c9c399771510",
        licence: "Apache-2.0",
    },
    Known {
        name: "timm/efficientnet_b0.ra_in1k",
        architecture: Architecture::Efficientnet,
        sha256: "d569899762ea9b1384ee07f4af64805cf8caa1c55f9253ebb1080dc40e87a2cd",
        licence: "Apache-2.0",
    },
    Known {
        name: "timm/mobilenetv3_large_100.ra_in1k",
        architecture: Architecture::Mobilenetv3Large,
        sha256: "f425af34cc1cead2b5d6211f789a1f30b94835dc32f9c0fcc5a916e4fd2dde85",
        licence: "Apache-2.0",
    },
    Known {
        name: "timm/mobilenetv4_conv_small.e2400_r224_in1k",
        architecture: Architecture::Mobilenetv4Small,
        sha256: "7a7102ec18f62bbfb555b6fe829bbb5af749516b84174926c29ffdfdfc03aec4",
        licence: "Apache-2.0",
    },
    Known {
        name: "timm/resnet18.tv_in1k",
        architecture: Architecture::Resnet,
        sha256: "694f673df6520a3158624e8a89af086f59923ee4cd7436fe5bc3bc71d295ad81",
        licence: "BSD-3-Clause",
    },
    Known {
        name: "facebook/dinov2-small",
        architecture: Architecture::Dinov2,
        sha256: "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
        licence: "Apache-2.0",
    },
];

pub(super) fn is_known(name: &str) -> bool {
    KNOWN.iter().any(|known| known.name == name)
}

/// Whether `name` has the form `owner/model`.
pub(super) fn is_hub_name(name: &str) -> bool {
    let word = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    name.split_once('/').is_some_and(|(owner, model)| word(owner) && word(model))
}

/// The bytes of a hub model's `model.safetensors`. `HF_ENDPOINT` and `HF_HUB_OFFLINE` mean what
/// they mean to the hub's own clients.
pub(super) fn fetch(name: &str, sha256: &str) -> Result<Vec<u8>> {
    let file = format!("{}.safetensors", name.replace('/', "--"));
    let cache = files::cache_folder()?.join("weights").join(file);
    let intact = |bytes: &Vec<u8>| files::sha256(bytes).eq_ignore_ascii_case(sha256);
    if let Some(bytes) = files::read(&cache, MAX_MODEL_BYTES).ok().filter(intact) {
        return Ok(bytes);
    }
    let endpoint = std::env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
    let url = format!("{}/{name}/resolve/main/model.safetensors", endpoint.trim_end_matches('/'));
    let fail =
        |problem: String| Error::Download { url: url.clone(), problem, cache: cache.clone() };
    let offline = std::env::var("HF_HUB_OFFLINE").unwrap_or_default().to_uppercase();
    if ["1", "ON", "YES", "TRUE"].contains(&offline.as_str()) {
        return Err(fail("HF_HUB_OFFLINE is set".into()));
    }
    let bytes = download(&url).map_err(|error| fail(error.to_string()))?;
    if !intact(&bytes) {
        return Err(fail(format!("what came does not have the SHA-256 {sha256}")));
    }
    match files::write_with_folders(&cache, &bytes) {
        Ok(()) => log::info!("saved {name} as {}", cache.display()),
        Err(error) => log::warn!("{error}; {name} will be downloaded again next time"),
    }
    Ok(bytes)
}

#[allow(
    deprecated,
    reason = "ring cross-compiles with a plain C compiler, and a SHA-256 guards the weights"
)]
fn download(url: &str) -> Result<Vec<u8>, ureq::Error> {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .build();
    let agent = ureq::Agent::config_builder()
        .tls_config(tls)
        .timeout_resolve(Some(Duration::from_secs(15)))
        .timeout_connect(Some(Duration::from_secs(15)))
        .timeout_recv_response(Some(Duration::from_secs(300)))
        .timeout_recv_body(Some(Duration::from_secs(1800)))
        .build()
        .new_agent();
    let mut response = agent.get(url).call()?;
    log::info!("downloading {url}");
    response.body_mut().with_config().limit(MAX_MODEL_BYTES).read_to_vec()
}
