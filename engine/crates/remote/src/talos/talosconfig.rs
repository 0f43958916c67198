//! The login in a user's `talosconfig`.

use base64::prelude::{BASE64_STANDARD, Engine};
use poolwright_model::fleet::TalosLogin;
use poolwright_model::yaml::{documents, text};
use poolwright_model::{Failure, Result, Secret};
use secrecy::ExposeSecret;

/// That of its current context.
pub fn talos_login(talosconfig: &Secret) -> Result<TalosLogin> {
    let config = documents(talosconfig.expose_secret())?.into_iter().next().unwrap_or_default();
    let context = &config["contexts"][text(&config["context"])];
    let field = |key: &str| {
        let pem = context[key].as_str().and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
        pem.map(Secret::from).ok_or_else(|| {
            Failure::invalid(format!("its current context has no `{key}`"))
                .help("choose the cluster with `talosctl config context`; the login needs the role os:admin")
        })
    };
    Ok(TalosLogin { ca: field("ca")?, certificate: field("crt")?, key: field("key")? })
}
