//! Checks of the process's limits, the kernel and the installed rdma-core.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use control::PROVIDER_ABIS;
use rustix::net::{AddressFamily, SocketType, socket};
use rustix::process::{Resource, getrlimit};

use super::Finding;

/// The first with `PACKET_IGNORE_OUTGOING`, the youngest feature that uwarp needs.
const OLDEST_KERNEL: (u32, u32) = (4, 20);

/// Below this, a program with a few hundred connections runs out.
const ENOUGH_DESCRIPTORS: u64 = 1024;

pub(super) fn kernel() -> Finding {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let mut numbers = release.split(['.', '-']).map(|part| part.parse().unwrap_or(0));
    if (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) < OLDEST_KERNEL {
        let (major, minor) = OLDEST_KERNEL;
        return Finding::failure(
            format!("Linux {release}"),
            format!("use {major}.{minor} or later"),
        );
    }
    if let Err(errno) = socket(AddressFamily::NETLINK, SocketType::RAW, None) {
        let fact = format!("cannot follow routes over netlink: {errno}");
        return Finding::failure(fact, "allow AF_NETLINK in the sandbox");
    }
    let waiting = match io_uring::IoUring::new(2) {
        Ok(_) => "io_uring",
        Err(_) => "no io_uring (poll serves instead)",
    };
    Finding::Fine(format!("Linux {release}, netlink, {waiting}"))
}

pub(super) fn limits() -> Finding {
    match getrlimit(Resource::Nofile).current {
        None => Finding::Fine("no limit on open files".into()),
        Some(files) if files >= ENOUGH_DESCRIPTORS => {
            Finding::Fine(format!("{files} open files; each bound port takes one"))
        }
        Some(files) => Finding::warning(
            format!("only {files} open files, and each bound port takes one"),
            "raise it with ulimit -n, or LimitNOFILE in a unit",
        ),
    }
}

pub(super) fn rdma_core() -> Finding {
    let (Some(verbs), Some(_)) = (locate("libibverbs.so.1"), locate("librdmacm.so.1")) else {
        let remedy = "install the packages libibverbs1 and librdmacm1, or set LD_LIBRARY_PATH";
        return Finding::failure("the loader finds no libibverbs or no librdmacm", remedy);
    };
    let path = verbs.display();
    let remedy = "use rdma-core 36 to 65, or a newer uwarp";
    match fs::read(&verbs).ok().and_then(|library| private_abi(&library)) {
        Some(abi) if PROVIDER_ABIS.contains(&abi) => {
            Finding::Fine(format!("{path}, provider ABI {abi}"))
        }
        Some(abi) => Finding::failure(format!("{path} has the unknown provider ABI {abi}"), remedy),
        None => Finding::failure(format!("{path} names no provider ABI"), remedy),
    }
}

/// Asks the dynamic loader, which alone knows all of its search rules.
fn locate(library: &str) -> Option<PathBuf> {
    let mut trace = Command::new(std::env::current_exe().ok()?);
    trace.arg("--version").env("LD_TRACE_LOADED_OBJECTS", "1").env("LD_PRELOAD", library);
    let listing = String::from_utf8(trace.output().ok()?.stdout).ok()?;
    let (_, rest) = listing.split_once(&format!("{library} => "))?;
    Some(rest.split_once(" (0x")?.0.into())
}

/// libibverbs holds the number in the pattern for its providers' file names.
fn private_abi(library: &[u8]) -> Option<u32> {
    let text = String::from_utf8_lossy(library);
    text.split("-rdmav").skip(1).find_map(|rest| rest.split_once(".so")?.0.parse().ok())
}
