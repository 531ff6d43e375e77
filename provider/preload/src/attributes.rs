//! The sysfs files that are made up as they are opened.
//!
//! libibverbs asks no provider for them, and the runtime directory is shared by processes with
//! other namespaces and other settings.

use std::ffi::c_int;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{FromRawFd, IntoRawFd};

use control::{Adapter, GID_TABLE_LENGTH, Settings};

use crate::shield::shielded;
use crate::{fail, gids};

/// Those of the GID table have an index.
#[derive(Clone, Copy)]
pub(crate) enum Attribute {
    NodeType,
    Gid(u8),
    GidType(u8),
    GidInterface(u8),
}

impl Attribute {
    /// `path` starts at the device's directory.
    pub(crate) fn at(path: &[u8]) -> Option<Self> {
        if path == b"node_type" {
            return Some(Self::NodeType);
        }
        let (directory, index) = str::from_utf8(path).ok()?.rsplit_once('/')?;
        let index = index.parse().ok().filter(|index| *index < GID_TABLE_LENGTH)?;
        match directory {
            "ports/1/gids" => Some(Self::Gid(index)),
            "ports/1/gid_attrs/types" => Some(Self::GidType(index)),
            "ports/1/gid_attrs/ndevs" => Some(Self::GidInterface(index)),
            _ => None,
        }
    }

    fn text(self) -> io::Result<String> {
        Ok(match self {
            // The provider reports a malformed setting.
            Self::NodeType => match Settings::from_env().unwrap_or_default().adapter {
                Adapter::Iwarp => "4: RNIC".into(),
                Adapter::Roce => "1: CA".into(),
            },
            Self::Gid(index) => {
                gids::gid(index)?.segments().map(|it| format!("{it:04x}")).join(":")
            }
            // It is the one type whose GIDs are IP addresses.
            Self::GidType(index) => gids::interface(index).map(|_| "RoCE v2".into())?,
            Self::GidInterface(index) => gids::interface(index)?.into(),
        })
    }

    fn snapshot(self) -> io::Result<File> {
        let text = self.text()?;
        // SAFETY: the name is a C string, and nobody else knows of the new descriptor.
        let mut file =
            match unsafe { libc::memfd_create(c"uwarp-sysfs".as_ptr(), libc::MFD_CLOEXEC) } {
                ..0 => return Err(io::Error::last_os_error()),
                // SAFETY: as above.
                fd => unsafe { File::from_raw_fd(fd) },
            };
        writeln!(file, "{text}").and_then(|()| file.rewind()).map(|()| file)
    }

    /// Returns a descriptor on the file's present text, or -1 with `errno` set.
    #[cold]
    pub(crate) fn open(self) -> c_int {
        match shielded(|| self.snapshot()) {
            Ok(file) => file.into_raw_fd(),
            Err(error) => fail(error.raw_os_error().unwrap_or(libc::EIO)),
        }
    }
}
