//! Reading and editing a machine configuration.

use base64::prelude::{BASE64_STANDARD, Engine};
use poolwright_model::wit::steps::TalosEdit;
use poolwright_model::yaml::{items, merge};
use serde_json::{Value, json};

/// Where an image of Kubernetes is named: in the main document, and in which kind in its place.
const KUBERNETES_IMAGES: [(&str, &str); 5] = [
    ("/machine/kubelet/image", "KubeletConfig"),
    ("/cluster/apiServer/image", "KubeAPIServerConfig"),
    ("/cluster/controllerManager/image", "KubeControllerManagerConfig"),
    ("/cluster/scheduler/image", "KubeSchedulerConfig"),
    ("/cluster/proxy/image", "KubeProxyConfig"),
];

/// None if it is not YAML.
pub fn documents(configuration: &[u8]) -> Option<Vec<Value>> {
    // An edited one is sent back, so a mode such as 0644 and a word such as `on` keep their meaning.
    let read = |text: &str| {
        let options = serde_saphyr::options! { strict_booleans: true, legacy_octal_numbers: true };
        serde_saphyr::from_multiple_with_options::<Value>(text, options).ok()
    };
    let documents = read(str::from_utf8(configuration).ok()?)?;
    match documents.as_slice() {
        // Newer versions of Talos give out their configuration as one string.
        [Value::String(text)] => read(text),
        _ => Some(documents),
    }
}

pub fn etcd_settings(configuration: &[u8]) -> Option<Value> {
    documents(configuration)?.iter().find_map(|it| it.pointer("/cluster/etcd")).cloned()
}

pub fn installer(configuration: &[u8]) -> Option<String> {
    let image = |document: &Value| {
        let image =
            document.pointer("/machine/install/image").or(document.pointer("/installer/image"));
        Some(image?.as_str()?.to_owned())
    };
    documents(configuration)?.iter().find_map(image)
}

pub fn text(documents: &[Value]) -> Vec<u8> {
    Vec::from_iter(documents.iter().map(Value::to_string)).join("\n---\n").into_bytes()
}

pub fn edited(mut documents: Vec<Value>, edit: &TalosEdit) -> Vec<Value> {
    let has_own_document = documents.iter().any(|document| document["kind"] == "KubeletConfig");
    for document in &mut documents {
        let kind = document["kind"].as_str().map(str::to_owned);
        let kubelet = match kind.as_deref() {
            Some("KubeletConfig") => Some(&mut *document),
            None if !has_own_document => document.pointer_mut("/machine/kubelet"),
            _ => None,
        };
        match (edit, kubelet) {
            (TalosEdit::SetKubeletFlag((name, value)), Some(kubelet)) => {
                merge(kubelet, json!({ "extraArgs": { name: value } }));
            }
            (TalosEdit::UnsetKubeletFlag(name), Some(Value::Object(kubelet))) => {
                if let Some(Value::Object(flags)) = kubelet.get_mut("extraArgs")
                    && flags.remove(name).is_some()
                    && flags.is_empty()
                {
                    kubelet.remove("extraArgs");
                }
            }
            (TalosEdit::KubernetesVersion(version), _) => {
                for (in_main, its_kind) in KUBERNETES_IMAGES {
                    let pointer =
                        if kind.as_deref() == Some(its_kind) { "/image" } else { in_main };
                    if let Some(Value::String(image)) = document.pointer_mut(pointer) {
                        *image = retagged(image, version);
                    }
                }
            }
            _ => {}
        }
    }
    documents
}

/// The kubelet's image comes in variants, whose suffix stays. A digest would pin the old version.
fn retagged(image: &str, version: &str) -> String {
    let image = image.split_once('@').map_or(image, |(image, _)| image);
    let tagged = image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    let (repository, tag) = tagged.unwrap_or((image, ""));
    let variant = ["-fat", "-slim"].into_iter().find(|suffix| tag.ends_with(suffix));
    format!("{repository}:{version}{}", variant.unwrap_or_default())
}

/// Documents of their own hold PEM as it is, and the main one and the bundle hold it in base64.
pub fn secrets_bundle(documents: &[Value]) -> Value {
    let main = |pointer: &str| documents.iter().find_map(|it| it.pointer(pointer)).cloned();
    let own = |kind: &str, pointer: &str| {
        documents.iter().find(|it| it["kind"] == kind)?.pointer(pointer).cloned()
    };
    let pem = |kind, pointer| Some(json!(BASE64_STANDARD.encode(own(kind, pointer)?.as_str()?)));
    let authority = |pointer, kind| {
        let crt = pem(kind, "/issuingCA/cert");
        main(pointer).unwrap_or_else(|| json!({ "crt": crt, "key": pem(kind, "/issuingCA/key") }))
    };
    let secretbox = main("/cluster/secretboxEncryptionSecret").or_else(|| {
        let providers = own("KubeEtcdEncryptionConfig", "/config/resources/0/providers")?;
        items(&providers).find_map(|it| it.pointer("/secretbox/keys/0/secret")).cloned()
    });
    let service_account = main("/cluster/serviceAccount/key")
        .or_else(|| pem("KubeServiceAccountConfig", "/issuer/privateKey"));
    json!({
        "cluster": {
            "id": main("/cluster/id").or(own("DiscoveryIdentityConfig", "/clusterID")),
            "secret": main("/cluster/secret").or(own("DiscoveryIdentityConfig", "/clusterSecret")),
        },
        "secrets": { "bootstraptoken": main("/cluster/token"), "secretboxencryptionsecret": secretbox },
        "trustdinfo": { "token": main("/machine/token") },
        "certs": {
            "os": main("/machine/ca"),
            "etcd": main("/cluster/etcd/ca"),
            "k8s": authority("/cluster/ca", "KubeAPIServerCAConfig"),
            "k8saggregator": authority("/cluster/aggregatorCA", "KubeAggregatorCAConfig"),
            "k8sserviceaccount": { "key": service_account },
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_changes_one_thing_and_keeps_what_the_rest_means() {
        let written = "machine:\n  kubelet: { image: 'mirror:5000/kubelet:v1.33.4-fat@sha256:ab' }\n  \
                       files: [{ permissions: 0644, op: on }]\n  install: { image: 'talos:v1.11.0' }\n\
                       ---\n{ kind: KubeProxyConfig, image: 'mirror:5000/kube-proxy' }";
        let before = documents(written.as_bytes()).unwrap();
        let after = edited(before.clone(), &TalosEdit::KubernetesVersion("v1.34.3".into()));
        let machine = json!({
            "kubelet": { "image": "mirror:5000/kubelet:v1.34.3-fat" },
            "files": [{ "permissions": 420, "op": "on" }],
            "install": { "image": "talos:v1.11.0" },
        });
        let proxy = json!({ "kind": "KubeProxyConfig", "image": "mirror:5000/kube-proxy:v1.34.3" });
        assert_eq!(documents(&text(&after)).unwrap(), [json!({ "machine": machine }), proxy]);

        let set = edited(before.clone(), &TalosEdit::SetKubeletFlag(("v".into(), "2".into())));
        assert_eq!(set[0]["machine"]["kubelet"]["extraArgs"], json!({ "v": "2" }));
        assert_eq!(edited(set, &TalosEdit::UnsetKubeletFlag("v".into())), before);
    }
}
