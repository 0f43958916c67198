use poolwright_document::{Diagnostics, site_with};
use poolwright_model::site::Site;
use poolwright_proxmox::{ProxmoxCredentials, ProxmoxSite, Trust};
use secrecy::ExposeSecret;

use crate::problems;

const TOKEN: &str = "a@pve!t=planted";

fn site(text: Option<&str>, variables: &[(&str, &str)]) -> Result<Site, Diagnostics> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("site.yaml");
    std::fs::write(&path, text.unwrap_or_default()).unwrap();
    std::fs::write(folder.path().join("token"), format!("{TOKEN}\r\n")).unwrap();
    let environment = |name: &str| variables.iter().find(|v| v.0 == name).map(|v| v.1.to_owned());
    site_with(text.map(|_| &*path), &environment)
}

fn proxmox(site: Result<Site, Diagnostics>) -> ProxmoxSite {
    provider(site)
}

fn provider<T: Clone + 'static>(site: Result<Site, Diagnostics>) -> T {
    let provider: &dyn std::any::Any = &*site.as_ref().unwrap().provider;
    provider.downcast_ref::<T>().unwrap().clone()
}

#[test]
fn a_site_file_may_have_keys_for_anchors_and_a_trailing_separator() {
    let text = "x-at: &at https://pve:8006\nproxmox: { endpoint: *at, token-file: token }\n---\n";
    assert_eq!(proxmox(site(Some(text), &[])).endpoint.as_str(), "https://pve:8006/");
}

#[test]
fn a_token_comes_from_a_variable_a_file_or_the_site_itself() {
    let fingerprint = ["AB"; 32].join(":");
    for source in ["token-env: T", "token-file: token", &format!("token: {TOKEN}")] {
        let text = format!(
            "proxmox:\n  endpoint: https://pve:8006/#v1\n  fingerprint: {fingerprint}\n  {source}"
        );
        let site = proxmox(site(Some(&text), &[("T", TOKEN)]));
        assert_eq!(
            (site.endpoint.as_str(), site.trust),
            ("https://pve:8006/", Trust::Fingerprint(vec![[0xab; 32]]))
        );
        assert!(
            matches!(site.credentials, ProxmoxCredentials::Token(t) if t.expose_secret() == TOKEN)
        );
    }
}

#[test]
fn the_variables_that_users_already_have_make_a_site() {
    let variables = [
        ("PROXMOX_VE_ENDPOINT", "https://pve:8006/api2/json"),
        ("PROXMOX_VE_USERNAME", "root@pam"),
        ("PROXMOX_VE_PASSWORD", "planted"),
        ("PROXMOX_VE_INSECURE", "true"),
        ("OS_CLOUD", "ovh"),
    ];
    let found = proxmox(site(None, &variables[..4]));
    assert_eq!((found.endpoint.path(), found.trust), ("/", Trust::Anything));
    assert!(
        matches!(found.credentials, ProxmoxCredentials::Password { username, .. } if username == "root@pam")
    );
    let cloud: poolwright_openstack::OpenstackSite = provider(site(None, &variables[4..]));
    assert_eq!(cloud.cloud.as_deref(), Some("ovh"));
    assert_eq!(problems(site(None, &[])), [": no site is given"]);
    assert_eq!(
        problems(site(None, &variables[..2])),
        [": the variable `PROXMOX_VE_PASSWORD` is not set"]
    );
    assert_eq!(
        problems(site(None, &variables)),
        [": both `PROXMOX_VE_*` and `OS_*` variables are set"]
    );
}

#[test]
fn no_message_about_a_site_quotes_a_credential() {
    for (keys, reason) in [
        ("endpoint: 'http://pve', token: 'a@pve!t=planted'", "plain HTTP"),
        ("endpoint: 'https://a:planted@pve', token-file: token", "cannot hold credentials"),
        ("endpoint: 'https://pve', token: planted", "must have the form"),
        ("endpoint: 'https://pve', token-env: 'a@pve!t=planted'", "not its value"),
        ("endpoint: 'https://pve', token: [planted]", "expected text"),
        ("endpoint: 'https://pve', password: planted", "did you mean `password-env`?"),
        ("endpoint: 'https://pve', token: 'planted", "site.yaml:1:"),
    ] {
        let message = site(Some(&format!("proxmox: {{ {keys} }}")), &[]).unwrap_err().to_string();
        assert!(message.contains(reason) && !message.contains("planted"), "{message}");
    }
}
