// Starts a fleet with two replicas, and opens pages on it.

import assert from "node:assert/strict";
import { execSync, spawn } from "node:child_process";
import { createServer } from "node:http";
import { request } from "node:https";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";

export const size = 16;
export const CLUSTERS = "/apis/clusterhub.dev/v1alpha1/namespaces/default/workloadclusters";
export const CORE = "/api/v1/namespaces/default";
const PREFIX = "/tools/hub/";

/** Serves a replica over HTTP/1.1 behind a path prefix, as an Ingress might. */
function serveBehindPrefix(replica) {
  const server = createServer((incoming, outgoing) => {
    if (!incoming.url.startsWith(PREFIX)) return outgoing.writeHead(404).end();
    const options = {
      method: incoming.method,
      headers: incoming.headers,
      rejectUnauthorized: false,
    };
    const passed = request(`${replica}/${incoming.url.slice(PREFIX.length)}`, options, (answer) => {
      outgoing.writeHead(answer.statusCode, answer.headers);
      answer.on("error", () => outgoing.destroy()).pipe(outgoing);
    });
    passed.on("error", () => outgoing.destroy());
    outgoing.on("close", () => passed.destroy());
    incoming.pipe(passed);
  });
  return new Promise((listening) => server.listen(0, "127.0.0.1", () => listening(server)));
}

export async function startBed(clusters = size) {
  const args = ["run", "--quiet", "--package", "testbed-programs", "--bin", "browser-bed"];
  const child = spawn("cargo", [...args, String(clusters)], { stdio: ["pipe", "pipe", "inherit"] });
  const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  const answer = async () => JSON.parse((await lines.next()).value);
  const { urls, tokens } = await answer();
  const ingress = await serveBehindPrefix(urls[0]);
  const url = `http://127.0.0.1:${ingress.address().port}${PREFIX}`;
  const executablePath =
    process.env.CHROMIUM ??
    execSync("command -v chromium || command -v google-chrome").toString().trim();
  const browser = await chromium.launch({
    executablePath,
    args: ["--disable-background-networking", "--disable-component-update"],
  });
  return {
    tokens,
    /** What a route of the REST API gives. */
    async rest(path) {
      const headers = { Authorization: `Bearer ${tokens.viewer}` };
      return (await fetch(`${url}api/v1/${path}`, { headers })).json();
    },
    /** Has the test bed do something, and gives its answer. */
    async ask(...command) {
      child.stdin.write(`${JSON.stringify(command)}\n`);
      return answer();
    },
    /** The page closes with the test, which fails if its scripts did. */
    async open(t, { account = "on-call", hash = "", context, before } = {}) {
      context ??= await browser.newContext({ viewport: { width: 1280, height: 900 } });
      const page = await context.newPage();
      const faults = watchForFaults(page, url);
      t.after(async () => {
        await context.close();
        assert.deepEqual(faults, []);
      });
      page.setDefaultTimeout(90_000);
      await before?.(page);
      await page.goto(url + hash);
      const tab = helpers(page);
      if (account) await tab.signIn(tokens[account]);
      return tab;
    },
    async close() {
      await browser.close();
      ingress.closeAllConnections();
      ingress.close();
      child.stdin.end();
    },
  };
}

function watchForFaults(page, url) {
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("console", (message) => {
    if (message.text().includes("Content Security Policy")) faults.push(message.text());
  });
  page.on("request", (sent) => sent.url().startsWith(url) || faults.push(sent.url()));
  return faults;
}

/** Waits until `read` gives something that `wanted` accepts, and gives that. */
export async function until(read, wanted) {
  for (const end = Date.now() + 90_000; ; await sleep(250)) {
    const value = await read();
    if (wanted(value)) return value;
    assert.ok(Date.now() < end, `gave up waiting; last saw ${JSON.stringify(value)}`);
  }
}

function helpers(page) {
  const find = (selector, hasText) => page.locator(selector, { hasText }).first();
  return {
    page,
    find,
    sees: (selector, text) => find(selector, text).waitFor(),
    loses: (selector, text) => find(selector, text).waitFor({ state: "detached" }),
    button: (name) => page.getByRole("button", { name, exact: true }),
    async signIn(token) {
      await page.getByLabel("Token").fill(token);
      await page.keyboard.press("Enter");
    },
    async picture(name) {
      const folder = process.env.SCREENSHOTS;
      if (folder) await page.screenshot({ path: `${folder}/${name}.png`, fullPage: true });
    },
  };
}
