//! Makes a machine's words fit to show: without secrets, and without control characters.

use std::sync::LazyLock;

use poolwright_model::Result;
use poolwright_model::state::SecretKey;
use poolwright_model::text::printable;
use poolwright_model::wit::bootstrap::{Lifetime, SecretSource};
use poolwright_model::wit::{KUBECONFIG, REDACTED};
use regex::Regex;

use super::Look;

/// Secrets that the state does not hold, by their look. The first group of each stays.
const SHAPES: [&str; 8] = [
    // A log may begin or end inside a key. The lines of one without a beginning are long runs.
    r"()-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*-----|$)",
    // A token that begins with the hash of its authority.
    r"()K10[0-9a-f]{64}::[!-~]+",
    // A bootstrap token, and a JSON web token.
    r"()(?-u:\b)[a-z0-9]{6}\.[a-z0-9]{16}(?-u:\b)",
    r"()eyJ[A-Za-z0-9_-]+\.[A-Za-z0-9_-]+\.[A-Za-z0-9_-]*",
    // The password in a URL.
    r"(://[^:/@ \n]*:)[^ \n]*(?<after>@)",
    r#"((?i-u:token|password|passwd|secret|[_-]key|key-data)\\?["']?(?:=|: *\\?["']))\\?["']?[^ \n"']+"#,
    r"((?i-u:bearer |basic |password: +|--[a-z-]*(?:token|password|secret|key) +))[!-~]{8,}",
    // A key in hex or base64. Paths are as long, but soon have a hyphen or a dot.
    r"()(?:[A-Za-z0-9+/]{60,}={0,2}|[A-Za-z0-9+/]{42,}={1,2}|[A-Za-z0-9+]{40,})",
];

static PATTERNS: LazyLock<[Regex; SHAPES.len()]> =
    LazyLock::new(|| SHAPES.map(|shape| Regex::new(shape).expect("the patterns are tested")));

impl Look<'_> {
    /// Reads every stored secret of the cluster, since only what has been read is masked.
    pub async fn learn_secrets(&self) -> Result<()> {
        let record = &self.state.cluster;
        let mut optional = vec![SecretKey::cluster(KUBECONFIG)];
        optional.extend(record.spec.secrets.keys().map(|name| SecretKey::supplied(name)));
        for secret in &record.blueprint.secrets {
            let name = match secret.source {
                SecretSource::Authority(_) | SecretSource::ClientCertificate(_) => {
                    format!("{}.key", secret.name)
                }
                _ => secret.name.clone(),
            };
            match secret.lifetime {
                Lifetime::Cluster => optional.push(SecretKey::cluster(name)),
                Lifetime::Machine => optional.extend(self.state.machines.keys().map(|machine| {
                    SecretKey { machine: Some(machine.clone()), name: name.clone() }
                })),
                Lifetime::Attempt => {}
            }
        }
        for name in &record.secrets {
            self.vault.required(&SecretKey::cluster(name)).await?;
        }
        for key in &optional {
            self.vault.required(key).await.ok();
        }
        Ok(())
    }

    pub fn mask(&self, text: &str) -> String {
        printable(&by_shape(self.vault.redact(text))).into_owned()
    }
}

pub(crate) fn by_shape(text: String) -> String {
    let hide = |text: String, shape: &Regex| {
        shape.replace_all(&text, format!("${{1}}{REDACTED}${{after}}")).into()
    };
    PATTERNS.iter().fold(text, hide)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_and_keys_are_hidden_by_their_shape() {
        let k3s = format!("K10{}::server:hunter2", "ab".repeat(32));
        for (text, shown) in [
            ("join abcdef.0123456789abcdef now", "join # now"),
            (&format!("with {k3s} now"), "with # now"),
            ("got eyJhbGciOi.eyJzdWIi.c2ln-_ back", "got # back"),
            ("postgres://k3s:p@ss/w@db:5432/k3s failed", "postgres://k3s:#@db:5432/k3s failed"),
            ("K3S_TOKEN=hunter2 --api-key=\"hunter2\"", "K3S_TOKEN=# --api-key=#\""),
            (r#"{"password": "hunter2"}"#, r##"{"password": "#"}"##),
            ("Authorization: Bearer hunter22", "Authorization: Bearer #"),
            ("--token hunter22 --v 2", "--token # --v 2"),
            ("a\n-----BEGIN EC PRIVATE KEY-----\nMHc\n-----END EC PRIVATE KEY-----\nb", "a\n#\nb"),
            ("a -----BEGIN PRIVATE KEY-----\nMHc", "a #"),
            (&format!("key {}", "0f".repeat(32)), "key #"),
            (&format!("key {}=", "aB/+".repeat(11)), "key #"),
        ] {
            assert_eq!(by_shape(text.to_owned()).replace("«redacted»", "#"), shown);
        }
    }

    #[test]
    fn an_ordinary_log_stays_readable() {
        let log = "E1229 22:01:02.123456 run.go:72] \"command failed\" err=\"failed to get token: open \
                   /var/lib/rancher/k3s/server/tls/etcd/client.crt\" url=https://10.0.0.1:6443/healthz";
        assert_eq!(by_shape(log.to_owned()), log);
    }
}
