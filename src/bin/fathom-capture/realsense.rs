//! A RealSense camera or recording, through librealsense.
//!
//! The binding's per-pixel accessors, `Align` and `depth_units()` are avoided: they mistake the
//! channel order, free twice and leak. Values that are newer than the binding make it panic, so
//! calls to it are guarded.

use std::ffi::CString;
use std::time::{Duration, Instant};

use fathom::frame::{DepthScale, Distortion, Image, Intrinsics, Lens, Rgb, Rig};
use fathom::source::camera::protocol::{Exposure, Report};
use fathom::source::camera::{CameraName, CameraSettings, DeviceInfo};
use glam::{Affine3A, Mat3};
use realsense_rust::config::Config;
use realsense_rust::context::Context;
use realsense_rust::device::Device as Unit;
use realsense_rust::frame::{ColorFrame, DepthFrame, FrameEx, ImageFrame};
use realsense_rust::kind::{Rs2DistortionModel, Rs2Format, Rs2Option};
use realsense_rust::pipeline::{ActivePipeline, FrameWaitError, InactivePipeline};
use realsense_rust::sensor::Sensor;
use realsense_rust::stream_profile::StreamProfile;

use crate::devices::{self, STREAMS, describe, guarded, mode, modes};
use crate::modes::{Mode, ranked};
use crate::{Camera, Capture, Outcome, failed, report};

/// The end of a recording looks like a timeout, so a pause this long is taken for it.
const END_OF_PLAYBACK: Duration = Duration::from_millis(600);
/// How long a camera takes to leave the bus after a reset.
const RESET_TIME: Duration = Duration::from_secs(2);

struct RealSense {
    pipeline: ActivePipeline,
    rig: Rig,
    /// For a recording, when its last frame came.
    playback: Option<Instant>,
    _context: Context,
}

/// All use of the binding starts here.
fn context() -> Outcome<Context> {
    crate::library::load().map_err(Report::Fatal)?;
    // A panic is reported as the problem that it is, and not printed at each look for a camera.
    std::panic::set_hook(Box::new(|_| {}));
    Context::new().map_err(failed)
}

pub fn list() -> Outcome<Vec<DeviceInfo>> {
    let units = devices::connected(&context()?).map_err(failed)?;
    Ok(units.into_iter().map(|(info, _)| info).collect())
}

/// Opens a camera, or says that it is waiting for one. A `reset` is done once.
pub fn open(
    device: &CameraName,
    settings: &CameraSettings,
    reset: &mut bool,
) -> Outcome<Box<dyn Camera>> {
    guarded(|| start(device, settings, reset)).map_err(failed)?
}

fn start(
    device: &CameraName,
    settings: &CameraSettings,
    reset: &mut bool,
) -> Outcome<Box<dyn Camera>> {
    let context = context()?;
    let pipeline = InactivePipeline::try_from(&context).map_err(failed)?;
    let pipeline = match device {
        CameraName::Playback(path) => {
            let mut config = Config::new();
            let started = config
                .enable_device_from_file(path, false)
                .map(drop)
                .and_then(|()| pipeline.start(Some(config)));
            let remedy = "name the file itself as the source, which also reads a cut one";
            started.map_err(|e| {
                Report::Fatal(format!(
                    "librealsense cannot play {} ({e}); {remedy}",
                    path.display()
                ))
            })?
        }
        _ => {
            let unit = devices::find(&context, device)?;
            if std::mem::take(reset) {
                unit.hardware_reset();
                std::thread::sleep(RESET_TIME);
                return Err(Report::Waiting("the camera is being reset".into()).into());
            }
            let config = negotiate(&unit, &pipeline, settings)?;
            pipeline
                .start(Some(config))
                .map_err(|e| failed(format!("the camera does not start: {e}")))?
        }
    };

    let playback = matches!(device, CameraName::Playback(_));
    let (unit, profiles) = (pipeline.profile().device(), pipeline.profile().streams());
    let profile = |kind| profiles.iter().find(|profile| profile.kind() == kind);
    let [Some(color), Some(depth)] = STREAMS.map(|(kind, _)| profile(kind)) else {
        return Err(Report::Fatal("it lacks a colour or a depth stream".into()).into());
    };
    let mut sensors = unit.sensors();
    configure(&mut sensors, settings);
    // After the preset, which can change the unit.
    let metres = sensors.iter().find_map(|sensor| sensor.get_option(Rs2Option::DepthUnits));
    let depth_scale =
        DepthScale::from_metres_per_unit(metres.ok_or_else(|| failed("it states no depth unit"))?);
    let extrinsics = depth.extrinsics(color).map_err(failed)?;
    let rotation = Mat3::from_cols_array(&extrinsics.rotation());
    let rig = Rig {
        depth: lens(depth)?,
        color: lens(color)?,
        depth_to_color: Affine3A::from_mat3_translation(rotation, extrinsics.translation().into()),
        depth_scale: depth_scale.map_err(failed)?,
    };
    let [color, depth] =
        [color, depth].map(|profile| mode(profile).ok_or_else(|| failed("a stream has no size")));
    let (color, depth) = (color?, depth?);
    let mode = format!(
        "colour {color}, depth {depth}, {} units a metre",
        rig.depth_scale.units_per_metre()
    );
    report(&Report::Opened { device: describe(unit), fps: [color.fps, depth.fps], mode });
    Ok(Box::new(RealSense {
        pipeline,
        rig,
        playback: playback.then(Instant::now),
        _context: context,
    }))
}

