//! A machine's way through life, and the transitions that move it along.

use serde::{Deserialize, Serialize};

/// Where a machine stands. Short of a restore, it changes only by [`Life::apply`] and
/// [`Life::take_out_of_service`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Life {
    /// The provider may have been asked for it.
    Creating,
    /// It is configured and has been started.
    Created,
    /// It has been reached, and is what its image promised.
    Booted,
    /// It may have begun to join or to initialise.
    Joining,
    Joined,
    Ready,
    /// A roll or a drain began on it, and has not seen it healthy again. It can still come back.
    OutOfService {
        from: Phase,
        disruption: Disruption,
    },
    /// It has been drained. From here on it can only be deleted.
    Leaving,
    /// It has left, and may be off or gone.
    Left,
    /// The cluster has forgotten it; only the provider may still have it.
    Deleting,
}

/// How far a [`Life`] has come, for comparing. Being out of service is no progress.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    Creating,
    Created,
    Booted,
    Joining,
    Joined,
    Ready,
    Leaving,
    Left,
    Deleting,
}

/// What has to be undone or finished before a machine is in service again.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Disruption {
    /// The engine cordoned it, so the engine uncordons it.
    pub cordoned: bool,
    /// A power cycle is owed.
    pub reboot: bool,
    /// The boot ID from before a power cycle, since a Node stays Ready for a while after one.
    pub stale_boot: Option<String>,
}

/// Something that has happened to a machine.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub enum Transition {
    Created,
    Booted,
    JoinBegun,
    Joined,
    /// A machine that is no node has run all its units.
    SetUp,
    /// The power cycle that was owed is done.
    Rebooted,
    /// Its Node takes pods again, though the change that it was drained for is still owed.
    Uncordoned,
    /// It was seen healthy.
    InService,
    /// It was drained in order to go.
    Drained,
    Left,
    DeletionBegun,
}

impl Transition {
    /// The phase that a machine has at least reached afterwards.
    pub fn phase(self) -> Option<Phase> {
        Some(match self {
            Self::Created => Phase::Created,
            Self::Booted => Phase::Booted,
            Self::JoinBegun => Phase::Joining,
            Self::Joined => Phase::Joined,
            Self::SetUp | Self::InService => Phase::Ready,
            Self::Drained => Phase::Leaving,
            Self::Left => Phase::Left,
            Self::DeletionBegun => Phase::Deleting,
            Self::Rebooted | Self::Uncordoned => return None,
        })
    }
}

impl Life {
    pub fn phase(&self) -> Phase {
        match self {
            Self::Creating => Phase::Creating,
            Self::Created => Phase::Created,
            Self::Booted => Phase::Booted,
            Self::Joining => Phase::Joining,
            Self::Joined => Phase::Joined,
            Self::Ready => Phase::Ready,
            Self::OutOfService { from, .. } => *from,
            Self::Leaving => Phase::Leaving,
            Self::Left => Phase::Left,
            Self::Deleting => Phase::Deleting,
        }
    }

    pub fn disruption(&self) -> Option<&Disruption> {
        match self {
            Self::OutOfService { disruption, .. } => Some(disruption),
            _ => None,
        }
    }

    /// Never goes back, because a run that follows a killed one repeats some of its actions.
    pub fn apply(&mut self, transition: Transition) {
        let phase = transition.phase().map_or(self.phase(), |reached| reached.max(self.phase()));
        match self {
            Self::OutOfService { from, disruption }
                if phase < Phase::Leaving && transition != Transition::InService =>
            {
                *from = phase;
                disruption.reboot &= transition != Transition::Rebooted;
                disruption.cordoned &= transition != Transition::Uncordoned;
            }
            _ => *self = phase.into(),
        }
    }

    /// Adds to what is owed already. A machine that is leaving never comes back, and owes nothing.
    pub fn take_out_of_service(&mut self, more: Disruption) {
        let from = self.phase();
        if from >= Phase::Leaving {
            return;
        }
        let mut disruption = self.disruption().cloned().unwrap_or_default();
        disruption.cordoned |= more.cordoned;
        if more.reboot {
            (disruption.reboot, disruption.stale_boot) = (true, more.stale_boot);
        }
        *self = Self::OutOfService { from, disruption };
    }
}

impl From<Phase> for Life {
    fn from(phase: Phase) -> Self {
        match phase {
            Phase::Creating => Self::Creating,
            Phase::Created => Self::Created,
            Phase::Booted => Self::Booted,
            Phase::Joining => Self::Joining,
            Phase::Joined => Self::Joined,
            Phase::Ready => Self::Ready,
            Phase::Leaving => Self::Leaving,
            Phase::Left => Self::Left,
            Phase::Deleting => Self::Deleting,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(mut life: Life, transitions: &[Transition]) -> Life {
        transitions.iter().for_each(|transition| life.apply(*transition));
        life
    }

    fn out(from: Phase, cordoned: bool, reboot: bool) -> Life {
        let disruption = Disruption { cordoned, reboot, stale_boot: Some("old".into()) };
        Life::OutOfService { from, disruption }
    }

    #[test]
    fn each_transition_moves_a_machine_on_and_none_moves_it_back() {
        let way = [
            (Transition::Created, Life::Created),
            (Transition::Booted, Life::Booted),
            (Transition::JoinBegun, Life::Joining),
            (Transition::Joined, Life::Joined),
            (Transition::InService, Life::Ready),
            (Transition::Drained, Life::Leaving),
            (Transition::Left, Life::Left),
            (Transition::DeletionBegun, Life::Deleting),
        ];
        let mut life = Life::Creating;
        for (index, (transition, expected)) in way.iter().enumerate() {
            life.apply(*transition);
            assert_eq!(life, *expected);
            let earlier: Vec<_> = way[..=index].iter().map(|(earlier, _)| *earlier).collect();
            assert_eq!(after(life.clone(), &earlier), *expected);
        }
    }

    #[test]
    fn what_a_roll_owes_is_kept_until_it_is_done() {
        let mut life = Life::Ready;
        let stale_boot = Some("old".into());
        life.take_out_of_service(Disruption { cordoned: true, reboot: true, stale_boot });
        // The next run finds the Node cordoned, and has no reboot of its own.
        life.take_out_of_service(Disruption::default());
        assert_eq!(life, out(Phase::Ready, true, true));
        assert_eq!(after(life.clone(), &[Transition::Rebooted]), out(Phase::Ready, true, false));
        assert_eq!(after(life.clone(), &[Transition::Uncordoned]), out(Phase::Ready, false, true));
        assert_eq!(after(life, &[Transition::InService]), Life::Ready);
    }

    #[test]
    fn a_machine_that_is_out_of_service_can_finish_joining_or_leave_for_good() {
        let life = after(out(Phase::Joining, true, false), &[Transition::Joined]);
        assert_eq!(life, out(Phase::Joined, true, false));
        let mut life = after(life, &[Transition::Drained]);
        life.take_out_of_service(Disruption::default());
        assert_eq!(after(life, &[Transition::InService]), Life::Leaving);
    }
}
