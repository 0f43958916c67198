// People log in with a real OIDC provider, and one approves what another asked for.
const assert = require("node:assert/strict");
const { readFileSync } = require("node:fs");
const { after, before, test } = require("node:test");
const oidc = require("./provider.cjs");
const { Project, launch, visitor } = require("./support.cjs");

const [project, complaints] = [new Project(), []];
let browser, provider, url;

const tenant = (n, more) => `grants: { addresses: [127.88.${n}.0/24], images: [ubuntu-24.04], networks: [vmbr0] }\n${more}`;
const CLUSTER = `name: shop
flavour: { use: kubeadm, version: v1.34.3, settings: { cni: none } }
networks: { lan: { cidr: 127.88.0.0/16, bridge: vmbr0 } }
defaults: { storage: ceph, image: { template: ubuntu-24.04 } }
pools:
  control: { role: control-plane, size: 1, addresses: 127.88.1.10 }
  workers: { size: 1, addresses: 127.88.1.11, commands: [{ run: "echo '<img src=x onerror=alert(1)>'" }] }
`;

before(async () => {
  [browser, provider] = await Promise.all([launch(), oidc.start()]);
  project.write("red.yaml", tenant(1, "groups: { red-ops: { role: apply } }\napproval: { separate: true }"));
  project.write("blue.yaml", tenant(2, "groups: { blue-viewers: { role: view } }"));
  project.write("slow.yaml", "clone-ms: 3000");
  project.write("cluster.yaml", CLUSTER);
  for (const name of ["red", "blue"]) project.engine(`tenant set ${name} ${name}.yaml --simulate`);
  project.env.POOLWRIGHT_OIDC_SECRET = oidc.CLIENT.client_secret;
  const flags = `--sim-faults slow.yaml --oidc-issuer ${provider.issuer} --oidc-client-id poolwright`;
  url = (await project.start(`serve --simulate --listen 127.0.0.1:0 ${flags}`, /Listening on (\S+)\n/)).found[1];
  provider.admit(url);
});

after(async () => {
  await Promise.all([browser.close(), project.close(), provider.close()]);
  assert.deepEqual(complaints, []);
});

async function logIn(account, address = url) {
  const page = await visitor(browser, complaints);
  await page.goto(address);
  await page.getByRole("link", { name: "company account" }).click();
  await page.getByLabel("Account", { exact: true }).fill(account);
  await page.keyboard.press("Enter");
  await page.waitForURL((at) => at.origin === url);
  return page;
}

const text = (page) => page.locator("body").innerText();

async function pressOn(page, name) {
  for (let tabs = 0; tabs < 60; tabs++) {
    await page.keyboard.press("Tab");
    if ((await page.evaluate(() => document.activeElement.textContent)) === name) return page.keyboard.press("Enter");
  }
  assert.fail(`the keyboard does not reach ${name}`);
}

test("one asks, another approves and watches, and a third sees nothing", async () => {
  const login = await project.start(`login --server ${url}`, /the code (\S+):\s+(\S+)\n/);
  const requester = await logIn("requester", login.found[2]);
  for (const code of ["0000-0000", login.found[1]]) {
    await requester.goto(login.found[2]);
    await requester.getByLabel("The code").fill(code);
    await requester.keyboard.press("Enter");
    await requester.getByText(code === login.found[1] ? "is logged in" : "not the code").waitFor();
  }
  assert.equal((await login.ended)[0], 0);
  const { run } = JSON.parse(project.engine(`plan --json --ignore-budgets --server ${url}`).stdout);
  await requester.goto(`${url}/runs/${run}`);
  assert.match(await text(requester), /You cannot approve this: you asked for this plan/);
  assert.equal(await requester.getByRole("button", { name: "Approve" }).count(), 0);
  assert.match(project.engine(`run run:${run} --yes --server ${url}`, 1).stderr, /somebody else must approve/);

  const approver = await logIn("approver", `${url}/account`);
  await approver.getByRole("button", { name: "red" }).click();
  await approver.getByRole("link", { name: "run: 2 to create" }).waitFor();
  await pressOn(approver, "run: 2 to create");
  await approver.waitForURL(`${url}/runs/${run}`);
  const review = await text(approver);
  for (const shown of ["requester@example.org", "pods are deleted against", "+name: shop", "<img src=x"]) {
    assert.ok(review.includes(shown), shown);
  }
  await pressOn(approver, "Approve and apply");
  await approver.locator(".now").getByText("shop-control-1").waitFor();
  await approver.getByRole("status").getByText("Succeeded").waitFor({ timeout: 120_000 });

  await approver.getByRole("link", { name: "shop", exact: true }).click();
  await approver.getByText("Healthy", { exact: true }).waitFor();
  const download = approver.waitForEvent("download");
  await approver.getByRole("button", { name: "Download a kubeconfig" }).click();
  assert.equal((await download).suggestedFilename(), "shop.kubeconfig");
  assert.match(readFileSync(await (await download).path(), "utf8"), /https:\/\/127\.88\.1\.10:6443/);
  await approver.goto(`${url}/audit`);
  assert.match(await text(approver), /approver@example.org\s+approve\s.*asked for by requester@example.org/);
  assert.equal(await approver.evaluate(() => document.cookie), "");

  const neighbour = await logIn("neighbour");
  for (const [path, status] of [["/", 200], ["/runs", 200], ["/audit", 200], ["/quotas", 200], [`/runs/${run}`, 404], ["/clusters/shop", 404]]) {
    assert.equal((await neighbour.goto(url + path)).status(), status, path);
    assert.doesNotMatch(await text(neighbour), /shop|requester/, path);
  }

  project.write("red.yaml", tenant(1, ""));
  project.engine("tenant set red red.yaml --simulate");
  assert.equal((await approver.goto(url)).status(), 403);
  project.engine(`logout --server ${url}`);
  assert.match(project.engine(`status --server ${url}`, 1).stderr, /run `engine login`/);
});

test("the provider's word counts only if it is right in every part", async () => {
  const now = Math.floor(Date.now() / 1000);
  for (const [forgery, outcome] of [
    [{}, /There is no cluster yet/],
    [{ claims: { iss: "http://localhost:1" } }, /InvalidIssuer/],
    [{ claims: { aud: "another" } }, /InvalidAudience/],
    [{ claims: { aud: ["poolwright", "another"], azp: "another" } }, /issued to another client/],
    [{ claims: { exp: now - 60 } }, /ExpiredSignature/],
    [{ claims: { exp: undefined } }, /Missing required claim/],
    [{ claims: { nonce: "another" } }, /for another login/],
    [{ claims: { sub: "approver" } }, /describes somebody else/],
    [{ key: oidc.newKey() }, /InvalidSignature/],
    [{ header: { kid: "another" } }, /none of its keys/],
    [{ header: { alg: "none" } }, /is refused/],
    [{ header: { alg: "HS256" } }, /is refused/],
  ]) {
    provider.forgery = forgery;
    const page = await logIn("neighbour");
    assert.match(await text(page), outcome);
    await page.goto(`${url}/runs`);
    assert.equal(page.url().includes("/login"), Object.keys(forgery).length > 0);
    await page.close();
  }
  provider.forgery = null;
  assert.match(await text(await logIn("outsider")), /in no group that has a role here/);

  const lured = await visitor(browser, complaints);
  await lured.goto(`${url}/login/provider`);
  await lured.goto(`${url}/login/callback?state=another&code=another`);
  assert.match(await text(lured), /did not begin that login/);
});
