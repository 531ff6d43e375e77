//! A TCP that writes its own Ethernet frames.
