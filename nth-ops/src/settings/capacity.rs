use crate::flags::interval;
use nth_k8s::PlaceholderSettings;
use std::time::Duration;

/// How room is asked for on a full cluster.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Reserving capacity")]
#[non_exhaustive]
pub struct CapacityFlags {
    /// Create a placeholder for each pod that cannot leave yet, so that an autoscaler adds its
    /// node at once.
    #[arg(long)]
    pub reserve_capacity: bool,
    /// The image that placeholders run, which is nth's own. Required with `--reserve-capacity`.
    #[arg(long, value_name = "IMAGE")]
    pub placeholder_image: Option<String>,
    /// The Secrets that this image is pulled with, with commas between them.
    #[arg(long, value_name = "NAMES")]
    pub placeholder_pull_secrets: Option<String>,
    /// The placeholders' PriorityClass. Its value must be from -10 to -1.
    #[arg(long, default_value = "nth-placeholder", value_name = "NAME")]
    pub placeholder_priority_class: String,
    /// How long a drain's placeholder lasts at most.
    #[arg(long, default_value = "10m", value_parser = interval)]
    pub placeholder_timeout: Duration,
    /// How many placeholders this process holds at most. Prepared nodes get half of them.
    #[arg(long, default_value = "500")]
    pub max_placeholders: usize,
    /// With `rebalance=prepare`, how many nodes of one instance type and zone are prepared at a time.
    #[arg(long, default_value = "3")]
    pub max_prepared_nodes: u16,
}

impl CapacityFlags {
    pub(super) fn settings(&self, namespace: Option<&str>) -> Option<PlaceholderSettings> {
        let image = self.placeholder_image.as_deref().unwrap_or_default();
        let mut settings = PlaceholderSettings::new(namespace.unwrap_or_default(), image);
        let secrets = self
            .placeholder_pull_secrets
            .iter()
            .flat_map(|it| it.split(','));
        settings.pull_secrets = (secrets.map(str::trim).filter(|name| !name.is_empty()))
            .map(str::to_owned)
            .collect();
        settings.priority_class = self.placeholder_priority_class.clone();
        settings.timeout = self.placeholder_timeout;
        settings.most = self.max_placeholders;
        settings.most_prepared = self.max_prepared_nodes.into();
        self.reserve_capacity.then_some(settings)
    }

    /// Refuses settings that do not go together.
    pub(super) fn check(
        &self,
        namespace: Option<&str>,
        prepares: bool,
    ) -> Result<(), &'static str> {
        match self.reserve_capacity {
            false if prepares => Err("EVENT_ACTIONS=rebalance=prepare needs RESERVE_CAPACITY=true"),
            true if self.placeholder_image.is_none() => {
                Err("RESERVE_CAPACITY needs --placeholder-image or PLACEHOLDER_IMAGE")
            }
            true if namespace.is_none() => {
                Err("RESERVE_CAPACITY needs --pod-namespace or NAMESPACE, for its placeholders")
            }
            _ => Ok(()),
        }
    }
}
