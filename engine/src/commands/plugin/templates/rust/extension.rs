use poolwright_sdk::flavour::*;

/// Puts a message of the day on every machine.
#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Motd {
    /// Shown at each login. The default is `Managed by Poolwright`.
    message: Option<String>,
}

impl Extension for Motd {
    const NAME: &str = "motd";

    fn amend_machine(&self, _: &Cluster, machine: &Machine, _: &[Peer], recipe: &mut Recipe) -> Answer<()> {
        let message = self.message.as_deref().unwrap_or("Managed by Poolwright");
        let write = step::write_file("/etc/motd", 0o644, format!("{}: {message}\n", machine.name));
        // It converges, so it also reaches the machines that exist.
        recipe.units.push(unit::converge("motd", Moment::Prepare, Impact::Live).step(write));
        Ok(())
    }
}

poolwright_sdk::export_extension!(Motd);

#[cfg(test)]
mod tests {
    use poolwright_sdk::{WORKER, call, flavour::recipe, serde_json::json, testing};

    #[test]
    fn the_message_names_the_machine() {
        let cluster = testing::cluster("v1.34.3", json!({ "message": "Hello" }));
        let machine = testing::machine(WORKER, 1);
        let amended = call::amend_machine::<super::Motd>(&cluster, &machine, &[], &recipe([]));
        assert!(testing::render_recipe(&amended.unwrap()).contains("demo-workers-1: Hello"));
    }
}
