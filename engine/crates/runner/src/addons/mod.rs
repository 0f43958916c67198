//! Reads a document's add-ons for a plan: fetches them, fills them in, and has them held against
//! the live cluster.

mod chart;
mod values;

use poolwright_executor::{Addons, Prepared};
use poolwright_model::addon::{Addon, AddonRecord, Content};
use poolwright_model::failure::Doing;
use poolwright_model::fleet::Kubernetes;
use poolwright_model::hardware::Artefact;
use poolwright_model::object::Object;
use poolwright_model::outlook::Need;
use poolwright_model::state::SecretKey;
use poolwright_model::yaml::merge;
use poolwright_model::{Failure, Problem, Result, Secret};
use poolwright_planner::{self as planner, Refusal};

use self::values::Values;
use crate::Runner;
use crate::inputs::Inputs;

/// What every add-on is read with.
struct Reader<'a> {
    runner: &'a Runner,
    inputs: &'a Inputs,
    values: &'a Values,
    api: Option<&'a dyn Kubernetes>,
    warnings: &'a mut Vec<String>,
    /// The add-ons so far, whose kinds a later chart may ask for.
    earlier: Vec<Prepared>,
}

impl Runner {
    /// Gives the `inputs` their outlooks. `supplied` are the secrets that have changed.
    pub(crate) async fn read_addons(
        &self,
        mut inputs: Inputs,
        supplied: &[(SecretKey, Secret)],
        api: Option<&dyn Kubernetes>,
        warnings: &mut Vec<String>,
    ) -> Result<(Inputs, Addons)> {
        let records = inputs.state.as_ref().map(|it| it.cluster.addons.clone()).unwrap_or_default();
        let addons = inputs.loaded.cluster.addons.clone();
        if addons.is_empty() && records.is_empty() {
            return Ok((inputs, Addons::default()));
        }
        let mut values = Values::with_secrets(self, &inputs, supplied).await?;
        if addons.iter().any(values::needs_facts) {
            // The endpoint may be the address of a machine that is yet to be placed.
            let without_addons;
            (without_addons, inputs) = inputs.ask(planner::plan).await?;
            values.learn_facts(&without_addons.record);
        }

        let refusal = |name: &str, Failure { message, detail, help, kind, .. }| {
            let place = addons.iter().position(|addon| addon.name == name);
            let path = place.map(|place| format!("/addons/{place}/name")).unwrap_or_default();
            let message = Vec::from_iter(
                [format!("the add-on `{name}`: {message}")].into_iter().chain(detail),
            );
            let problem = Problem { path, message: message.join("\n"), help };
            inputs.loaded.explain(Refusal::Problems(vec![problem])).kind(kind)
        };
        let mut reader = Reader {
            runner: self,
            inputs: &inputs,
            values: &values,
            api,
            warnings,
            earlier: Vec::new(),
        };
        for addon in &addons {
            let read = reader.read(addon, records.get(&addon.name)).await;
            let prepared = read.map_err(|failure| refusal(&addon.name, failure))?;
            reader.earlier.push(prepared);
        }
        reader
            .check_uninstalls(&records)
            .await
            .map_err(|(name, failure)| refusal(name, failure))?;

        let mut prepared = Addons::new(reader.earlier, values.hidden);
        let outlooks = prepared.outlooks(inputs.owner.cluster_id, &records, api, warnings).await;
        inputs.addons = outlooks.map_err(|(name, failure)| refusal(&name, failure))?;
        Ok((inputs, prepared))
    }
}

