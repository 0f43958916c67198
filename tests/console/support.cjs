// The engine in a folder of its own, and a browser that reaches loopback alone.
const { spawn, spawnSync } = require("node:child_process");
const { once } = require("node:events");
const { mkdtempSync, rmSync, writeFileSync } = require("node:fs");
const { tmpdir } = require("node:os");
const { join } = require("node:path");
const assert = require("node:assert/strict");
const { chromium } = require("playwright-core");

const ENGINE = process.env.POOLWRIGHT_ENGINE;

class Project {
  folder = mkdtempSync(join(tmpdir(), "poolwright-console-"));
  children = [];
  env = { PATH: process.env.PATH, HOME: this.folder, XDG_CACHE_HOME: process.env.POOLWRIGHT_TEST_CACHE };

  write(name, text) {
    writeFileSync(join(this.folder, name), text);
  }

  engine(line, status = 0) {
    const ran = spawnSync(ENGINE, line.split(" "), { cwd: this.folder, env: this.env, encoding: "utf8", timeout: 120_000 });
    assert.equal(ran.status, status, `engine ${line}\n${ran.stderr}`);
    return ran;
  }

  /** Starts the engine, and returns it with the match once it has printed `pattern`. */
  async start(line, pattern) {
    const child = spawn(ENGINE, line.split(" "), { cwd: this.folder, env: this.env });
    const ended = once(child, "exit");
    this.children.push({ child, ended });
    let said = "";
    const found = await new Promise((resolve, reject) => {
      for (const stream of [child.stdout, child.stderr]) {
        stream.on("data", (data) => {
          said += data;
          if (pattern.test(said)) resolve(said.match(pattern));
        });
      }
      ended.then(() => reject(new Error(said)));
    });
    return { found, ended };
  }

  async close() {
    for (const { child, ended } of this.children) {
      child.kill();
      await ended;
    }
    rmSync(this.folder, { recursive: true });
  }
}

function launch() {
  const quiet = ["background-networking", "component-update", "sync", "quic", "gpu"];
  const loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost";
  const args = [...quiet.map((it) => `--disable-${it}`), "--no-first-run", "--no-proxy-server", loopback];
  return chromium.launch({ executablePath: "/usr/bin/chromium", args });
}

/** A page with cookies of its own. `complaints` gets its script errors and what its policy blocks. */
async function visitor(browser, complaints, options = {}) {
  const page = await (await browser.newContext(options)).newPage();
  page.on("pageerror", (error) => complaints.push(error.message));
  page.on("console", (message) => /Content Security/.test(message.text()) && complaints.push(message.text()));
  return page;
}

module.exports = { Project, launch, visitor };
