//! What the command and the engine share: the device's identity, settings and the status protocol.

#![forbid(unsafe_code)]

mod settings;
pub mod status;

pub use settings::{SETTINGS, Setting, SettingError, Settings, UnknownName};

/// The name of the one device that serves every interface.
pub const DEVICE_NAME: &str = "uwarp0";

/// The device's GUID in host order: a locally administered EUI-64 that spells "uwarp".
pub const NODE_GUID: u64 = 0x0275_7761_7270_0001;

/// The line to show when the kernel refuses a packet socket.
pub const NEEDS_CAP_NET_RAW: &str = "uwarp: CAP_NET_RAW is needed to send frames: run as root, \
    grant it (setpriv --ambient-caps, systemd's AmbientCapabilities, docker --cap-add NET_RAW), \
    or use a private network (unshare -Urn)";