impl Reader<'_> {
    async fn read(&mut self, addon: &Addon, record: Option<&AddonRecord>) -> Result<Prepared> {
        let mut prepared = Prepared::new(addon);
        let recorded = || record.map(|record| record.objects.clone()).unwrap_or_default();
        match &addon.content {
            _ if addon.hand_over => prepared.unread = recorded(),
            Content::NotStored => {
                return Err(Failure::invalid(
                    "its manifest is not in this copy of the cluster file",
                )
                .help("name the cluster file itself"));
            }
            Content::Manifest { digest, objects } => {
                self.decide(&mut prepared, digest, record)?;
                for object in objects.iter() {
                    let filled = self
                        .values
                        .filled(&object.body)
                        .map_err(|f| f.during(format!("{object:?}")))?;
                    prepared.objects.push(Object::new(filled, addon.namespace.as_deref())?);
                }
            }
            Content::Fetched(artefact) => {
                self.decide(&mut prepared, &artefact.checksum, record)?;
                match self.fetch(artefact, addon).await {
                    Ok(objects) => prepared.objects = objects,
                    // A mirror's outage holds up no repair.
                    Err(failure) if prepared.need.is_none() => {
                        self.warn(addon, format!("{failure}, so its drift is not looked for"));
                        prepared.unread = recorded();
                    }
                    Err(failure) => return Err(failure),
                }
            }
            Content::Chart(chart) => {
                Box::pin(self.read_chart(&mut prepared, chart, record)).await?
            }
        }
        let claim = prepared.release_name().map(|release| release.claim());
        if claim.is_none() {
            self.leave_out_foreign_hooks(&mut prepared);
        }
        let Prepared { objects, definitions, status, .. } = &mut prepared;
        let released = status.iter_mut().flat_map(|status| &mut status.objects);
        for object in objects.iter_mut().chain(released) {
            // Helm sets these whatever the chart says.
            if let Some(claim) = claim.clone().filter(|_| !object.is_hook()) {
                merge(&mut object.body, claim);
            }
            self.values.hidden.settle(object);
        }
        definitions.iter_mut().for_each(|definition| self.values.hidden.settle(definition));
        Ok(prepared)
    }

    /// Sets its hash, and what that means beside the record's. `digest` is of its content.
    fn decide(
        &self,
        prepared: &mut Prepared,
        digest: &str,
        record: Option<&AddonRecord>,
    ) -> Result<()> {
        let addon = &prepared.addon;
        let namespace = addon.namespace.as_deref().unwrap_or_default();
        prepared.hash = format!("{digest}/{namespace}{}", self.values.trace(&addon.content)?);
        let is_asked = self.inputs.intent.options.reapply.contains(&Addon::subject(&addon.name));
        prepared.need = match record.map(|record| &record.hash) {
            None => Some(Need::New),
            Some(None) => Some(Need::Unfinished),
            Some(Some(hash)) if *hash != prepared.hash => Some(Need::Changed),
            Some(Some(_)) => is_asked.then_some(Need::Asked),
        };
        Ok(())
    }

    async fn fetch(&self, artefact: &Artefact, addon: &Addon) -> Result<Vec<Object>> {
        const LARGEST: u64 = 64 << 20;
        let path = self.runner.site.artefacts.fetch(artefact).await?;
        if path.metadata().doing(&artefact.location)?.len() > LARGEST {
            return Err(Failure::invalid("the manifest is larger than 64 MiB"));
        }
        let bytes = tokio::fs::read(path).await.doing(&artefact.location)?;
        Object::all_in(&bytes, addon.namespace.as_deref()).map_err(|f| f.during("the manifest"))
    }

    /// A rendered chart has the hooks for its own removal too, which may erase its data.
    fn leave_out_foreign_hooks(&mut self, prepared: &mut Prepared) {
        let events = ["pre-install", "post-install", "pre-upgrade", "post-upgrade"];
        let is_for_apply = |hook: &str| events.contains(&hook);
        let is_foreign =
            |object: &mut Object| object.is_hook() && !object.hooks().any(is_for_apply);
        for hook in Vec::from_iter(prepared.objects.extract_if(.., is_foreign)) {
            let events = Vec::from_iter(hook.hooks()).join(", ");
            if prepared.need.is_some() {
                let advice = "name the chart under `chart` to have Helm run it";
                self.warn(
                    &prepared.addon,
                    format!("{hook:?} is left out, as it is a Helm hook for {events}; {advice}"),
                );
            }
        }
    }

    fn warn(&mut self, addon: &Addon, message: String) {
        self.warnings.push(format!("the add-on `{}`: {message}", addon.name));
    }
}
