//! Builds container images with no container engine: nth's own, and those of the testbed.

pub mod image;
pub mod root;
pub mod tree;

/// The version of the programs, and the tag of every image.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The program that an image starts, in its root folder.
pub const ENTRY_POINT: &str = "node-termination-handler";
/// The programs that are shipped.
pub const PROGRAMS: [&str; 4] = [
    ENTRY_POINT,
    "nth-agent",
    "nth-eviction-guard",
    "nth-queue-processor",
];
/// The text of their licence.
pub const LICENSE: &[u8] = include_bytes!("../LICENSE");
