//! Whole-system tests with stock programs in private namespaces.
