//! Why a queue pair has failed, in words.

use std::fmt::Display;

use crate::sync::Mutex;

/// It keeps the first reason, since the later ones follow from that.
#[derive(Default)]
pub(crate) struct Diagnosis(Mutex<Option<String>>);

impl Diagnosis {
    #[cold]
    pub(crate) fn note(&self, why: impl Display) {
        self.0.lock().get_or_insert_with(|| why.to_string());
    }

    pub(crate) fn get(&self) -> Option<String> {
        self.0.lock().clone()
    }

    pub(super) fn clear(&self) {
        *self.0.lock() = None;
    }
}
