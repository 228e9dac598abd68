//! Places replacements by the hard rules of kube-scheduler. It does not score nodes as that does.

mod layout;
mod nodes;
mod refusal;
mod rules;
mod shape;

pub(super) use layout::{Group, Host, HostId, Layout, Presence};
pub(super) use nodes::NodeTerms;
pub(super) use refusal::{Obstacle, Refusal};
pub(super) use shape::Shape;

use layout::{Admission, Demand};
use std::{cmp::Reverse, sync::Arc};

/// A pod that needs a node.
#[derive(Clone, Copy)]
pub(super) struct Candidate<'a> {
    pub shape: &'a Arc<Shape>,
    /// Where its volumes can be mounted.
    pub volumes: &'a [NodeTerms],
}

/// The layout, with what one simulated drain has changed.
pub(super) struct Scheduler<'a> {
    layout: &'a Layout<'a>,
    /// By host: whether it is being reclaimed.
    is_lost: &'a [bool],
    /// Their Nodes have been deleted.
    pub are_deleted: bool,
    /// As [`Layout::free`].
    taken: Vec<i64>,
    changes: Vec<(Arc<Shape>, Presence)>,
}

impl<'a> Scheduler<'a> {
    pub fn new(layout: &'a Layout<'a>, is_lost: &'a [bool]) -> Self {
        Self {
            layout,
            is_lost,
            are_deleted: false,
            taken: vec![0; layout.free.len()],
            changes: Vec::new(),
        }
    }

    /// Notes that a pod has come, has been told to stop, or has gone. Room is not given back,
    /// since only the pods of lost nodes go.
    pub fn change(&mut self, shape: &Arc<Shape>, host: HostId, present: i32, active: i32) {
        let change = Presence {
            host,
            present,
            active,
        };
        self.changes.push((shape.clone(), change));
    }

    /// Puts the pod on the node with the most room for it, or where `rival` can least spare that.
    pub fn place(&mut self, pod: Candidate, rival: Option<Candidate>) -> Result<HostId, Refusal> {
        let (fitting, refusal) = self.filter(pod);
        let demand = self.layout.demand(pod.shape);
        let rival = rival.map(|rival| (rival.shape, self.layout.demand(rival.shape)));
        let harm = |host: HostId| {
            let (shape, wanted) = rival.as_ref()?;
            let admission = self.admission(wanted, host);
            let before = self.slots(shape, wanted, host, &[]);
            let lost = before - self.slots(shape, wanted, host, &demand.requests);
            (admission.is_selected && admission.is_tolerated && before > 0)
                .then_some((lost, Reverse(before)))
        };
        let best = (fitting.into_iter()).max_by_key(|(host, slots)| (harm(*host), *slots));
        let (host, _) = best.ok_or(refusal)?;
        if !pod.shape.is_expendable {
            for (resource, amount) in &demand.requests {
                self.taken[self.layout.cell(host, *resource)] += amount;
            }
        }
        self.change(pod.shape, host, 1, 1);
        Ok(host)
    }

    /// Whether `others` could take all the room that the pod can use.
    pub fn is_contested(
        &self,
        pod: Candidate,
        others: impl Iterator<Item = Candidate<'a>>,
    ) -> bool {
        let room = self.filter(pod).0.into_iter().map(|(_, slots)| slots);
        let slots_taken = |other: Candidate| {
            let share = |(name, amount): (&String, &u128)| {
                other
                    .shape
                    .requests
                    .get(name)
                    .unwrap_or(&0)
                    .div_ceil(*amount)
            };
            let most = pod.shape.requests.iter().map(share).max();
            i64::try_from(most.unwrap_or(1)).unwrap_or(i64::MAX)
        };
        room.fold(0, i64::saturating_add) < others.map(slots_taken).fold(0, i64::saturating_add)
    }

    /// Whether the cordon would let the pod's replacement onto a lost node.
    pub fn may_return(&self, pod: Candidate) -> bool {
        self.layout.demand(pod.shape).tolerates_cordon
    }

    /// The remaining nodes that can take the pod, each with how many such pods it has room for.
    fn filter(&self, pod: Candidate) -> (Vec<(HostId, i64)>, Refusal) {
        let (layout, shape) = (self.layout, pod.shape);
        let demand = layout.demand(shape);
        let volumes: Vec<_> = pod.volumes.iter().map(|it| layout.reach(it)).collect();
        let checks: Vec<_> = (demand.rules.iter())
            .map(|rule| rule.check(self, shape, &demand))
            .collect();
        let verdict = |host: HostId| {
            let admission = self.admission(&demand, host);
            let node = &layout.hosts[host].node;
            if !admission.is_selected {
                return Err(Obstacle::Selector);
            } else if node.ready_since.is_none() || node.unschedulable {
                return Err(Obstacle::Closed);
            } else if !admission.is_tolerated {
                return Err(Obstacle::Taint);
            } else if volumes.iter().any(|reach| !reach[host]) {
                return Err(Obstacle::Volume);
            }
            let slots = self.slots(shape, &demand, host, &[]);
            match checks.iter().find(|check| !check.allows(host)) {
                _ if slots == 0 => Err(Obstacle::Room),
                Some(check) => Err(check.obstacle),
                None => Ok(slots),
            }
        };
        let (mut fitting, mut refusal) = (Vec::new(), Refusal::default());
        for host in (0..layout.hosts.len()).filter(|host| !self.is_lost[*host]) {
            match verdict(host) {
                Ok(slots) => fitting.push((host, slots)),
                Err(obstacle) => refusal.count(obstacle),
            }
        }
        (fitting, refusal)
    }

    /// How many such pods the node has room for, after a pod that asks for `first`.
    fn slots(&self, shape: &Shape, demand: &Demand, host: HostId, first: &[(usize, i64)]) -> i64 {
        let free = match shape.may_preempt {
            true => &self.layout.freeable,
            false => &self.layout.free,
        };
        let slots = demand.requests.iter().map(|(resource, amount)| {
            let cell = self.layout.cell(host, *resource);
            let first = first.iter().find(|(other, _)| other == resource);
            let left = free[cell].saturating_sub(self.taken[cell]);
            left.saturating_sub(first.map_or(0, |(_, amount)| *amount)) / amount
        });
        slots.min().unwrap_or_default().max(0)
    }

    fn admission(&self, demand: &Demand, host: HostId) -> Admission {
        let mut admission = demand.admissions[host];
        admission.is_tolerated &= demand.tolerates_cordon || !self.is_lost[host];
        admission
    }

    fn exists(&self, host: HostId) -> bool {
        !(self.are_deleted && self.is_lost[host])
    }
}
