//! What the controllers and the scheduler do about the pods that leave.

use super::{Event, Uid, World};
use crate::{
    model::{Pod, PodPhase},
    preview::{
        luck::Luck,
        reclaim::Original,
        scheduler::{HostId, Refusal},
    },
};
use std::{cmp::Reverse, collections::HashMap, sync::Arc};

fn ordinal(pod: &Pod) -> Option<u32> {
    pod.name.rsplit_once('-')?.1.parse().ok()
}

impl<'a> World<'a> {
    /// Begins to follow the pod's StatefulSet, if that starts its pods in order.
    pub(super) fn note_order(&mut self, pod: &'a Pod) {
        let state = self.reclaim.setting.state;
        let is_parallel = state.owner(&pod.workload).is_some_and(|it| it.is_parallel);
        if !is_parallel && matches!(pod.workload_parts(), Some(("statefulsets", _))) {
            let unready = state
                .replicas(&pod.workload)
                .iter()
                .filter(|it| !it.is_serving());
            (self.gaps.entry(&pod.workload))
                .or_insert_with(|| unready.filter_map(|it| ordinal(it)).collect());
        }
    }

    pub(super) fn note_gap(&mut self, pod: &Pod, is_gap: bool) {
        if let Some((gaps, ordinal)) = self.gaps.get_mut(&*pod.workload).zip(ordinal(pod)) {
            match is_gap {
                true => gaps.insert(ordinal),
                false => gaps.remove(&ordinal),
            };
        }
    }

    /// Has the pod's controller make another, unless it has done so.
    pub(super) fn replace(&mut self, uid: &Uid) {
        let Some(tracked) = self.pods.get_mut(uid) else {
            return;
        };
        let original = tracked.original;
        if !std::mem::replace(&mut tracked.is_replaced, true) && original.is_replaceable() {
            self.after(self.luck.reaction(original.pod), Event::Due(original));
        }
    }

    pub(super) fn make_replacements(&mut self) {
        for original in std::mem::take(&mut self.due) {
            let old = original.pod;
            let first_gap = (self.gaps.get(&*old.workload)).and_then(|gaps| gaps.first());
            if first_gap.is_some_and(|gap| Some(*gap) < ordinal(old)) {
                self.due.push(original);
                continue;
            }
            self.made += 1;
            let now = self.now.as_second();
            let pod = Arc::new(Pod {
                uid: format!("replacement-{}", self.made).into(),
                node: Arc::default(),
                phase: PodPhase::Pending,
                created: now,
                started: now,
                ready: false,
                ready_changed: now,
                withdrawn: false,
                deletion: None,
                ..Pod::clone(old)
            });
            self.lists_of(&pod).for_each(|pods| pods.push(pod.clone()));
            self.pending.push(pod.uid.clone());
            self.track(pod, original, false);
        }
    }

    pub(super) fn place_replacements(&mut self) {
        let mut queue: Vec<_> = (std::mem::take(&mut self.pending).into_iter())
            .filter_map(|uid| Some((self.pods.get(&uid)?.original, uid)))
            .collect();
        queue.sort_by_key(|(it, _)| (Reverse(it.shape.priority), self.luck.is_bad_for(it.pod)));
        // Replicas fail alike, until another pod is placed.
        let mut refusals = HashMap::new();
        for (original, uid) in queue {
            let candidate = original.candidate();
            let kind = (Arc::as_ptr(candidate.shape), candidate.volumes);
            let known = refusals.get(&kind).copied();
            match known.map_or_else(|| self.choose_node(original, &uid), Err) {
                Ok(host) => {
                    refusals.retain(|_, refusal: &mut Refusal| refusal.is_final());
                    self.bind(original, &uid, host);
                }
                Err(refusal) => {
                    refusals.insert(kind, refusal);
                    self.set_refusal(&uid, Some(refusal));
                    self.pending.extend((!refusal.is_final()).then_some(uid));
                }
            }
        }
    }

    fn choose_node(&mut self, original: &'a Original<'a>, uid: &Uid) -> Result<HostId, Refusal> {
        let (pod, candidate, setting) = (original.pod, original.candidate(), self.reclaim.setting);
        let is_pinned = (setting.state.owner(&pod.workload)).is_some_and(|it| it.is_pinned);
        let victim = match self.luck {
            Luck::Against(workload) if workload != &*pod.workload => {
                (self.reclaim.pods.iter()).find(|it| &*it.pod.workload == workload)
            }
            _ => None,
        };
        let has_power = self.now < setting.deadline;
        let may_return = has_power && (is_pinned || self.scheduler.may_return(candidate));
        let placed = if is_pinned || (may_return && self.luck.is_bad_for(pod)) {
            Err(Refusal::pinned())
        } else {
            self.scheduler
                .place(candidate, victim.map(Original::candidate))
        };
        if placed.is_err() && may_return {
            self.returning.insert(uid.clone());
            self.scheduler.change(original.shape, original.host, 1, 1);
            return Ok(original.host);
        }
        placed
    }

    fn bind(&mut self, original: &'a Original<'a>, uid: &Uid, host: HostId) {
        let node = &self.reclaim.setting.layout.hosts[host].node.name;
        // The scheduler pauses before it tries a pod again.
        let has_waited = self.pods.get(uid).is_some_and(|it| it.refusal.is_some());
        let backoff = self.luck.reaction(original.pod) * u32::from(has_waited);
        self.set_refusal(uid, None);
        let now = self.now.as_second();
        let bound = self.update(uid, |pod| (pod.node, pod.started) = (node.clone(), now));
        let pod = bound.map(|tracked| tracked.pod.clone());
        if let Some(pods) = self.nodes.get_mut(node) {
            pods.extend(pod);
        }
        // What keeps a pod unready may keep its replacement so too.
        if original.pod.is_serving() || !self.luck.is_bad_for(original.pod) {
            let start = self.luck.start(original.pod, original.baseline.start_times);
            self.after(backoff + start, Event::Ready(uid.clone()));
        }
    }

    fn set_refusal(&mut self, uid: &Uid, refusal: Option<Refusal>) {
        let Some(tracked) = self.pods.get_mut(uid) else {
            return;
        };
        let was_refused = std::mem::replace(&mut tracked.refusal, refusal).is_some();
        if let Some(uptime) = self.uptimes.get_mut(&*tracked.pod.workload) {
            uptime.unplaced =
                uptime.unplaced + usize::from(refusal.is_some()) - usize::from(was_refused);
            uptime.refusal = refusal.or(uptime.refusal);
        }
        if was_refused != refusal.is_some() {
            self.update(uid, |pod| {
                pod.unschedulable = refusal.map(|_| Arc::default())
            });
        }
    }
}
