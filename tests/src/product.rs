//! The build of uwarp that is under test.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use lab::Uwarp;

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this package is in the checkout")
}

/// The release build, which the first call brings up to date so that no test sees a stale one.
///
/// # Panics
///
/// If the product does not build.
pub fn uwarp() -> Uwarp {
    static EXECUTABLE: LazyLock<PathBuf> = LazyLock::new(build);
    Uwarp::at(&*EXECUTABLE)
}

fn build() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(repository()).args([
        "build",
        "--release",
        "--message-format=json-render-diagnostics",
    ]);
    // Cargo describes this package in the environment, and build scripts would rerun over that.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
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
