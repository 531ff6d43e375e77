//! Builds the two libraries into the executable when Cargo is going to install nothing else.

use std::env;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rustc-check-cfg=cfg(embedded)");
    println!("cargo::rerun-if-changed=build.rs");
    let workspace = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("../..");
    // Cargo leaves this marker in the checkouts that it makes for `cargo install --git`.
    if workspace.join(".cargo-ok").exists() || env::var_os("CARGO_FEATURE_EMBED").is_some() {
        let libraries = build_libraries(&workspace)?;
        println!("cargo::rustc-cfg=embedded");
        println!("cargo::rustc-env=EMBEDDED_LIBRARIES={}", libraries.display());
        for sources in ["Cargo.lock", "clock", "neigh", "provider", "tcp-offload"] {
            println!("cargo::rerun-if-changed={}", workspace.join(sources).display());
        }
    }
    Ok(())
}

/// Stable Cargo cannot depend on a `cdylib`, so this runs a build of its own.
fn build_libraries(workspace: &Path) -> Result<PathBuf, Box<dyn Error>> {
    let target = env::var("TARGET")?;
    let target_dir = Path::new(&env::var("OUT_DIR")?).join("libraries");
    let status = Command::new(env::var("CARGO")?)
        .current_dir(workspace)
        .args(["build", "--release", "--locked", "-p", "uwarp-verbs", "-p", "uwarp-preload"])
        .args(["--target", &target, "--target-dir"])
        .arg(&target_dir)
        // A shared directory would wait for ever on the lock that the outer build holds.
        .env("CARGO_BUILD_BUILD_DIR", &target_dir)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err(format!("building the libraries failed ({status})").into());
    }
    Ok(target_dir.join(target).join("release"))
}
