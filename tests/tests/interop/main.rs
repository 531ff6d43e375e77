//! Tests in and against a guest with kernel siw. They share one boot, and take turns with it.

mod bonds;
mod endings;
mod faults;
mod guest;
mod meeting;
mod nics;
mod port_mapper;
mod programs;
