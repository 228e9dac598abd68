use crate::flags::{interval, object_name};
use nth_k8s::{
    Cluster,
    report::{Archive, ArchiveSettings},
};
use std::time::Duration;

/// Whether reports are kept in the cluster, and how many.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Reports")]
#[non_exhaustive]
pub struct ReportFlags {
    /// Keep the report of each interruption in a ConfigMap, for the `report` command.
    #[arg(long)]
    pub keep_reports: bool,
    /// The namespace of those ConfigMaps. It must exist, and should hold nothing else.
    #[arg(long, default_value = "nth-reports", value_name = "NAME", value_parser = object_name)]
    pub reports_namespace: String,
    /// How many reports are kept at most. The oldest are deleted first.
    #[arg(long, default_value = "2000", value_parser = clap::value_parser!(u16).range(1..=20_000))]
    pub max_reports: u16,
    /// How long a report is kept.
    #[arg(long, default_value = "62d", value_parser = interval)]
    pub report_retention: Duration,
}

impl ReportFlags {
    pub(crate) fn archive(&self, cluster: &Cluster) -> Archive {
        let mut settings = ArchiveSettings::default();
        settings.namespace.clone_from(&self.reports_namespace);
        (settings.most, settings.retention) = (self.max_reports.into(), self.report_retention);
        Archive::new(cluster, settings)
    }
}
