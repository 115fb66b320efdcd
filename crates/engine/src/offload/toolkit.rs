//! Which releases of CUDA `tract-cuda` works with.

use std::ops::Range;

/// NVRTC 12.2 cannot compile its kernels, and CUDA 13 lacks a function that it calls.
const SUPPORTED: Range<Version> = (12, 3)..(13, 0);

/// Major and minor.
type Version = (u32, u32);

/// Why the installed CUDA cannot be used. A library that is absent is `tract-cuda`'s to report.
#[cfg(feature = "cuda")]
pub(super) fn unsupported() -> Option<String> {
    use crate::caught;

    // cudarc panics where a library is absent.
    let runtime = caught(cudarc::runtime::result::version::get_runtime_version);
    let compiled = caught(|| cudarc::nvrtc::compile_ptx("extern \"C\" __global__ void empty() {}"));
    let ptx = compiled.ok().and_then(Result::ok).map(|ptx| ptx.to_src());
    judge(runtime.ok().and_then(Result::ok), ptx.as_deref())
}

/// From the runtime's version number, and from PTX, whose heading names the NVRTC that wrote it.
fn judge(runtime: Option<i32>, ptx: Option<&str>) -> Option<String> {
    let runtime = runtime.and_then(|number| u32::try_from(number).ok());
    let found = [
        ("the CUDA runtime", runtime.map(|number| (number / 1000, number % 1000 / 10))),
        ("CUDA's compiler, NVRTC,", ptx.and_then(compiler_version)),
    ];
    found.into_iter().find_map(|(part, version)| {
        let (major, minor) = version.filter(|version| !SUPPORTED.contains(version))?;
        Some(format!("{part} is {major}.{minor} here"))
    })
}

fn compiler_version(ptx: &str) -> Option<Version> {
    let (major, minor) = ptx.split_once(", release ")?.1.split_once(',')?.0.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_cuda_12_from_12_3_is_taken() {
        for (runtime, compiler, refusal) in [
            (Some(12_030), "12.3", None),
            (Some(12_060), "12.6", None),
            (None, "12.10", None),
            (Some(12_060), "12.2", Some("NVRTC, is 12.2")),
            (Some(11_040), "11.4", Some("runtime is 11.4")),
            (Some(13_000), "12.6", Some("runtime is 13.0")),
            (None, "13.0", Some("NVRTC, is 13.0")),
        ] {
            let ptx =
                format!("//\n// Cuda compilation tools, release {compiler}, V{compiler}.68\n");
            let problem = judge(runtime, Some(&ptx));
            assert_eq!(problem.is_some(), refusal.is_some(), "{problem:?}");
            assert!(problem.unwrap_or_default().contains(refusal.unwrap_or_default()));
        }
        assert_eq!(judge(None, None), None);
    }
}
