//! Single values that must stay within a bound.

pub struct Target {
    pub name: String,
    measured: f64,
    limit: f64,
    is_upper: bool,
}

impl Target {
    pub fn at_most(name: impl Into<String>, measured: f64, limit: f64) -> Self {
        Self {
            name: name.into(),
            measured,
            limit,
            is_upper: true,
        }
    }

    pub fn at_least(name: impl Into<String>, measured: f64, limit: f64) -> Self {
        Self {
            is_upper: false,
            ..Self::at_most(name, measured, limit)
        }
    }

    /// A value that is not a number, as from a run that never finished, misses.
    pub fn is_met(&self) -> bool {
        if self.is_upper {
            self.measured <= self.limit
        } else {
            self.measured >= self.limit
        }
    }

    fn row(&self) -> String {
        format!(
            "| {} | {} | at {} {}: {} |",
            self.name,
            (self.measured * 100.0).round() / 100.0,
            if self.is_upper { "most" } else { "least" },
            self.limit,
            if self.is_met() { "met" } else { "MISSED" },
        )
    }
}

pub fn table(targets: &[Target]) -> String {
    let head = "| nth | Measured | Target |\n|---|---|---|";
    targets
        .iter()
        .fold(head.into(), |table, target| table + "\n" + &target.row())
}
