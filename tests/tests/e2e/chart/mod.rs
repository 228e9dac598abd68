//! The Helm chart, through real helm.

mod admission;
mod election;
mod helm;
pub mod install;
mod notices;
mod packed;
mod render;
mod role;
mod spellings;
