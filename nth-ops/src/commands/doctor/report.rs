//! What the checks found, as a table or as JSON.

use crate::commands::{Output, print, table};
use serde::Serialize;
use serde_json::json;
use std::{fmt::Display, process::ExitCode};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    Advice,
    Unknown,
    Failed,
}

impl Status {
    fn word(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Advice => "advice",
            Self::Unknown => "unknown",
            Self::Failed => "FAILED",
        }
    }
}

#[derive(Serialize)]
struct Finding {
    check: String,
    status: Status,
    detail: String,
    fix: Option<String>,
}

/// The findings so far. Whatever is not fine comes with what to do about it.
#[derive(Default)]
pub struct Report(Vec<Finding>);

impl Report {
    /// The check passed.
    pub fn ok(&mut self, check: &str, detail: impl Display) {
        self.add(Status::Ok, check, &detail, None);
    }

    /// It works, and could work better.
    pub fn advice(&mut self, check: &str, detail: impl Display, fix: impl Display) {
        self.add(Status::Advice, check, &detail, Some(&fix));
    }

    /// It could not be inspected. `fix` says how to find out.
    pub fn unknown(&mut self, check: &str, detail: impl Display, fix: impl Display) {
        self.add(Status::Unknown, check, &detail, Some(&fix));
    }

    /// It is a problem.
    pub fn failed(&mut self, check: &str, detail: impl Display, fix: impl Display) {
        self.add(Status::Failed, check, &detail, Some(&fix));
    }

    fn add(
        &mut self,
        status: Status,
        check: &str,
        detail: &dyn Display,
        fix: Option<&dyn Display>,
    ) {
        self.0.push(Finding {
            check: check.to_owned(),
            status,
            detail: detail.to_string(),
            fix: fix.map(ToString::to_string),
        });
    }

    fn count(&self, status: Status) -> usize {
        self.0
            .iter()
            .filter(|finding| finding.status == status)
            .count()
    }

    /// Prints the findings. The exit code is 1 if any check failed.
    pub fn finish(self, output: Output) -> ExitCode {
        let healthy = self.count(Status::Failed) == 0;
        print(&match output {
            Output::Table => self.table(),
            Output::Json => format!("{:#}\n", json!({"ok": healthy, "checks": self.0})),
        });
        ExitCode::from(u8::from(!healthy))
    }

    fn table(&self) -> String {
        let rows = self.0.iter().flat_map(|finding| {
            let row = [finding.status.word(), &finding.check, &finding.detail].map(str::to_owned);
            let fix = (finding.fix.iter())
                .map(|fix| [String::new(), String::new(), format!("fix: {fix}")]);
            std::iter::once(row).chain(fix)
        });
        let [ok, advice, unknown, failed] =
            [Status::Ok, Status::Advice, Status::Unknown, Status::Failed]
                .map(|status| self.count(status));
        let table = table(["STATUS", "CHECK", "DETAIL"], rows);
        format!("{table}\n{ok} ok, {advice} advice, {unknown} unknown, {failed} failed\n")
    }
}
