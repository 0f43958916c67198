//! The demo cluster under each built-in flavour.

use std::collections::BTreeMap;

use poolwright_model::wit::steps::Moment;
use poolwright_sim::Step;

use crate::demo::Demo;

pub const THREE: (&str, &str) = ("size: 1", "size: 3");
pub const CONTROL_PLANES: [&str; 3] = ["demo-control-1", "demo-control-2", "demo-control-3"];
pub const WORKERS: [&str; 2] = ["demo-workers-1", "demo-workers-2"];
/// Where a test puts the flavour's settings.
pub const SETTINGS: &str = "settings: { ";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flavour {
    Kubeadm,
    K3s,
    Talos,
}

impl Flavour {
    /// Nothing is built. Each runs Kubernetes v1.33.4.
    pub fn demo(self, edits: &[(&str, &str)]) -> Demo {
        let flavour = match self {
            Self::Kubeadm => "kubeadm, version: v1.33.4, settings: { }",
            Self::K3s => "k3s, version: v1.33.4+k3s1, settings: { }",
            Self::Talos => "talos, version: v1.11.5, settings: { kubernetes: v1.33.4 }",
        };
        let demo = Demo::new(&[("kubeadm, version: v1.33.4", flavour)]);
        if self == Self::Talos {
            let (url, sha256) = ("https://images.invalid/talos.raw.xz", "a".repeat(64));
            demo.set("template: debian-12", &format!("url: '{url}', sha256: {sha256}, os: talos"));
        }
        edits.iter().for_each(|(from, to)| demo.set(from, to));
        demo
    }

    pub fn built(self, edits: &[(&str, &str)]) -> Demo {
        let demo = self.demo(edits);
        demo.converge("");
        demo
    }
}

/// Makes a test for each flavour from a function that takes one.
macro_rules! for_each_flavour {
    ($test:ident) => {
        $crate::flavours::for_each_flavour!($test: kubeadm Kubeadm, k3s K3s, talos Talos);
    };
    ($test:ident: $($name:ident $flavour:ident),+) => {
        mod $test {
            $(#[test]
            fn $name() {
                super::$test($crate::flavours::Flavour::$flavour);
            })+
        }
    };
}
pub(crate) use for_each_flavour;

/// Whom the steps of that moment were for, in order.
pub fn subjects(steps: &[Step], moment: Moment) -> Vec<&str> {
    let steps = steps.iter().filter(|step| step.moment == moment);
    let mut subjects = Vec::from_iter(steps.map(|step| step.subject.as_str()));
    subjects.dedup();
    subjects
}

/// The machines that have another value after `work` than before, or had none.
pub fn changed_by<T: PartialEq>(
    demo: &Demo,
    value: fn(&poolwright_sim::Vm) -> T,
    work: impl FnOnce(),
) -> Vec<String> {
    let read = || {
        BTreeMap::from_iter(demo.site().vms().iter().map(|vm| (vm.name().to_owned(), value(vm))))
    };
    let before = read();
    work();
    read().into_iter().filter(|(name, now)| before.get(name) != Some(now)).map(|vm| vm.0).collect()
}