/// The best modes that librealsense can resolve for this camera.
fn negotiate(
    unit: &Unit,
    pipeline: &InactivePipeline,
    settings: &CameraSettings,
) -> Outcome<Config> {
    let (info, wanted) = (
        describe(unit),
        Mode { width: settings.width, height: settings.height, fps: settings.fps },
    );
    let (usb2, serial) = (info.usb.starts_with('2'), CString::new(info.serial).map_err(failed)?);
    let [color, depth] = STREAMS.map(|stream| modes(unit, stream));
    for pair in ranked(wanted, &color, &depth, usb2) {
        let mut config = Config::new();
        config.enable_device_from_serial(&serial).map_err(failed)?;
        for ((kind, format), mode) in STREAMS.into_iter().zip(pair) {
            config
                .enable_stream(kind, None, mode.width, mode.height, format, mode.fps)
                .map_err(failed)?;
        }
        if pipeline.can_resolve(&config) {
            if pair != [wanted; 2] {
                let why = if usb2 { "its USB 2 link does not carry" } else { "it does not have" };
                let [color, depth] = pair;
                report(&Report::Warning(format!(
                    "the camera runs colour {color} and depth {depth}, as {why} {wanted}"
                )));
            }
            return Ok(config);
        }
    }
    Err(failed("the camera has no colour and depth modes that go together"))
}

fn configure(sensors: &mut [Sensor], settings: &CameraSettings) {
    // A colour sensor of its own counts exposure in steps of 100 µs.
    let wanted = [
        (
            "preset",
            true,
            Rs2Option::VisualPreset,
            settings.preset.map(|preset| f32::from(preset as u8)),
        ),
        ("laser_power_mw", true, Rs2Option::LaserPower, settings.laser_power_mw),
        (
            "depth_exposure_us",
            true,
            Rs2Option::EnableAutoExposure,
            settings.depth_exposure_us.map(|_| 0.0),
        ),
        ("depth_exposure_us", true, Rs2Option::Exposure, settings.depth_exposure_us),
        (
            "color_exposure_us",
            false,
            Rs2Option::EnableAutoExposure,
            settings.color_exposure_us.map(|_| 0.0),
        ),
        (
            "color_exposure_us",
            false,
            Rs2Option::Exposure,
            settings.color_exposure_us.map(|us| (us / 100.0).round()),
        ),
    ];
    for (name, of_depth, option, value) in wanted {
        let Some(value) = value else { continue };
        let suits = |s: &&mut Sensor| {
            s.supports_option(Rs2Option::DepthUnits) == of_depth && s.supports_option(option)
        };
        let problem = match sensors.iter_mut().find(suits) {
            Some(sensor) => sensor.set_option(option, value).err().map(|error| error.to_string()),
            None => Some("this camera does not have it".into()),
        };
        problem
            .iter()
            .for_each(|why| report(&Report::Warning(format!("camera.{name} is not set: {why}"))));
    }
}

