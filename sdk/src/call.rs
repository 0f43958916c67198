//! Calls a plugin as the host does, with its settings still in JSON.
//!
//! The export macros use these functions. So can a test, to run a plugin natively.

use crate::bootstrap::{Blueprint, Cluster, Machine, Peer, Recipe};
use crate::common::{Description, Inventory};
use crate::guard::{DetailedFinding, Finding, Review};
use crate::placing::{LayoutRequest, Placement};
use crate::{Answer, Extension, Flavour, Guard, Layout, Plan, Settings, parse_settings};

/// Describes the plugin `T`. The summary is the first paragraph of its doc comment.
pub fn describe<T: Settings>(name: &str, version: &str) -> Description {
    let schema = schemars::schema_for!(T).to_value();
    let comment = schema["description"].as_str().unwrap_or_default();
    Description {
        name: name.to_owned(),
        version: version.to_owned(),
        summary: comment.split("\n\n").next().unwrap_or_default().replace('\n', " "),
        schema: schema.to_string(),
    }
}

/// Runs [`Plan::plan`].
pub fn plan<T: Plan>(inputs: &str, inventory: &Inventory) -> Answer<String> {
    Ok(parse_settings::<T>(inputs, "")?.plan(inventory)?.to_string())
}

/// Runs [`Layout::place`].
pub fn place<T: Layout>(request: &LayoutRequest) -> Answer<Vec<Placement>> {
    parse_settings::<T>(&request.settings, "/layout/settings")?.place(request)
}

/// Runs a [`Guard`], and leaves out paths and hints.
pub fn check<T: Guard>(review: &Review) -> Answer<Vec<Finding>> {
    Ok(check_in_detail::<T>(review)?.into_iter().map(Into::into).collect())
}

/// Runs a [`Guard`].
pub fn check_in_detail<T: Guard>(review: &Review) -> Answer<Vec<DetailedFinding>> {
    parse_settings::<T>(&review.settings, "/guards")?.check_in_detail(review)
}

/// Runs [`Flavour::for_cluster`].
pub fn for_cluster<T: Flavour>(cluster: &Cluster, peers: &[Peer]) -> Answer<Blueprint> {
    parse_settings::<T>(&cluster.settings, "/flavour/settings")?.for_cluster(cluster, peers)
}

/// Runs [`Flavour::for_machine`].
pub fn for_machine<T: Flavour>(
    cluster: &Cluster,
    machine: &Machine,
    peers: &[Peer],
) -> Answer<Recipe> {
    let flavour = parse_settings::<T>(&cluster.settings, "/flavour/settings")?;
    flavour.for_machine(cluster, machine, peers)
}

/// Runs [`Extension::amend_cluster`].
pub fn amend_cluster<T: Extension>(
    cluster: &Cluster,
    peers: &[Peer],
    blueprint: &Blueprint,
) -> Answer<Blueprint> {
    let (extension, mut amended) =
        (parse_settings::<T>(&cluster.settings, "/extensions")?, blueprint.clone());
    extension.amend_cluster(cluster, peers, &mut amended).map(|()| amended)
}

/// Runs [`Extension::amend_machine`].
pub fn amend_machine<T: Extension>(
    cluster: &Cluster,
    machine: &Machine,
    peers: &[Peer],
    recipe: &Recipe,
) -> Answer<Recipe> {
    let (extension, mut amended) =
        (parse_settings::<T>(&cluster.settings, "/extensions")?, recipe.clone());
    extension.amend_machine(cluster, machine, peers, &mut amended).map(|()| amended)
}
