// The outline of a flavour: one control plane, on an image that already has k3s.

const roles = ["control-plane", "worker"];
const tokenFile = "/etc/rancher/k3s/token";

// A variant is { tag, val }, and an enum is a string.
const variant = (tag, val) => ({ tag, val });
const literal = (text) => ({ parts: [variant("literal", text)] });
const secret = (name) => ({
  parts: [variant("reference", { source: variant("secret", name), transforms: [] })],
});
const run = (...argv) => variant("run", { argv: argv.map(literal) });

function step(title, action, retry = "never") {
  const fixed = { target: "this-machine", deadline: 300, recovery: "rerun" };
  return { title, action, retry: variant(retry), ...fixed };
}

function unit(name, moment, ...steps) {
  return { name, moment, mode: variant("once"), steps, cleanUp: [], needs: [], provides: [] };
}

function start(...words) {
  const write = variant("write-file", { path: tokenFile, mode: 0o600, content: secret("token") });
  const k3s = run("systemd-run", "--unit=k3s", "k3s", ...words, "--token-file", tokenFile);
  return [step("Write the token", write), step("Start k3s", k3s)];
}

export const flavour = {
  describe: () => ({
    name: "outline",
    version: "0.1.0",
    summary: "The outline of a flavour.",
    schema: JSON.stringify({ type: "object", additionalProperties: false }),
  }),

  forCluster(cluster, _peers) {
    const source = variant("random-text", { alphabet: "0123456789abcdef", groups: Uint32Array.of(48) });
    return {
      access: variant("ssh"),
      datastore: "single",
      roles: roles.map((name) => ({ name, watches: [], holdsData: false })),
      secrets: [{ name: "token", source, lifetime: "cluster", roles }],
      ports: [],
      versions: [{ component: "kubernetes", version: cluster.version }],
      fixed: [],
      units: [],
      outputs: [],
      warnings: [],
      extra: JSON.stringify({ endpoints: [], operations: [] }),
    };
  },

  forMachine({ endpoint }, machine, _peers) {
    if (machine.role !== "control-plane") {
      const server = `https://${endpoint.host}:${endpoint.port}`;
      return { units: [unit("start", "join", ...start("agent", "--server", server))], extra: "{}" };
    }
    const ready = run("k3s", "kubectl", "get", "--raw", "/readyz");
    const path = "/etc/rancher/k3s/k3s.yaml";
    const kubeconfig = variant("capture-file", { path, secret: "kubeconfig" });
    const units = [
      unit("start", "initialise", ...start("server"), step("Ask the API", ready, "until-deadline")),
      unit("credentials", "credentials", step("Read the kubeconfig", kubeconfig)),
      unit("health", "observe", step("Ask the API", ready)),
    ];
    return { units, extra: "{}" };
  },
};
