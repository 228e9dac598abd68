//! The demos: the real binaries at work on a small web shop.

mod hold;
mod queue;
mod reclaim;
mod screen;
mod shop;
mod spot;
mod story;

pub use queue::queue;
pub use spot::spot;
