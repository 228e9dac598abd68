//! The demos: the real binaries at work on a small web shop.

mod drain;
mod hold;
mod queue;
mod reclaim;
mod screen;
mod shop;
mod spot;
mod story;

pub use drain::drain;
pub use queue::queue;
pub use spot::spot;
