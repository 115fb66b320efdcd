//! Choosing the device, and turning its failures into advice.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::str::FromStr;

use burn_tensor::{Device, DeviceKind, DeviceType, Tensor};
use fathom_engine::panic_text;

use crate::error::Hint;
use crate::{Error, Result};

/// Where to train.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum TrainDevice {
    /// The first GPU, or else the CPU.
    #[default]
    Auto,
    /// A GPU, through Vulkan. They are counted from 0, discrete ones first.
    Gpu(usize),
    /// The CPU.
    Cpu,
    /// The GPU's code on a software Vulkan driver, such as Mesa's. It is slow, and is for tests.
    SoftwareVulkan,
}

impl FromStr for TrainDevice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbered = || text.strip_prefix("gpu:")?.parse().ok().map(Self::Gpu);
        let known = match text {
            "auto" => Some(Self::Auto),
            "gpu" => Some(Self::Gpu(0)),
            "cpu" => Some(Self::Cpu),
            "software-vulkan" => Some(Self::SoftwareVulkan),
            _ => numbered(),
        };
        known.ok_or_else(|| {
            Error::setting("device", "give auto, gpu, gpu:N, cpu or software-vulkan")
        })
    }
}

impl TrainDevice {
    /// The device, and its name.
    pub(super) fn open(self) -> Result<(Device, String)> {
        let cpu = |why| Ok((Device::flex(), format!("the CPU{why}")));
        if self == Self::Cpu {
            return cpu("");
        }
        let software = Device::vulkan(DeviceKind::Cpu);
        let mut devices = Device::enumerate(DeviceType::Vulkan).into_vec();
        devices.retain(|device| (*device == software) == (self == Self::SoftwareVulkan));
        let index = if let Self::Gpu(index) = self { index } else { 0 };
        let problem = match (devices.get(index), self) {
            (Some(device), _) => {
                let name = device.identity().map_or("a GPU".into(), |identity| identity.name);
                return Ok((device.clone(), format!("{name} (Vulkan)")));
            }
            (None, Self::Auto) => return cpu(", since no GPU was found"),
            (None, Self::SoftwareVulkan) => {
                "no software Vulkan driver was found".hint("install Mesa 26 or newer")
            }
            _ if devices.is_empty() => "no GPU was found".hint(
                "install its Vulkan driver and libvulkan1 (`vulkaninfo` should list it), or \
                 pass `device = cpu`",
            ),
            _ => format!("there is no GPU {index}")
                .hint(format!("the last is gpu:{}", devices.len() - 1)),
        };
        Err(Error::train(problem))
    }
}

/// Waits for a tensor's values.
pub(super) fn download<const D: usize>(tensor: Tensor<D>) -> Result<Vec<f32>> {
    tensor.try_into_vec_as().map_err(|error| failure(&format!("{error:?}")))
}

/// Runs `work`. burn reports most of a device's failures by panicking.
pub(super) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|panic| Err(failure(panic_text(&*panic).unwrap_or("no cause given"))))
}

const LESS_MEMORY: &str = "lower `batch`, or the recipe's input size";

fn failure(message: &str) -> Error {
    let letters = message.to_lowercase().replace([' ', '-'], "");
    let signs = ["outofmemory", "outofdevicememory", "allocatebuffer", "buffertoobig"];
    Error::train(match signs.iter().any(|sign| letters.contains(sign)) {
        true => "the device is out of memory".hint(LESS_MEMORY),
        false => format!("the device failed ({})", message.trim()).hint("try `device = cpu`"),
    })
}

/// Refuses work that needs more main memory than is free. Linux would kill it without a word.
pub(super) fn require_memory(bytes: usize) -> Result<()> {
    let read = |path| std::fs::read_to_string(path).ok();
    let free = read("/proc/meminfo").and_then(|text| {
        let kib = text.split_once("MemAvailable:")?.1.split_whitespace().next()?;
        Some(kib.parse::<usize>().ok()? << 10)
    });
    let allowed = read("/sys/fs/cgroup/memory.max").and_then(|text| text.trim().parse().ok());
    match free.into_iter().chain(allowed).min().filter(|&limit| limit < bytes) {
        Some(limit) => Err(Error::train(
            format!(
                "out of memory: a step needs about {} MiB, and {} MiB are free",
                bytes >> 20,
                limit >> 20
            )
            .hint(LESS_MEMORY),
        )),
        None => Ok(()),
    }
}
