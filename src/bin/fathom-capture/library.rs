//! Loading librealsense at run time.
//!
//! A program that links it starts only with that exact minor version, though any later 2.x serves
//! an older caller. So each function that the binding calls is defined here, as a jump through an
//! address that [`load`] fills in. One that is missing from the list is an error at link time.

use std::ffi::{c_int, c_uint, c_void};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};

use libloading::Library;

/// The 2.x that the binding was made from, and the last that `2xxyy` can stand for.
const MINORS: std::ops::RangeInclusive<c_int> = 56..=99;
const REMEDY: &str = "install librealsense 2.56 or a later 2.x (the package librealsense2, or a build \
                      from source followed by ldconfig), or add its folder to LD_LIBRARY_PATH";

#[cfg(target_arch = "x86_64")]
macro_rules! jump {
    ($address:path) => {
        std::arch::naked_asm!("jmp qword ptr [rip + {0}]", sym $address)
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! jump {
    ($address:path) => {
        std::arch::naked_asm!("adrp x16, {0}", "ldr x16, [x16, :lo12:{0}]", "br x16", sym $address)
    };
}

macro_rules! forward {
    ($($name:ident)*) => {
        $(mod $name {
            pub static ADDRESS: super::AtomicPtr<super::c_void> =
                super::AtomicPtr::new(std::ptr::null_mut());

            // SAFETY: it touches neither the stack nor an argument, so the real function sees the
            // caller's own call. Nothing else of this name is linked.
            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name() {
                jump!(ADDRESS)
            }
        })*
        static FUNCTIONS: &[(&str, &AtomicPtr<c_void>)] = &[$((stringify!($name), &$name::ADDRESS)),*];
    };
}

forward! {
    rs2_clone_stream_profile rs2_config_can_resolve rs2_config_enable_device
    rs2_config_enable_device_from_file_repeat_option rs2_config_enable_stream rs2_create_config
    rs2_create_context rs2_create_device rs2_create_pipeline rs2_create_sensor rs2_delete_config
    rs2_delete_context rs2_delete_device rs2_delete_device_list rs2_delete_pipeline
    rs2_delete_pipeline_profile rs2_delete_sensor rs2_delete_sensor_list rs2_delete_stream_profile
    rs2_delete_stream_profiles_list rs2_embedded_frames_count rs2_extract_frame rs2_free_error
    rs2_get_device_count rs2_get_device_info rs2_get_error_message rs2_get_extrinsics
    rs2_get_frame_bits_per_pixel rs2_get_frame_data rs2_get_frame_data_size rs2_get_frame_height
    rs2_get_frame_number rs2_get_frame_stream_profile rs2_get_frame_stride_in_bytes
    rs2_get_frame_timestamp rs2_get_frame_timestamp_domain rs2_get_frame_width
    rs2_get_librealsense_exception_type rs2_get_option rs2_get_sensors_count rs2_get_stream_profile
    rs2_get_stream_profiles rs2_get_stream_profiles_count
    rs2_get_video_stream_intrinsics rs2_hardware_reset rs2_is_frame_extendable_to
    rs2_is_option_read_only rs2_is_stream_profile_default rs2_pipeline_profile_get_device
    rs2_pipeline_profile_get_streams rs2_pipeline_start rs2_pipeline_start_with_config
    rs2_pipeline_try_wait_for_frames rs2_query_devices_ex rs2_query_sensors rs2_release_frame
    rs2_set_option rs2_supports_device_info rs2_supports_option
}

const PROFILE_DATA: &str = "rs2_get_stream_profile_data";
static PROFILE_DATA_ADDRESS: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
/// The numbers of colour, which follows depth, and of UYVY, the last of the plain pixel formats.
const LAST_STREAM: c_uint = 2;
const LAST_FORMAT: c_uint = 14;

/// The binding panics on a stream or format that is newer than itself, even while it only lists a
/// sensor's modes. So it is told "any", which is 0, for all that Fathom has no use for.
// SAFETY: nothing else of this name is linked.
#[unsafe(no_mangle)]
unsafe extern "C" fn rs2_get_stream_profile_data(
    profile: *const c_void,
    stream: *mut c_uint,
    format: *mut c_uint,
    index: *mut c_int,
    id: *mut c_int,
    fps: *mut c_int,
    error: *mut *mut c_void,
) {
    type Real = unsafe extern "C" fn(
        *const c_void,
        *mut c_uint,
        *mut c_uint,
        *mut c_int,
        *mut c_int,
        *mut c_int,
        *mut *mut c_void,
    );
    let (mut its_stream, mut its_format) = (0, 0);
    // SAFETY: `load` has stored the address, and this is the function's type in every 2.x. The
    // binding passes pointers that may be written.
    unsafe {
        let real =
            std::mem::transmute::<*mut c_void, Real>(PROFILE_DATA_ADDRESS.load(Ordering::SeqCst));
        real(profile, &mut its_stream, &mut its_format, index, id, fps, error);
        stream.write(if its_stream <= LAST_STREAM { its_stream } else { 0 });
        format.write(if its_format <= LAST_FORMAT { its_format } else { 0 });
    }
}

/// Loads the copy that is bundled with this program, or else the machine's newest. It must succeed
/// before anything of the binding's is called.
pub fn load() -> Result<(), String> {
    static LOADED: OnceLock<Result<Library, String>> = OnceLock::new();
    LOADED.get_or_init(find).as_ref().map(drop).map_err(String::clone)
}

fn find() -> Result<Library, String> {
    let own = std::env::current_exe().unwrap_or_default();
    let bundled = own.with_file_name("../lib/fathom/librealsense2.so");
    let versioned = MINORS.rev().map(|minor| format!("librealsense2.so.2.{minor}"));
    let installed = versioned.chain(["librealsense2.so".into()]).map(PathBuf::from);
    let mut problem = None;
    for name in bundled.exists().then_some(bundled).into_iter().chain(installed) {
        match open(&name) {
            Ok(library) => return Ok(library),
            // The loader names the file that it misses: this one, or one that this one needs.
            Err(why) if why.starts_with(&format!("{}: cannot open", name.display())) => {}
            Err(why) => {
                problem = problem.or(Some(format!("{} is unusable ({why})", name.display())))
            }
        }
    }
    Err(format!("{}; {REMEDY}", problem.as_deref().unwrap_or("librealsense is not installed")))
}

fn open(name: &Path) -> Result<Library, String> {
    let cause = |error: libloading::Error| {
        std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string)
    };
    // SAFETY: librealsense's initialisers ask nothing of the program that loads it.
    let library = unsafe { Library::new(name) }.map_err(cause)?;
    // SAFETY: this is the function's type in every 2.x, and it takes null for "no error wanted".
    let version = unsafe {
        let function =
            library.get::<unsafe extern "C" fn(*mut c_void) -> c_int>("rs2_get_api_version");
        function.map_err(cause)?(std::ptr::null_mut())
    };
    let (major, minor) = (version / 10_000, version / 100 % 100);
    if major != 2 || !MINORS.contains(&minor) {
        return Err(format!("it is version {major}.{minor}"));
    }
    for (function, address) in FUNCTIONS.iter().chain(&[(PROFILE_DATA, &PROFILE_DATA_ADDRESS)]) {
        // SAFETY: the address is only stored, and the library that it points into is never closed.
        let symbol = unsafe { library.get::<*mut c_void>(*function) }.map_err(cause)?;
        address.store(*symbol, Ordering::SeqCst);
    }
    Ok(library)
}
