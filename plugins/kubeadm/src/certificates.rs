//! The certificates' lifetime, and their renewal.

use poolwright_sdk::flavour::*;
use poolwright_sdk::linux::check::{Problems, setting};
use poolwright_sdk::linux::script;
use poolwright_sdk::linux::script::{AWAIT, FILES, Script};

use crate::scripts::{COMPONENTS, CONFIGURATION, SCRATCH};
use crate::{KUBELET_LOGIN, Kubeadm, Node};

const LIST: Script = script!("certificates");
const RENEW: Script = script!("renew", AWAIT, SCRATCH, COMPONENTS, CONFIGURATION);
const ISSUE_LOGIN: Script = script!("issue-kubelet-login", SCRATCH);
const USE_LOGIN: Script = script!("kubelet-login", FILES);

const DAY: u32 = 24 * 60;
/// In minutes: from about what `kubeadm init` and one roll take, to the authorities' own lifetime.
const LIFETIMES: std::ops::RangeInclusive<u32> = 2..=3650 * DAY;

impl Kubeadm {
    /// None for kubeadm's own default, and for a setting that is refused.
    pub(crate) fn certificate_minutes(&self) -> Option<u32> {
        let text = self.certificate_lifetime.as_deref()?;
        let mut units = [('m', 1), ('h', 60), ('d', DAY)].into_iter();
        let minutes = units.find_map(|(unit, minutes)| {
            text.strip_suffix(unit)?.parse::<u32>().ok()?.checked_mul(minutes)
        });
        minutes.filter(|minutes| LIFETIMES.contains(minutes))
    }

    pub(crate) fn check_certificate_lifetime(&self, problems: &mut Problems) {
        if let (Some(text), None) = (&self.certificate_lifetime, self.certificate_minutes()) {
            problems.add(
                setting("certificate-lifetime"),
                format!("{text:?} is not a time from 2m to 3650d"),
                "give whole minutes, hours or days, such as 90d",
            );
        }
    }
}

pub(crate) fn list() -> Unit {
    unit::once("certificates", Moment::Certificates)
        .step(LIST.run("Read the certificates", argv![]).deadline(30))
}

impl Node<'_> {
    pub(crate) fn renew(&self) -> Unit {
        let renew = self.is_control_plane().then(|| {
            let arguments = argv![&self.machine.name, self.etcd_host()];
            RENEW.run("Renew the certificates", arguments).stdin(self.running_configuration())
        });
        unit::once("renew", Moment::Renew).steps(self.mend_kubelet_login()).steps(renew)
    }

    /// A control plane signs its own, since no other may be healthy.
    pub(crate) fn mend_kubelet_login(&self) -> [Step; 2] {
        let issue = ISSUE_LOGIN.run("Sign a login for the kubelet", argv![&self.machine.name]);
        let issue = if self.is_control_plane() { issue } else { issue.on_control_plane() };
        let mend = USE_LOGIN.run("Replace the kubelet's login if it has lapsed", argv![]);
        [issue.capture(KUBELET_LOGIN), mend.stdin(secret(KUBELET_LOGIN))]
    }
}
