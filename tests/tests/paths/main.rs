//! Connections through every kind of path change, and what programs see of it.

mod applications;
mod forgery;
mod gateways;
mod neighbours;
mod survival;
