//! Micro-benchmarks, and the race against peers.
