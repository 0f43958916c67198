//! Where machines fetch from, and whom they trust for it.

use crate::flavour::*;
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::linux::check::{Problems, setting};
use crate::linux::proxy::{Proxy, check_url};
use crate::linux::script;
use crate::linux::script::{FILES, Script};

const PROXY: &str = include_str!("../sh/proxy.sh");
const AUTHORITIES: &str = include_str!("../sh/authorities.sh");
const APT_MIRROR: &str = include_str!("../sh/apt-mirror.sh");
const SOURCES: Script = script!("sources", FILES, PROXY, AUTHORITIES, APT_MIRROR);

const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";
/// Of all certificates together, which travel as a command's arguments.
const MOST_BYTES: usize = 512 * 1024;

/// The settings that take effect before anything is installed.
#[derive(Debug, Clone, Copy)]
pub struct Sources<'a> {
    pub proxy: Option<&'a Proxy>,
    pub ca_certificates: &'a [String],
    pub apt_mirror: Option<&'a str>,
    pub apt_security_mirror: Option<&'a str>,
}

impl Sources<'_> {
    pub(crate) fn check(&self, cluster: &Cluster, problems: &mut Problems) {
        if let Some(proxy) = self.proxy {
            proxy.check(cluster, problems);
        }
        for (key, url) in
            [("apt-mirror", self.apt_mirror), ("apt-security-mirror", self.apt_security_mirror)]
        {
            if let Some(url) = url {
                check_url(&setting(key), url, problems);
            }
        }
        if self.ca_certificates.iter().map(String::len).sum::<usize>() > MOST_BYTES {
            let message = format!("the certificates take more than {} KiB", MOST_BYTES / 1024);
            let help = "list only the authorities that the image lacks";
            return problems.add(setting("ca-certificates"), message, help);
        }
        for (n, text) in self.ca_certificates.iter().enumerate() {
            if let Err(message) = certificates(text) {
                let help = "give the authority's certificate itself, in PEM, after `- |`";
                problems.add(setting(&format!("ca-certificates/{n}")), message, help);
            }
        }
    }

    /// `runtime` is the service that is owed a restart for a change, or empty.
    pub(crate) fn step(&self, cluster: &Cluster, dns_domain: &str, runtime: &str) -> Step {
        let mut arguments = argv![
            runtime,
            self.apt_mirror.unwrap_or_default(),
            self.apt_security_mirror.unwrap_or_default(),
        ];
        let authorities = self.ca_certificates.iter().flat_map(|text| certificates(text));
        arguments.extend(authorities.flatten().map(Text::from));
        let variables = self.proxy.map(|proxy| proxy.variables(cluster, dns_domain));
        SOURCES
            .run("Set the proxy, authorities and apt mirror", arguments)
            .stdin(variables.unwrap_or_else(Text::empty))
    }
}

/// Each certificate of a PEM text, written in one way whatever its spacing was.
fn certificates(text: &str) -> Result<Vec<String>, String> {
    if text.contains("PRIVATE KEY") {
        return Err("this holds a private key, which plans would show".into());
    }
    if !text.contains(BEGIN) {
        return Err(format!("this has no line `{BEGIN}`"));
    }
    let blocks = text.split(BEGIN).enumerate().skip(1);
    blocks
        .map(|(n, block)| {
            certificate(block).ok_or_else(|| format!("certificate {n} is cut short or damaged"))
        })
        .collect()
}

/// One damaged certificate would make a machine's whole bundle unreadable.
fn certificate(block: &str) -> Option<String> {
    let encoded: String = block.split_once(END)?.0.split_whitespace().collect();
    let whole = match &BASE64_STANDARD.decode(&encoded).ok()?[..] {
        [0x30, 0x81, length, rest @ ..] => rest.len() == usize::from(*length),
        [0x30, 0x82, high, low, rest @ ..] => {
            rest.len() == usize::from(u16::from_be_bytes([*high, *low]))
        }
        _ => false,
    };
    let lines: Vec<_> = encoded.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
    whole.then(|| format!("{BEGIN}\n{}\n{END}", lines.join("\n")))
}
