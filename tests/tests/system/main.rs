//! The product as a user meets it: the command, and stock programs between namespaces.

mod harness;
