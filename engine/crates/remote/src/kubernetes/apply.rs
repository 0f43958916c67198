//! Reading, server-side apply and deletion of objects of any kind.

use kube::core::params::{DeleteParams, Patch, PatchParams};
use kube::core::{Request, Status};
use poolwright_model::fleet::Preview;
use poolwright_model::object::{DEFINITION, FIELD_MANAGER, Object, ObjectId, name_of};
use poolwright_model::{Failure, Result};
use serde_json::{Value, json};

use super::{Api, Refusal, found};

pub(super) async fn read(api: &Api, id: &ObjectId) -> Result<Option<Object>> {
    let Some((collection, id)) = api.locate(id).await? else { return Ok(None) };
    let body = api.get(&collection, &id.name).await;
    let body = body.map_err(|refusal| refusal.during(format!("reading {}", name_of(&id))))?;
    Ok(body.map(|body| Object::live(&id, body)))
}

pub(super) async fn apply(api: &Api, object: &Object, manager: &str) -> Result<()> {
    let (collection, object) = placed(api, object).await?;
    let answer = put(api, &collection, &object, PatchParams::apply(manager)).await;
    answer.map_err(|refusal| explain(refusal, &object))?;
    if object.id.kind == DEFINITION {
        api.await_definition(&collection, &object.id.name).await?;
    }
    Ok(())
}

pub(super) async fn preview(api: &Api, object: &Object, manager: &str) -> Result<Preview> {
    let (collection, object) = placed(api, object).await?;
    match put(api, &collection, &object, PatchParams::apply(manager).dry_run()).await {
        Ok(body) => Ok(Preview::Becomes(body)),
        Err(Refusal::Unanswered(failure)) => Err(failure),
        Err(Refusal::Status(status)) => {
            let verdict = if is_immutable(&status) { Preview::Immutable } else { Preview::Refused };
            Ok(verdict(explain(Refusal::Status(status), &object).message))
        }
    }
}

pub(super) async fn amend(api: &Api, id: &ObjectId, patch: &Value) -> Result<()> {
    let Some((collection, id)) = api.locate(id).await? else { return Ok(()) };
    let parameters =
        PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..Default::default() };
    let answer =
        found(api.send(collection.patch(&id.name, &parameters, &Patch::Merge(patch))).await);
    answer.map(drop).map_err(|refusal| refusal.during(format!("changing {}", name_of(&id))))
}

pub(super) async fn delete(api: &Api, id: &ObjectId) -> Result<bool> {
    let Some((collection, id)) = api.locate(id).await? else { return Ok(true) };
    let gone = async {
        let asked = api.send(collection.delete(&id.name, &DeleteParams::background())).await;
        Ok(found(asked)?.is_none() || api.get(&collection, &id.name).await?.is_none())
    };
    gone.await.map_err(|refusal: Refusal| refusal.during(format!("deleting {}", name_of(&id))))
}

async fn placed(api: &Api, object: &Object) -> Result<(Request, Object)> {
    let Some((collection, id)) = api.locate(&object.id).await? else {
        let ObjectId { api_version, kind, .. } = &object.id;
        // An operator from an earlier manifest may be about to define it.
        return Err(Failure::transient(format!(
            "applying {object:?}: the cluster has no kind {kind} in {api_version}"
        ))
        .help("check `apiVersion` and `kind`, and put a CRD before the objects that use it"));
    };
    let placed = object.with(json!({ "metadata": { "namespace": id.namespace } }));
    Ok((collection, Object { id, ..placed }))
}

async fn put(api: &Api, to: &Request, object: &Object, how: PatchParams) -> Result<Value, Refusal> {
    api.send(to.patch(&object.id.name, &how.force(), &Patch::Apply(&object.body))).await
}

/// Kubernetes has no code for this, and each kind has its own words.
fn is_immutable(status: &Status) -> bool {
    let words =
        ["is immutable", "cannot change roleRef", "are forbidden", "may not change once set"];
    status.code == 422 && words.iter().any(|words| status.message.contains(words))
}

fn explain(mut refusal: Refusal, object: &Object) -> Failure {
    let mut help = None;
    if let Refusal::Status(status) = &mut refusal {
        let is_fixed = is_immutable(status);
        help =
            is_fixed.then(|| format!("take the change back, or delete {object:?} and run again"));
        // The server quotes the values that it rejects.
        let has_secret = object.id.kind == "Secret" || !object.sensitive.is_empty();
        let is_webhook = status.message.contains("failed calling webhook");
        if has_secret && !is_webhook && matches!(status.code, 400 | 422 | 500) {
            let causes = status.details.iter().flat_map(|details| &details.causes);
            let fields: String = causes.map(|cause| format!("; see {}", cause.field)).collect();
            let why = if is_fixed { "a field is immutable" } else { "it was rejected" };
            status.message = format!("{why}, in words that may quote a secret{fields}");
        }
    }
    let failure = refusal.during(format!("applying {object:?}"));
    Failure { help: help.or(failure.help.clone()), ..failure }
}
