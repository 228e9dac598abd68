//! Decides each pod's fate. No I/O and no clock, so a preview and a drain cannot disagree.

use super::DrainSettings;
use crate::model::{OwnerKind, Pod};
use std::{collections::HashSet, sync::Arc};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    /// It is left on the node, for this reason.
    Stays(&'static str),
    /// The settings protect it, which fails the whole drain.
    Protected(&'static str),
    /// It has been told to stop.
    Leaving,
    /// It is evicted now, with its own grace period or this one.
    Evict { grace_seconds: Option<u32> },
}

/// `returning` holds the UIDs of pods that an eviction would only bring back.
pub(crate) fn plan(
    pods: &[Arc<Pod>],
    returning: &HashSet<Arc<str>>,
    settings: &DrainSettings,
) -> Vec<(Arc<Pod>, Fate)> {
    let fate = |pod: &Pod| {
        if returning.contains(&pod.uid) {
            Fate::Stays("its replacement would land here too")
        } else {
            fate(pod, settings)
        }
    };
    pods.iter().map(|pod| (pod.clone(), fate(pod))).collect()
}

fn fate(pod: &Pod, settings: &DrainSettings) -> Fate {
    let is_own = settings.own_pod.as_deref() == Some(&*pod.name)
        && settings
            .own_namespace
            .as_deref()
            .is_none_or(|namespace| *namespace == *pod.namespace);
    let runs = !pod.is_finished();
    if is_own {
        Fate::Stays("it runs this handler")
    } else if pod.is_mirror {
        Fate::Stays("it is a static pod")
    } else if !settings.pod_selector.is_empty()
        && !settings.pod_selector.matches(&pod.labels.parse())
    {
        Fate::Stays("POD_SELECTOR does not select it")
    } else if runs && pod.owner == OwnerKind::DaemonSet {
        if settings.ignore_daemon_sets {
            Fate::Stays("it belongs to a DaemonSet")
        } else {
            Fate::Protected("belongs to a DaemonSet, and IGNORE_DAEMON_SETS is false")
        }
    } else if pod.deletion.is_some() {
        Fate::Leaving
    } else if runs && pod.has_empty_dir && !settings.delete_local_data {
        Fate::Protected("has local data in an emptyDir, and DELETE_LOCAL_DATA is false")
    } else {
        Fate::Evict {
            grace_seconds: Some(grace_seconds(pod, settings))
                .filter(|grace| *grace != pod.grace_seconds),
        }
    }
}

/// Never longer than the pod's own, and never 0, which would remove it without waiting for its containers.
fn grace_seconds(pod: &Pod, settings: &DrainSettings) -> u32 {
    let cap = settings
        .pod_grace_period
        .and_then(|cap| u32::try_from(cap.as_secs()).ok());
    pod.grace_seconds.min(cap.unwrap_or(u32::MAX)).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Phase;
    use std::time::Duration;

    fn running() -> Pod {
        Pod {
            namespace: "shop".into(),
            name: "web".into(),
            phase: Phase::Running,
            grace_seconds: 30,
            ..Pod::default()
        }
    }

    const EVICT: Fate = Fate::Evict {
        grace_seconds: None,
    };

    #[test]
    fn finished_pods_are_removed_whatever_would_protect_a_running_one() {
        let strict = DrainSettings {
            ignore_daemon_sets: false,
            delete_local_data: false,
            ..DrainSettings::default()
        };
        for pod in [
            Pod {
                owner: OwnerKind::DaemonSet,
                ..running()
            },
            Pod {
                has_empty_dir: true,
                ..running()
            },
        ] {
            assert!(matches!(fate(&pod, &strict), Fate::Protected(_)));
            assert_eq!(
                fate(
                    &Pod {
                        phase: Phase::Failed,
                        ..pod
                    },
                    &strict
                ),
                EVICT
            );
        }
    }

    #[test]
    fn the_own_pod_is_matched_by_namespace_too() {
        let own = |namespace: Option<&str>| DrainSettings {
            own_pod: Some("web".into()),
            own_namespace: namespace.map(str::to_owned),
            ..DrainSettings::default()
        };
        assert!(matches!(fate(&running(), &own(None)), Fate::Stays(_)));
        assert!(matches!(
            fate(&running(), &own(Some("shop"))),
            Fate::Stays(_)
        ));
        assert_eq!(fate(&running(), &own(Some("other"))), EVICT);
    }

    #[test]
    fn a_grace_period_is_only_shortened_and_never_to_zero() {
        for (own, cap, sent) in [
            (30, Some(10), Some(10)),
            (30, Some(60), None),
            (30, Some(0), Some(1)),
            (0, None, Some(1)),
        ] {
            let settings = DrainSettings {
                pod_grace_period: cap.map(Duration::from_secs),
                ..DrainSettings::default()
            };
            assert_eq!(
                fate(
                    &Pod {
                        grace_seconds: own,
                        ..running()
                    },
                    &settings
                ),
                Fate::Evict {
                    grace_seconds: sent
                }
            );
        }
    }
}
