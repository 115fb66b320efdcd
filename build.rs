//! Keeps the C libraries inside `fathom-capture` to itself. librealsense has its own LZ4, which an
//! exported one would replace, and then it cannot read a compressed recording.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var_os("CARGO_FEATURE_REALSENSE").is_some() {
        println!("cargo::rustc-link-arg-bin=fathom-capture=-Wl,--exclude-libs,ALL");
    }
}
