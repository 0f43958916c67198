//! Login names for which cloud-init cannot make an account. `useradd` gives a user a group of the
//! same name, and fails if that exists.

use poolwright_model::Problem;
use poolwright_model::state::Phase;
use poolwright_model::wit::bootstrap::Access;

use crate::draft::Draft;
use crate::request::Request;

/// The groups and system accounts of Debian's `base-passwd`, and those that systemd, udev and
/// ifupdown add.
const ON_DEBIAN: &str = "daemon bin sys adm tty disk lp mail news uucp man proxy kmem dialout fax \
    voice cdrom floppy tape sudo audio dip www-data backup operator list irc src shadow utmp video \
    sasl plugdev staff games users nogroup sync nobody input kvm render netdev";
const ON_UBUNTU: &str = "admin lxd";

/// A cluster whose machines have booted cannot change its login, and has no need to.
pub fn refusal(request: &Request<'_>, draft: &Draft<'_>) -> Option<Problem> {
    let mut records = request.state.iter().flat_map(|state| state.machines.values());
    if draft.blueprint.access != Access::Ssh || records.any(|r| r.phase() > Phase::Creating) {
        return None;
    }
    let user = &request.cluster.ssh.user;
    let is_among = |names: &str| names.split(' ').any(|name| name == user);
    // `os: debian` includes Ubuntu, so only an image's name tells them apart.
    let mut images = request.cluster.pools.values().map(|pool| pool.hardware.image.source.name());
    let systems = if is_among(ON_DEBIAN) {
        "Debian and Ubuntu have"
    } else if is_among(ON_UBUNTU) && images.any(|name| !name.to_lowercase().contains("debian")) {
        "Ubuntu has"
    } else {
        return None;
    };
    let message = format!(
        "{systems} a group or an account called `{user}`, so first boot could not make the login"
    );
    Some(Problem::new("/ssh/user", message).help("choose another name, or leave `user` out"))
}
