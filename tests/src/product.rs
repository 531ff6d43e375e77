//! The build of uwarp that is under test.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use lab::Uwarp;

/// Names an executable to test in place of building one.
pub const BUILT: &str = "TEST_UWARP";

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this package is in the checkout")
}

/// The release build, which the first call brings up to date so that no test sees a stale one. It
/// inherits `UWARP_TRANSPORT`, with which `make test` runs several suites a second time.
///
/// # Panics
///
/// If the product does not build.
pub fn uwarp() -> Uwarp {
    static EXECUTABLE: LazyLock<PathBuf> = LazyLock::new(build);
    Uwarp::at(&*EXECUTABLE)
}

/// The same on our own TCP. It fails where it would otherwise take a kernel socket.
pub fn own_tcp() -> Uwarp {
    uwarp().with("UWARP_TRANSPORT", "own")
}

/// The same on kernel sockets.
pub fn kernel_tcp() -> Uwarp {
    uwarp().with("UWARP_TRANSPORT", "kernel")
}

fn build() -> PathBuf {
    if let Some(built) = std::env::var_os(BUILT) {
        return built.into();
    }
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(repository()).args([
        "build",
        "--release",
        "--message-format=json-render-diagnostics",
    ]);
    let output = cargo.output().expect("cargo starts");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<serde_json::Value>()
        .flatten()
        .find_map(|message| {
            let executable = PathBuf::from(message["executable"].as_str()?);
            executable.ends_with("uwarp").then_some(executable)
        })
        .expect("cargo names the executable")
}
