//! Why a pod fits on no node.

use std::fmt;

/// What keeps a pod off a node, in the order in which that is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Obstacle {
    Pinned,
    Selector,
    Closed,
    Taint,
    Volume,
    Room,
    Ports,
    Spread,
    Affinity,
    AntiAffinity,
}

const OBSTACLES: [(Obstacle, &str); 10] = [
    (Obstacle::Pinned, "its template names a lost node"),
    (
        Obstacle::Selector,
        "not matching its node selector or affinity",
    ),
    (Obstacle::Closed, "cordoned or not Ready"),
    (Obstacle::Taint, "tainted"),
    (Obstacle::Volume, "out of its volume's reach"),
    (Obstacle::Room, "too full"),
    (Obstacle::Ports, "with its host port in use"),
    (Obstacle::Spread, "against its topology spread"),
    (Obstacle::Affinity, "against its pod affinity"),
    (Obstacle::AntiAffinity, "against a pod anti-affinity"),
];

/// How many of the remaining nodes have each obstacle.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Refusal([usize; OBSTACLES.len()]);

impl Refusal {
    pub fn pinned() -> Self {
        let mut refusal = Self::default();
        refusal.count(Obstacle::Pinned);
        refusal
    }

    pub(super) fn count(&mut self, obstacle: Obstacle) {
        self.0[obstacle as usize] += 1;
    }

    fn counts(&self) -> impl DoubleEndedIterator<Item = ((Obstacle, &str), usize)> {
        (OBSTACLES.into_iter().zip(self.0)).filter(|(_, nodes)| *nodes > 0)
    }

    /// That of the node which came nearest to taking the pod.
    pub fn nearest(&self) -> Option<Obstacle> {
        self.counts().next_back().map(|((obstacle, _), _)| obstacle)
    }

    /// Whether the moves of other pods cannot help.
    pub fn is_final(&self) -> bool {
        self.nearest() <= Some(Obstacle::Room)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = (self.counts().rev())
            .map(|((_, text), nodes)| format!("{nodes} {text}"))
            .collect();
        match self.counts().next() {
            None => f.write_str("no other node exists"),
            Some(((Obstacle::Pinned, text), _)) => f.write_str(text),
            Some(_) => write!(f, "no remaining node fits it ({})", parts.join(", ")),
        }
    }
}
