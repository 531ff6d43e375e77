//! Which paths are ours, and where they really lead.
//!
//! Many programs ignore `SYSFS_PATH`, and read `/sys/class/infiniband` or list `/dev/infiniband`.

use std::ffi::{CStr, CString, c_char};
use std::io::Write;
use std::os::unix::ffi::OsStringExt;
use std::sync::{LazyLock, Once};

use crate::attributes::Attribute;

/// Read once, as libibverbs does, and at load, since programs clear their environment.
pub(crate) static SYSFS: LazyLock<Option<CString>> =
    LazyLock::new(|| CString::new(std::env::var_os("SYSFS_PATH")?.into_vec()).ok());

/// Whether our tree also shows the host's own devices.
pub(crate) fn is_beside() -> bool {
    let last = SYSFS.as_ref().and_then(|path| path.as_bytes().rsplit(|&byte| byte == b'/').next());
    last == Some(control::beside::TREE.as_bytes())
}

/// A program that has changed its user may be unable to read our tree, and then finds no device.
pub(crate) fn explain_if_unreadable() {
    static SAID: Once = Once::new();
    let Some(tree) = SYSFS.as_ref() else { return };
    // SAFETY: the path is a C string.
    let status =
        unsafe { libc::faccessat(libc::AT_FDCWD, tree.as_ptr(), libc::X_OK, libc::AT_EACCESS) };
    if status != 0 && crate::errno() == libc::EACCES {
        let line = format!(
            "uwarp: the program's user may not read {tree:?}, so there is no device: install uwarp \
             where that user can read it, as `sudo make install` does\n"
        );
        SAID.call_once(|| _ = std::io::stderr().write_all(line.as_bytes()));
    }
}

/// The directories that ours stand in for, each with its place under `SYSFS_PATH`.
const REPLACED: [(&str, &str); 3] = [
    ("/sys/class/infiniband", "/class/infiniband"),
    ("/sys/class/infiniband_verbs", "/class/infiniband_verbs"),
    ("/dev/infiniband", "/dev/infiniband"),
];

/// Room for `SYSFS_PATH` and any name in the tree. It is on the caller's stack.
const LONGEST: usize = 512;

/// A null path is empty.
///
/// # Safety
/// `path` is null, or a C string that outlives the slice.
pub(crate) unsafe fn bytes<'a>(path: *const c_char) -> &'a [u8] {
    // SAFETY: by the contract above.
    if path.is_null() { &[] } else { unsafe { CStr::from_ptr(path) }.to_bytes() }
}

/// Calls `call` with `path`, or with its counterpart in our tree.
///
/// # Safety
/// `path` is null or a C string.
#[inline]
pub(crate) unsafe fn redirect<T>(path: *const c_char, call: impl FnOnce(*const c_char) -> T) -> T {
    // SAFETY: by the contract above.
    let name = unsafe { bytes(path) };
    let ours = REPLACED.iter().find_map(|(theirs, ours)| {
        let rest = name.strip_prefix(theirs.as_bytes())?;
        matches!(rest, [] | [b'/', ..]).then_some(())?;
        Some([SYSFS.as_ref()?.as_bytes(), ours.as_bytes(), rest])
    });
    match ours.filter(|parts| parts.iter().map(|part| part.len()).sum::<usize>() < LONGEST) {
        Some(parts) => with_joined(parts, call),
        None => call(path),
    }
}

#[cold]
#[inline(never)]
fn with_joined<T>(parts: [&[u8]; 3], call: impl FnOnce(*const c_char) -> T) -> T {
    let mut joined = [0; LONGEST];
    joined.iter_mut().zip(parts.into_iter().flatten()).for_each(|(to, from)| *to = *from);
    call(joined.as_ptr().cast())
}

/// The made-up file that a path in our tree names.
///
/// # Safety
/// `path` is null or a C string.
pub(crate) unsafe fn attribute(path: *const c_char) -> Option<Attribute> {
    // SAFETY: by the contract above.
    let name = unsafe { bytes(path) };
    // An allocator may open files as it starts, and the first use of `SYSFS` allocates.
    name.last().filter(|last| last.is_ascii_digit() || name.ends_with(b"/node_type"))?;
    let device = ["/class/infiniband/", control::DEVICE_NAME, "/"];
    let in_tree = name.strip_prefix(SYSFS.as_ref()?.as_bytes())?;
    Attribute::at(device.iter().try_fold(in_tree, |rest, part| rest.strip_prefix(part.as_bytes()))?)
}