fn lens(profile: &StreamProfile) -> Outcome<Lens> {
    let stated = profile.intrinsics().map_err(failed)?;
    let model = match stated.distortion().model {
        Rs2DistortionModel::None => "none",
        Rs2DistortionModel::BrownConrady => "brown conrady",
        Rs2DistortionModel::BrownConradyModified | Rs2DistortionModel::BrownConradyInverse => {
            "modified brown conrady"
        }
        Rs2DistortionModel::FThetaFisheye => "ftheta",
        Rs2DistortionModel::KannalaBrandt => "kannala brandt4",
    };
    Ok(Lens {
        width: stated.width(),
        height: stated.height(),
        intrinsics: Intrinsics::new(stated.fx(), stated.fy(), stated.ppx(), stated.ppy())
            .map_err(failed)?,
        distortion: Distortion::named(model, &stated.distortion().coeffs).map_err(failed)?,
    })
}

impl Camera for RealSense {
    fn capture(&mut self) -> Outcome<Capture> {
        guarded(|| self.wait()).map_err(failed)?
    }
}

impl RealSense {
    fn wait(&mut self) -> Outcome<Capture> {
        loop {
            let set = match self.pipeline.wait(Some(Duration::from_millis(100))) {
                Ok(set) => set,
                Err(_) if self.playback.is_some_and(|last| last.elapsed() > END_OF_PLAYBACK) => {
                    return Err(Report::Ended.into());
                }
                Err(FrameWaitError::DidTimeoutBeforeFrameArrival) => continue,
                Err(error) => return Err(failed(error)),
            };
            self.playback = self.playback.map(|_| Instant::now());
            let (Some(color), Some(depth)) = (
                set.frames_of_type::<ColorFrame>().pop(),
                set.frames_of_type::<DepthFrame>().pop(),
            ) else {
                continue;
            };
            let image = match color.stream_profile().format() {
                Rs2Format::Rgb8 => {
                    copy(&color, &self.rig.color, |pixel: [u8; 3]| Rgb::from(pixel))?
                }
                Rs2Format::Bgr8 => copy(&color, &self.rig.color, |[b, g, r]| Rgb { r, g, b })?,
                _ => {
                    let problem =
                        "its colour is not RGB8 or BGR8; name the file itself as the source";
                    return Err(Report::Fatal(problem.into()).into());
                }
            };
            return Ok(Capture {
                color: image,
                depth: copy(&depth, &self.rig.depth, u16::from_le_bytes)?,
                rig: self.rig,
                color_exposure: exposure(&color),
                depth_exposure: exposure(&depth),
                one_clock: color.timestamp_domain() == depth.timestamp_domain(),
            });
        }
    }
}

fn exposure<K>(frame: &ImageFrame<K>) -> Exposure {
    Exposure { number: frame.frame_number(), device_ns: (frame.timestamp() * 1e6) as u64 }
}

/// A frame's pixels, each made of `N` bytes.
fn copy<K, P: Copy, const N: usize>(
    frame: &ImageFrame<K>,
    lens: &Lens,
    pixel: impl Fn([u8; N]) -> P,
) -> Outcome<Image<P>> {
    let (width, height, stride, size) =
        (frame.width(), frame.height(), frame.stride(), frame.get_data_size());
    if (width, height) != (lens.width, lens.height) || stride < N * width || size < stride * height
    {
        return Err(failed("a frame is not of the size that was agreed"));
    }
    // SAFETY: librealsense keeps `size` bytes at this address, unchanged, while `frame` lives.
    let bytes = unsafe {
        std::slice::from_raw_parts(std::ptr::from_ref(frame.get_data()).cast::<u8>(), size)
    };
    let mut pixels = Vec::with_capacity(width * height);
    for row in bytes.chunks(stride.max(1)).take(height) {
        pixels.extend(row[..N * width].as_chunks().0.iter().map(|&bytes| pixel(bytes)));
    }
    Image::new(width, height, pixels).map_err(failed)
}
