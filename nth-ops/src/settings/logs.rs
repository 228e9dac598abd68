/// What is logged, and how.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Logs")]
#[non_exhaustive]
pub struct LogFlags {
    /// Write JSON lines to standard error, instead of text.
    #[arg(long)]
    pub json_logging: bool,
    /// The least level that is logged: `debug`, `info`, `warn` or `error`.
    #[arg(long, default_value = "info", value_name = "LEVEL")]
    pub log_level: LogLevel,
    /// 1 names a monitor in the field `event_type`. 2 uses `monitor_type`, and adds `monitor`
    /// when handling starts. Other numbers read as the nearer of the two.
    #[arg(long, default_value = "1")]
    pub log_format_version: i64,
}

/// How much is logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum LogLevel {
    /// Also each attempt, and the warnings of the libraries underneath.
    Debug,
    /// Events, and each step taken for them.
    Info,
    /// Only what is wrong.
    #[value(alias = "warning")]
    Warn,
    /// Only failed work.
    Error,
}
