//! A map whose keys are descriptor numbers, which are small and dense.

use std::os::fd::RawFd;

pub(super) struct ByFd<T>(Vec<Option<T>>);

impl<T> Default for ByFd<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> ByFd<T> {
    pub(super) fn get(&self, fd: RawFd) -> Option<&T> {
        self.0.get(fd as usize)?.as_ref()
    }

    pub(super) fn get_mut(&mut self, fd: RawFd) -> Option<&mut T> {
        self.0.get_mut(fd as usize)?.as_mut()
    }

    pub(super) fn remove(&mut self, fd: RawFd) -> Option<T> {
        self.0.get_mut(fd as usize)?.take()
    }

    /// `fd` must be open, or have been.
    pub(super) fn slot(&mut self, fd: RawFd) -> &mut Option<T> {
        self.0.resize_with(self.0.len().max(fd as usize + 1), || None);
        &mut self.0[fd as usize]
    }

    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().flatten()
    }
}
