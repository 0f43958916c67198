// An extension that puts a message of the day on every machine.

const usual = "Managed by Poolwright";
const schema = {
  type: "object",
  additionalProperties: false,
  properties: { message: { type: "string", default: usual } },
};

// A variant is { tag, val }, and an enum is a string.
const variant = (tag, val) => ({ tag, val });

export const extension = {
  describe: () => ({
    name: "motd",
    version: "0.1.0",
    summary: "Sets the message of the day.",
    schema: JSON.stringify(schema),
  }),

  amendCluster: (_cluster, _peers, blueprint) => blueprint,

  amendMachine(cluster, machine, _peers, recipe) {
    const { message = usual } = JSON.parse(cluster.settings);
    const content = { parts: [variant("literal", `${machine.name}: ${message}\n`)] };
    const step = {
      title: "Write /etc/motd",
      target: "this-machine",
      action: variant("write-file", { path: "/etc/motd", mode: 0o644, content }),
      deadline: 60,
      retry: variant("never"),
      recovery: "rerun",
    };
    // It converges, so it also reaches the machines that exist.
    const mode = variant("converge", "live");
    const unit = { name: "motd", moment: "prepare", mode, steps: [step] };
    return { ...recipe, units: [...recipe.units, { ...unit, cleanUp: [], needs: [], provides: [] }] };
  },
};
