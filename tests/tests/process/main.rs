//! uwarp in someone else's process. The C programs in `cases` also run on kernel siw, so that what
//! they expect is what a real device does.

mod beside;
mod cases;
mod company;
