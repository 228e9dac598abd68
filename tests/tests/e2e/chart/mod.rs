//! The Helm chart, through real helm.

mod admission;
mod helm;
mod install;
mod render;
