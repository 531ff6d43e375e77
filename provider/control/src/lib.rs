//! What the command and the engine share: the device's identity, settings and the status protocol.

#![forbid(unsafe_code)]

pub mod faults;
mod settings;
pub mod status;
mod transport;
mod verbs;

pub use settings::{Adapter, SETTINGS, Setting, SettingError, Settings, UnknownName};
pub use transport::{Fallback, Transport};
pub use verbs::{Verb, WcError};

/// The name of the one device that serves every interface.
pub const DEVICE_NAME: &str = "uwarp0";

/// The device's GUID in host order: a locally administered EUI-64 that spells "uwarp".
pub const NODE_GUID: u64 = 0x0275_7761_7270_0001;

/// The entries in the port's GID table.
pub const GID_TABLE_LENGTH: u8 = 32;

/// What to say when the kernel refuses a packet socket.
pub const NEEDS_CAP_NET_RAW: &str = "CAP_NET_RAW is needed to send frames: run as root, \
    grant it (setpriv --ambient-caps, systemd's AmbientCapabilities, docker --cap-add NET_RAW), \
    or use a private network (unshare -Urn)";

/// The numbers of libibverbs' private provider ABI that the provider speaks.
pub const PROVIDER_ABIS: [u32; 5] = [34, 57, 59, 64, 65];

/// The line to show when the process's libibverbs is none of those.
pub const UNKNOWN_RDMA_CORE: &str = "uwarp: this libibverbs has a provider ABI that uwarp does \
    not know: use rdma-core 36 to 65, or a newer uwarp";

/// The names that `uwarp run --beside` and the preload library agree on.
pub mod beside {
    /// The last part of a `SYSFS_PATH` that also shows the host's own devices.
    pub const TREE: &str = "beside";
    /// Our verbs device file there. The kernel's numbers end just below.
    pub const VERBS_NODE: &str = "uverbs8192";
}
