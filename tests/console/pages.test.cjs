// Every page of the demo, as axe judges it: by day and in the dark, wide and on a phone.
// POOLWRIGHT_PICTURES names a folder for a picture of each.
const assert = require("node:assert/strict");
const { test } = require("node:test");
const axe = require("axe-core");
const { Project, launch, visitor } = require("./support.cjs");

const SCREENS = {
  wide: { viewport: { width: 1280, height: 800 } },
  dark: { viewport: { width: 1280, height: 800 }, colorScheme: "dark" },
  phone: { viewport: { width: 360, height: 740 }, isMobile: true },
};

test("every page is accessible, fits its screen and fetches nothing from elsewhere", async (context) => {
  const [project, browser, complaints] = [new Project(), await launch(), []];
  context.after(() => Promise.all([browser.close(), project.close()]));
  const started = await project.start("serve --demo --listen 127.0.0.1:0", /Open (\S+)\/ .*?waits: (\S+)\n/s);
  const [, url, token] = started.found;

  for (const [screen, options] of Object.entries(SCREENS)) {
    const page = await visitor(browser, complaints, options);
    page.on("request", (request) => request.url().startsWith(url) || complaints.push(request.url()));
    const judge = async (name) => {
      await page.waitForLoadState();
      await page.evaluate(axe.source);
      const { violations } = await page.evaluate(() => axe.run({ preload: false }));
      complaints.push(...violations.map((it) => `${screen} ${name}: ${it.id}: ${it.nodes[0].html}`));
      const width = await page.evaluate(() => document.documentElement.scrollWidth);
      if (width > options.viewport.width) complaints.push(`${screen} ${name}: it is ${width} wide`);
      const folder = process.env.POOLWRIGHT_PICTURES;
      if (folder) await page.screenshot({ path: `${folder}/${screen}-${name}.png`, fullPage: name !== "audit" });
    };
    await page.goto(url);
    await judge("login");
    await page.getByLabel("Token").fill(token);
    await page.keyboard.press("Enter");
    await page.getByText("Unhealthy").waitFor({ timeout: 120_000 });
    await judge("clusters");
    const paths = { cluster: "/clusters/staging", audit: "/audit", quotas: "/quotas", account: "/account", missing: "/clusters/none" };
    for (const [name, path] of Object.entries({ ...paths, terminal: `/terminal/${"0".repeat(64)}`, runs: "/runs" })) {
      await page.goto(url + path);
      await judge(name);
    }
    const runs = await page.locator("td a").evaluateAll((links) => links.map((link) => link.href));
    for (const [name, address] of [["plan", runs[0]], ["ended", runs.at(-1)]]) {
      await page.goto(address);
      await judge(name);
    }
    await page.close();
  }
  assert.deepEqual(complaints, []);
});
