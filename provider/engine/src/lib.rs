//! A software RNIC: memory, queues, connections and progress.
