//! The Helm chart, through real helm.

mod helm;
mod install;
mod render;
