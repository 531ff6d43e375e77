//! Refusing a libibverbs that the provider does not know.
//!
//! Such a release looks for the provider under a file name that does not exist, so the provider
//! never gets to say why the device is missing.

use std::ffi::CString;
use std::io::Write;
use std::sync::Once;

/// True unless the process has a libibverbs with an unknown provider interface, which it reports.
pub(crate) fn is_supported() -> bool {
    // SAFETY: the names are C strings, and the handle is used only while it is open.
    let is_known = unsafe {
        let library = crate::next::libibverbs();
        if library.is_null() {
            return true;
        }
        let is_known = control::PROVIDER_ABIS
            .iter()
            .filter_map(|abi| CString::new(format!("verbs_register_driver_{abi}")).ok())
            .any(|name| !libc::dlsym(library, name.as_ptr()).is_null());
        libc::dlclose(library);
        is_known
    };
    if !is_known {
        static REPORT: Once = Once::new();
        REPORT.call_once(|| drop(writeln!(std::io::stderr(), "{}", control::UNKNOWN_RDMA_CORE)));
    }
    is_known
}
