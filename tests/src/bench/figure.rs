//! Measured figures, and how they compare with their targets.

/// Repeated measurements of one thing, for each handler. Lower is better.
pub struct Figure {
    pub name: &'static str,
    unit: &'static str,
    /// The most that our median may be, as a share of the incumbent's.
    target_share: f64,
    ours: Vec<f64>,
    incumbent: Vec<f64>,
}

impl Figure {
    pub fn new(name: &'static str, unit: &'static str, target_share: f64) -> Self {
        Self {
            name,
            unit,
            target_share,
            ours: Vec::new(),
            incumbent: Vec::new(),
        }
    }

    pub fn add(&mut self, handler: &super::rig::Handler, sample: f64) {
        let samples = if handler.is_incumbent() {
            &mut self.incumbent
        } else {
            &mut self.ours
        };
        samples.push(sample);
        samples.sort_by(f64::total_cmp);
    }

    pub fn is_missed(&self) -> bool {
        self.share().is_some_and(|share| share > self.target_share)
    }

    fn share(&self) -> Option<f64> {
        Some(median(&self.ours)? / median(&self.incumbent)?)
    }

    fn row(&self) -> String {
        let (share, verdict) = match self.share() {
            Some(share) => (
                format!("{share:.3}"),
                if self.is_missed() {
                    ": MISSED"
                } else {
                    ": met"
                },
            ),
            None => ("-".into(), ""),
        };
        let Self {
            name,
            ours,
            incumbent,
            target_share,
            ..
        } = self;
        format!(
            "| {name} | {} | {} | {share} | at most {target_share}{verdict} |",
            summary(ours, self.unit),
            summary(incumbent, self.unit)
        )
    }
}

/// A Markdown table of medians and ranges.
pub fn table(figures: &[Figure]) -> String {
    let head =
        "| Median (range) | nth | Incumbent | nth / incumbent | Target |\n|---|---|---|---|---|";
    figures
        .iter()
        .fold(head.into(), |table, figure| table + "\n" + &figure.row())
}

/// The median and the range of sorted samples.
pub fn summary(sorted: &[f64], unit: &str) -> String {
    match (median(sorted), sorted.first(), sorted.last()) {
        (Some(median), Some(low), Some(high)) => {
            format!("{median:.1} {unit} ({low:.1} to {high:.1})")
        }
        _ => "not run".into(),
    }
}

fn median(sorted: &[f64]) -> Option<f64> {
    let last = sorted.len().checked_sub(1)?;
    Some(sorted[last / 2].midpoint(sorted[last.div_ceil(2)]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn medians_decide_the_verdict() {
        let mut figure = Figure {
            ours: vec![1.0, 2.0, 90.0],
            ..Figure::new("Time", "ms", 0.25)
        };
        assert!(figure.row().contains("not run") && !figure.is_missed());
        figure.incumbent = vec![6.0, 10.0];
        assert_eq!(
            figure.row(),
            "| Time | 2.0 ms (1.0 to 90.0) | 8.0 ms (6.0 to 10.0) | 0.250 | at most 0.25: met |"
        );
        figure.incumbent = vec![7.0];
        assert!(figure.is_missed());
    }
}
