//! Holds add-ons against the live cluster, for a plan. Nothing is changed: where the server must
//! say what an object would become, it is asked for a dry run.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use futures::{StreamExt, stream};
use poolwright_model::addon::AddonRecord;
use poolwright_model::fleet::{Kubernetes, Preview};
use poolwright_model::helm::{self, ReleaseName};
use poolwright_model::object::{Object, ObjectId, ObjectSet, is_built_in, may_hold_data, name_of};
use poolwright_model::outlook::{FieldChange, Need, ObjectAction, ObjectChange, Outlook};
use poolwright_model::text::printable;
use poolwright_model::{Failure, Result};
use uuid::Uuid;

use super::fields::{Theirs, covers, differing, fields, ignored, leave_to_later, shown};
use super::ownership::Ownership;
use super::{Addons, Prepared, has_failed, recorded_release, runs_at};
use crate::look::within;

const AT_ONCE: usize = 16;
const DEADLINE: Duration = Duration::from_secs(20);
const PER_OBJECT: Duration = Duration::from_millis(200);

/// What was found of one object.
#[derive(Default)]
struct Verdict {
    change: Option<ObjectChange>,
    /// It is applied although the add-on as a whole, or `helm`, would not do that.
    is_put_back: bool,
    warning: Option<String>,
    refusal: Option<Failure>,
}

impl Verdict {
    fn of(id: &ObjectId, action: ObjectAction, drift: bool, fields: Vec<FieldChange>) -> Self {
        let object = printable(&name_of(id)).into_owned();
        let change = Some(ObjectChange { object, action, drift, fields });
        Self { change, is_put_back: drift, ..Self::default() }
    }

    fn plain(id: &ObjectId, action: ObjectAction) -> Self {
        Self::of(id, action, false, Vec::new())
    }

    fn warning(warning: String) -> Self {
        Self { warning: Some(warning), ..Self::default() }
    }
}

/// One add-on while it is looked at.
struct Subject<'a> {
    addons: &'a Addons,
    ownership: &'a Ownership,
    name: &'a str,
    record: Option<&'a AddonRecord>,
    recorded: ObjectSet,
    /// What the add-ons before it change.
    changed_earlier: &'a ObjectSet,
}

impl Addons {
    /// By add-on, for those of the document and of the `records`. With no `api`, it goes by the
    /// records alone. A refusal names its add-on.
    pub async fn outlooks(
        &mut self,
        cluster: Uuid,
        records: &BTreeMap<String, AddonRecord>,
        api: Option<&dyn Kubernetes>,
        warnings: &mut Vec<String>,
    ) -> Result<BTreeMap<String, Outlook>, (String, Failure)> {
        let ownership = &Ownership::new(cluster, records);
        let leaving = records.keys().filter(|name| self.named(name).is_err());
        let names =
            Vec::from_iter(self.all.iter().map(|it| &it.addon.name).chain(leaving).cloned());
        let (mut outlooks, mut changed) = (BTreeMap::new(), ObjectSet::default());
        for (place, name) in names.into_iter().enumerate() {
            let record = records.get(&name);
            let recorded = record.iter().flat_map(|record| &record.objects).collect();
            let subject = Subject {
                addons: self,
                ownership,
                name: &name,
                record,
                recorded,
                changed_earlier: &changed,
            };
            let (mut outlook, verdicts) = subject.look(api).await;

            let (mut put_back, mut said) = (ObjectSet::default(), Vec::new());
            for (id, Verdict { change, is_put_back, warning, refusal }) in verdicts {
                if let Some(failure) = refusal {
                    return Err((name, self.hidden.mask_failure(failure)));
                }
                said.extend(warning.filter(|warning| !said.contains(warning)));
                if is_put_back {
                    put_back.insert(&id);
                }
                if change.is_some() && id.kind != "Namespace" {
                    changed.insert(&id);
                }
                let masked =
                    |it: ObjectChange| ObjectChange { object: self.hidden.mask(&it.object), ..it };
                outlook.objects.extend(change.map(masked));
            }
            let said =
                said.iter().take(10).map(|text| printable(&self.hidden.mask(text)).into_owned());
            warnings.extend(said.map(|text| format!("the add-on `{name}`: {text}")));
            if let Some(prepared) = self.all.get_mut(place) {
                let follows = (!outlook.objects.is_empty()).then_some(Need::Follows);
                let drift = outlook.objects.iter().any(|it| it.drift).then_some(Need::ObjectDrift);
                outlook.need = prepared.need.or(drift).or(follows);
                (prepared.need, prepared.drifted) = (outlook.need, put_back);
            }
            outlooks.insert(name, outlook);
        }
        Ok(outlooks)
    }
}

