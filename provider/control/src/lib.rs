//! What the command and the engine share: settings and the status protocol.
