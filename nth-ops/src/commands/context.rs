//! What a subcommand knows of the settings.

use crate::{flags::Mode, settings::CommonFlags};
use nth_core::Policy;

/// What a binary tells a subcommand of its settings.
#[non_exhaustive]
pub struct Context<'a> {
    /// The shared settings.
    pub common: &'a CommonFlags,
    /// The policy, with every setting applied.
    pub policy: Policy,
    /// Which binary this is.
    pub mode: Mode,
    /// The node that it runs on, if the settings name one.
    pub own_node: Option<&'a str>,
}

impl<'a> Context<'a> {
    /// `policy` holds the binary's own choices; the shared settings are applied on top.
    pub fn new(
        common: &'a CommonFlags,
        policy: Policy,
        mode: Mode,
        own_node: Option<&'a str>,
    ) -> Self {
        Self {
            common,
            policy: common.policy(policy),
            mode,
            own_node,
        }
    }
}