impl Subject<'_> {
    async fn look(&self, api: Option<&dyn Kubernetes>) -> (Outlook, Vec<(ObjectId, Verdict)>) {
        let prepared = self.addons.named(self.name).ok();
        if prepared.is_some_and(|prepared| prepared.addon.hand_over) {
            return Default::default();
        }
        let release = self.record.and_then(|record| recorded_release(self.name, record));
        let leaving =
            release.filter(|old| prepared.and_then(Prepared::release_name).as_ref() != Some(old));
        let count = prepared.map_or(0, |it| it.objects.len())
            + self.record.map_or(0, |it| it.objects.len());
        let limit = DEADLINE + PER_OBJECT * u32::try_from(count).unwrap_or(u32::MAX);
        let live =
            within(limit, async { Ok(self.verdicts(prepared, leaving.as_ref(), api).await) });
        let verdicts = match live.await {
            Ok(verdicts) => verdicts,
            Err(failure) => {
                let mut verdicts = self.verdicts(prepared, leaving.as_ref(), None).await;
                verdicts
                    .iter_mut()
                    .take(1)
                    .for_each(|(_, first)| first.warning = Some(unseen(&failure)));
                verdicts
            }
        };
        let removes =
            |it: &Verdict| it.change.as_ref().is_some_and(|c| c.action == ObjectAction::Remove);
        let outlook = Outlook {
            hash: prepared.map(|prepared| prepared.hash.clone()).unwrap_or_default(),
            chart: prepared.and_then(|prepared| prepared.chart.clone()),
            replaces_release: prepared.is_some() && leaving.is_some(),
            drops_objects: verdicts.iter().any(|(_, verdict)| removes(verdict)),
            ..Outlook::default()
        };
        (outlook, verdicts)
    }

    async fn verdicts(
        &self,
        prepared: Option<&Prepared>,
        leaving: Option<&ReleaseName>,
        api: Option<&dyn Kubernetes>,
    ) -> Vec<(ObjectId, Verdict)> {
        let mut verdicts = Vec::new();
        if let Some(prepared) = prepared {
            let released = prepared.status.iter().flat_map(|status| &status.objects);
            let released: HashMap<_, _> = released.map(|it| (name_of(&it.id), it)).collect();
            // Of an object that is written twice, the last counts.
            let mut seen = ObjectSet::default();
            let last =
                Vec::from_iter(prepared.all_objects().rev().filter(|it| seen.insert(&it.id)));
            let judged =
                Vec::from_iter(last.into_iter().rev().map(|object| {
                    let before = released.get(&name_of(&object.id)).copied();
                    async move {
                        (object.id.clone(), self.of_wanted(prepared, object, before, api).await)
                    }
                }));
            verdicts.extend(stream::iter(judged).buffered(AT_ONCE).collect::<Vec<_>>().await);
        }
        if prepared.is_some_and(|prepared| !prepared.is_applied_whole()) {
            return verdicts;
        }
        let mut is_found = false;
        if let Some((release, api)) = leaving.zip(api)
            && let Ok(Some(status)) = api.release(release).await
        {
            is_found = status.created_for != Some(self.ownership.cluster);
            let hooks = status.objects.iter().filter(|it| !is_found && runs_at(it, "delete"));
            verdicts.extend(
                hooks.map(|it| (it.id.clone(), Verdict::plain(&it.id, ObjectAction::Hook))),
            );
        }
        // An upgrade deletes what its release has, whoever installed that.
        let released = prepared.iter().flat_map(|it| &it.status).flat_map(|status| &status.objects);
        let released = released.filter(|object| !object.is_hook()).map(|object| &object.id);
        let by_helm = &ObjectSet::from_iter(released.clone());
        let mut seen = ObjectSet::default();
        let old = self.record.iter().flat_map(|record| &record.objects).chain(released);
        let dropped = old.filter(|id| seen.insert(id) && self.addons.wanting(id).next().is_none());
        let judged = Vec::from_iter(dropped.map(|id| async move {
            (id.clone(), self.of_dropped(id, is_found, by_helm.contains(id), api).await)
        }));
        verdicts.extend(stream::iter(judged).buffered(AT_ONCE).collect::<Vec<_>>().await);
        verdicts
    }

    async fn of_dropped(
        &self,
        id: &ObjectId,
        is_found: bool,
        by_helm: bool,
        api: Option<&dyn Kubernetes>,
    ) -> Verdict {
        let live = match api {
            Some(api) => api.read(id).await.ok(),
            None => None,
        };
        let stays = match &live {
            Some(None) => return Verdict::default(),
            Some(Some(live)) if self.addons.wanting(&live.id).next().is_some() => {
                return Verdict::default();
            }
            Some(Some(live))
                if by_helm && ReleaseName::of(live).is_some_and(|it| it.name == self.name) =>
            {
                may_hold_data(id) || live.annotation(helm::POLICY) == "keep"
            }
            Some(Some(live)) => is_found || self.ownership.why_it_stays(live).is_some(),
            _ => may_hold_data(id),
        };
        Verdict::plain(id, if stays { ObjectAction::Leave } else { ObjectAction::Remove })
    }

    /// `before` is the object as its release has it.
    async fn of_wanted(
        &self,
        prepared: &Prepared,
        object: &Object,
        before: Option<&Object>,
        api: Option<&dyn Kubernetes>,
    ) -> Verdict {
        let (id, is_whole) = (&object.id, prepared.is_applied_whole());
        if object.is_hook() {
            let runs = is_whole && runs_at(object, prepared.event(self.record));
            return if runs { Verdict::plain(id, ObjectAction::Hook) } else { Verdict::default() };
        }
        let judged = match api {
            Some(api) if is_whole => self.of_applied(prepared, object, before, api).await,
            Some(api) => self.of_settled(prepared, object, api).await,
            None => Err(Failure::new("")),
        };
        judged.unwrap_or_else(|failure| {
            let is_new = is_whole && !self.recorded.contains(id);
            let verdict =
                if is_new { Verdict::plain(id, ObjectAction::Add) } else { Verdict::default() };
            Verdict { warning: api.map(|_| unseen(&failure)), ..verdict }
        })
    }

    /// Of an add-on that is applied whole.
    async fn of_applied(
        &self,
        prepared: &Prepared,
        object: &Object,
        before: Option<&Object>,
        api: &dyn Kubernetes,
    ) -> Result<Verdict> {
        let Some(live) = api.read(&object.id).await? else {
            let was_there = self.record.is_some_and(|record| record.hash.is_some())
                && self.recorded.contains(&object.id)
                && !object.is_job();
            let verdict = Verdict::of(&object.id, ObjectAction::Add, was_there, Vec::new());
            return Ok(Verdict { is_put_back: false, ..verdict });
        };
        let release = prepared.release_name();
        if prepared.definitions.iter().any(|it| it.id == object.id) {
            if !self.ownership.is_ours(&live) {
                return Ok(Verdict::default());
            }
        } else if release.is_some() && ReleaseName::of(&live) != release {
            let is_wanted_by_its_release = ReleaseName::of(&live).is_some_and(|other| {
                other.name != self.name && self.addons.wants(&other.name, &live.id)
            });
            if !self.ownership.is_ours(&live) || is_wanted_by_its_release {
                let refusal = Failure::refused(format!("{live:?} exists, and is not this release's"))
                    .help("delete it, leave it out through the chart's values, or give it the \
                           release's `meta.helm.sh` annotations and label so that Helm takes it over");
                return Ok(Verdict { refusal: Some(refusal), ..Verdict::default() });
            }
        }

        let preview = match release.is_some() && covers(&live.body, &object.body) {
            true => Preview::Becomes(live.body.clone()),
            false => api.preview(object, &self.ownership.manager(&live, self.name)).await?,
        };
        let (from, wanted) = (fields(&live.body), fields(&object.body));
        let mut to = match &preview {
            Preview::Becomes(body) => fields(body),
            _ => from.clone().into_iter().chain(wanted.clone()).collect(),
        };
        let earlier = before.map(|before| fields(&before.body)).unwrap_or_default();
        to.retain(|path, _| wanted.contains_key(path) || !earlier.contains_key(path));
        let fields = shown(&differing(&from, &to), object, &self.addons.hidden);
        let runs_again = release.is_none() && has_failed(&live) && self.ownership.is_ours(&live);
        let action = match &preview {
            Preview::Immutable(_) if object.is_job() => ObjectAction::Replace,
            _ if runs_again => ObjectAction::Replace,
            _ if fields.is_empty() => return Ok(Verdict::default()),
            _ => ObjectAction::Change,
        };
        let mut verdict = Verdict::of(&live.id, action, false, fields);
        // Helm 3 patches a custom resource only where the chart has changed.
        verdict.is_put_back = !is_built_in(&object.id.api_version)
            && before.is_some_and(|before| !covers(&live.body, &before.body));
        match preview {
            Preview::Immutable(_)
                if object.is_job() && (release.is_some() || self.ownership.is_ours(&live)) => {}
            // A hook may yet make way for it.
            Preview::Immutable(why) if release.is_some() => verdict.warning = Some(why),
            Preview::Immutable(why) => {
                let help = format!("take the change back, or delete {live:?} and run again");
                verdict.refusal = Some(Failure::refused(why).help(help));
            }
            Preview::Refused(why) if release.is_none() => {
                verdict.warning =
                    Some(format!("as the cluster is now, it would be refused: {why}"));
            }
            _ => {}
        }
        Ok(verdict)
    }

    /// Of an add-on that has not changed.
    async fn of_settled(
        &self,
        prepared: &Prepared,
        object: &Object,
        api: &dyn Kubernetes,
    ) -> Result<Verdict> {
        let (id, ignored) = (&object.id, ignored(&prepared.addon.ignore_drift, object));
        if self.changed_earlier.contains(id) {
            return Ok(Verdict { is_put_back: true, ..Verdict::plain(id, ObjectAction::Change) });
        }
        // A Job has run, and may have deleted itself.
        if object.is_job() || ignored.contains(&"") {
            return Ok(Verdict::default());
        }
        let Some(live) = api.read(id).await? else {
            return Ok(Verdict::of(id, ObjectAction::Add, true, Vec::new()));
        };
        if prepared.chart.is_some() && ReleaseName::of(&live) != prepared.release_name() {
            return Ok(Verdict::warning(format!(
                "{live:?} is no longer its release's, and is left alone"
            )));
        }
        if covers(&live.body, &object.body) {
            return Ok(Verdict::default());
        }
        let body = match api.preview(object, &self.ownership.manager(&live, self.name)).await? {
            Preview::Becomes(body) => body,
            Preview::Immutable(why) | Preview::Refused(why) => {
                return Ok(Verdict::warning(format!(
                    "{live:?} may have drifted, and cannot be put back: {why}"
                )));
            }
        };
        let mut found = differing(&fields(&live.body), &fields(&body));
        let own = ObjectSet::from_iter([&live.id]);
        for later in
            self.addons.wanting(&live.id).skip_while(|it| it.addon.name != self.name).skip(1)
        {
            match later.objects.iter().rfind(|it| own.contains(&it.id)) {
                Some(later) => leave_to_later(&mut found, later),
                None => found.clear(),
            }
        }
        let theirs = Theirs::new(object, &live, &ignored);
        found.retain(|(path, ..)| !theirs.has(path));
        Ok(match found.is_empty() {
            true => Verdict::default(),
            false => Verdict::of(
                &live.id,
                ObjectAction::Change,
                true,
                shown(&found, object, &self.addons.hidden),
            ),
        })
    }
}

fn unseen(failure: &Failure) -> String {
    format!("not all its objects could be compared: {}", failure.message)
}
