//! Certificates, logins and privileges.

use poolwright_model::grants::Grants;
use poolwright_model::provider::{Provider, Sighting};
use poolwright_proxmox::ProxmoxHardware;
use poolwright_proxmox::{Proxmox, format_fingerprint, presented_certificate};
use poolwright_proxmox::{ProxmoxCredentials, ProxmoxSite, Trust};
use poolwright_sim::{Faults, Options, POOL_SCOPED, Sim, USER};

use crate::rig::{Rig, Subject};

fn connect(sim: &Sim, site: &ProxmoxSite) -> Proxmox {
    Proxmox::new(site, &Grants::default(), sim.artefacts()).unwrap()
}

async fn with_tls() -> Sim {
    Sim::start(Options { tls: true, ..Options::default() }).await.unwrap()
}

#[tokio::test]
async fn a_server_is_trusted_by_its_fingerprint_or_its_authority_and_no_other() {
    let (sim, other) = (with_tls().await, with_tls().await);
    let trusting = |trust| connect(&sim, &ProxmoxSite { trust, ..sim.site() });
    let authority = |sim: &Sim| Trust::Authority(sim.certificate_pem().into());
    let presented = presented_certificate(&sim.site().endpoint).await.unwrap();
    assert_eq!(
        (Trust::Fingerprint(vec![presented.fingerprint]), presented.trusted),
        (sim.site().trust, false)
    );
    sim.clear_requests();

    let failure = trusting(other.site().trust).inventory().await.unwrap_err();
    assert!(failure.message.contains(&format_fingerprint(&presented.fingerprint)), "{failure}");
    let failure = trusting(authority(&other)).inventory().await.unwrap_err();
    assert!(failure.help.unwrap().contains("ca-file"));
    assert!(sim.requests().is_empty(), "the token went to a server that was not trusted");

    for trust in [sim.site().trust, authority(&sim), Trust::Anything] {
        assert_eq!(trusting(trust).inventory().await.unwrap().hosts.len(), 3);
    }
}

#[tokio::test]
async fn a_refused_connection_says_what_to_check() {
    let sim = Sim::start(Options::default()).await.unwrap();
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let endpoint = format!("https://{}", closed.local_addr().unwrap()).parse().unwrap();
    let site = ProxmoxSite { endpoint, ..sim.site() };
    for failure in [
        presented_certificate(&site.endpoint).await.unwrap_err(),
        connect(&sim, &site).inventory().await.unwrap_err(),
    ] {
        assert!(failure.help.unwrap().contains("the port (usually 8006)"));
    }
}

#[tokio::test]
async fn bad_settings_are_refused_before_anything_is_sent() {
    let sim = Sim::start(Options::default()).await.unwrap();
    let refusal =
        |site| Proxmox::new(&site, &Grants::default(), sim.artefacts()).err().unwrap().message;
    let endpoint = "http://pve.invalid:8006".parse().unwrap();
    assert!(refusal(ProxmoxSite { endpoint, ..sim.site() }).contains("unencrypted"));
    let trust = Trust::Authority(b"not PEM".into());
    assert!(refusal(ProxmoxSite { trust, ..sim.site() }).contains("no PEM certificate"));
    let credentials = ProxmoxCredentials::Token("only-the-secret".into());
    assert_eq!(
        refusal(ProxmoxSite { credentials, ..sim.site() }),
        "the Proxmox token is not of the form `USER@REALM!NAME=SECRET`"
    );
}

#[tokio::test]
async fn the_site_keeps_its_name_across_credentials_and_ports() {
    let (sim, other) = (with_tls().await, with_tls().await);
    assert_eq!(connect(&sim, &sim.site()).site(), "proxmox:127.0.0.1");
    assert_eq!(connect(&other, &other.password_site()).site(), "proxmox:127.0.0.1");
}

#[tokio::test]
async fn a_ticket_that_expires_mid_run_is_renewed_once_for_all() {
    let mut rig = Rig::start().await;
    rig.proxmox = connect(&rig.sim, &rig.sim.password_site());
    rig.sim.set_faults(Faults { clone_ms: 20, ..Faults::default() });
    let subjects: Vec<Subject> = (1..=8).map(Subject::plain).collect();
    let expire = async {
        while rig.count("/clone") < 3 {
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
        rig.sim.expire_tickets();
    };
    let create = futures::future::try_join_all(subjects.iter().map(|subject| rig.create(subject)));
    tokio::select! {
        biased;
        _ = async { expire.await; std::future::pending::<()>().await } => {}
        created = create => drop(created.unwrap()),
    }
    assert_eq!((rig.count("/access/ticket"), rig.sim.vms().len()), (2, 8));
}

#[tokio::test]
async fn a_wrong_password_or_token_is_sent_once_and_never_shown() {
    let mut rig = Rig::start().await;
    let credentials =
        ProxmoxCredentials::Password { username: USER.into(), password: "hunter2".into() };
    rig.proxmox = connect(&rig.sim, &ProxmoxSite { credentials, ..rig.sim.site() });
    let subjects: Vec<Subject> = (1..=4).map(Subject::plain).collect();
    for outcome in futures::future::join_all(subjects.iter().map(|s| rig.create(s))).await {
        assert_eq!(outcome.unwrap_err().message, "Proxmox refused the password of `sim@pve`");
    }
    assert_eq!(rig.sim.requests().len(), 1);

    let credentials = ProxmoxCredentials::Token("sim@pve!engine=hunter2".into());
    let proxmox = connect(&rig.sim, &ProxmoxSite { credentials, ..rig.sim.site() });
    let failure = format!("{:?}", proxmox.inventory().await.unwrap_err());
    assert!(failure.contains("401") && !failure.contains("hunter2"), "{failure}");
    assert_eq!(rig.sim.requests().len(), 2);
}

#[tokio::test]
async fn a_vm_that_the_token_cannot_see_is_not_taken_for_deleted() {
    let rig = Rig::start().await;
    rig.sim.add_pool("k8s");
    rig.sim.set_privileges(&POOL_SCOPED);
    let subject = Subject::new(1, "pve1", |h| {
        h.edit_proxmox(|options| options.resource_pool = Some("k8s".into()))
    });
    rig.create(&subject).await.unwrap();
    rig.sim.set_pool(100, None);
    rig.sim.clear_requests();

    let reason = "VM 100 exists, but `sim@pve!engine` lacks VM.Audit on /vms/100";
    assert_eq!(rig.sighting(&subject).await, Sighting::Unknown { reason: reason.into() });
    assert_eq!(rig.delete(&subject).await.unwrap_err().message, reason);
    assert_eq!(rig.create(&subject).await.unwrap_err().message, reason);
    assert!(rig.sim.mutations().is_empty());

    rig.sim.delete_vm(100);
    assert_eq!(rig.sighting(&subject).await, Sighting::Absent);
    rig.delete(&subject).await.unwrap();
}
