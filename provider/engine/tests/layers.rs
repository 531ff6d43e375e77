//! Keeps the engine's modules in layers, so that their imports cannot run in a circle.

use std::fs;
use std::path::{Path, PathBuf};

/// Each module may name only those before it.
const LAYERS: [&str; 18] = [
    "limits",
    "ids",
    "random",
    "logger",
    "faults",
    "error",
    "sync",
    "address",
    "wire",
    "memory",
    "queues",
    "connection",
    "endpoint",
    "transport",
    "runtime",
    "device",
    "verbs",
    "cm",
];

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

/// The code of each of a module's files, without its comments and its tests.
fn code_of(module: &str) -> impl Iterator<Item = (PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    sources(root.join(module)).into_iter().map(|path| {
        let text = fs::read_to_string(&path).unwrap();
        let lines = text.lines().take_while(|line| *line != "mod tests {");
        (path, lines.filter(|line| !line.trim_start().starts_with("//")).collect())
    })
}

#[test]
fn a_module_names_only_the_layers_below_it() {
    for (height, module) in LAYERS.iter().enumerate() {
        for (path, code) in code_of(module) {
            for rest in code.split("crate::").skip(1) {
                let name = rest.split(|c: char| !c.is_alphanumeric()).next().unwrap();
                assert!(LAYERS[..=height].contains(&name), "{path:?} names crate::{name}");
            }
        }
    }
}

#[test]
fn the_state_machines_have_no_clock_lock_or_system_call() {
    for (path, code) in ["connection", "endpoint"].into_iter().flat_map(code_of) {
        for word in
            ["Instant::now", ".elapsed()", "Mutex", "RwLock", "Atomic", "rustix", "thread::"]
        {
            assert!(!code.contains(word), "{path:?} uses {word}");
        }
    }
}
