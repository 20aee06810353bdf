// Drives the dashboard in headless Chromium, against a hub with real clusters. Run it with `npm
// test`.
// CHROMIUM names the browser, CLUSTERS the size of the fleet, and SCREENSHOTS a folder for a
// picture of each view.

import assert from "node:assert/strict";
import { execSync, spawn } from "node:child_process";
import { createInterface } from "node:readline";
import test from "node:test";
import { chromium } from "playwright-core";

const size = Number(process.env.CLUSTERS ?? 3);

test(
  "the page follows an outage without a reload, and suspends and resumes a cluster",
  { timeout: 1_800_000 },
  async (t) => {
    const profile = size > 100 ? ["--release"] : [];
    const bed = spawn(
      "cargo",
      ["run", "--quiet", ...profile, "--package", "testbed", "--bin", "browser-bed", String(size)],
      { stdio: ["pipe", "pipe", "inherit"] },
    );
    t.after(() => bed.stdin.end());
    const { url, token } = JSON.parse(
      (await createInterface({ input: bed.stdout })[Symbol.asyncIterator]().next()).value,
    );
    const executablePath =
      process.env.CHROMIUM ??
      execSync("command -v chromium || command -v google-chrome").toString().trim();
    const browser = await chromium.launch({
      executablePath,
      args: ["--disable-background-networking", "--disable-component-update"],
    });
    t.after(() => browser.close());
    const page = await browser.newPage({
      ignoreHTTPSErrors: true,
      viewport: { width: 1280, height: 900 },
    });
    page.setDefaultTimeout(90_000);
    const faults = [];
    let loads = 0;
    page.on("load", () => loads++);
    page.on("pageerror", (error) => faults.push(error.message));
    page.on(
      "console",
      (message) =>
        message.text().includes("Content Security Policy") && faults.push(message.text()),
    );
    page.on("request", (request) => request.url().startsWith(url) || faults.push(request.url()));
    const sees = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
    const picture = async (name) =>
      process.env.SCREENSHOTS &&
      page.screenshot({
        path: `${process.env.SCREENSHOTS}/${size}-${name}.png`,
        fullPage: size < 100,
      });
    const total = size.toLocaleString("en");

    await page.goto(url);
    await page.getByLabel("Token").fill("wrong");
    await page.keyboard.press("Enter");
    await sees("[role=alert]", "does not accept this token");
    await picture("sign-in");
    await page.getByLabel("Token").fill(token);
    await page.keyboard.press("Enter");
    await sees("h1", `${total} of ${total} clusters are healthy`);

    bed.stdin.write("cut south\nrefuse islands\n");
    await sees(".group", "ConnectTimeout");
    await sees(".share", "south");
    await sees(".key.parked", /parked [1-9]/);
    await picture("overview");

    await page.keyboard.press("/");
    await page.keyboard.type("store=1");
    await sees("#clusters", `1 of ${total}`);
    assert.match(page.url(), /q=store%3D1/);
    await page.locator("table a.name").press("Enter");
    await sees(".stages", "TLS failed");
    await sees("dd", /^in \d+s$/);
    await sees("dd", "0 connected, 0 released, 0 refused");
    bed.stdin.write("call 1\n");
    await sees("dd", "0 released, 1 refused");
    await sees("td", "<img src=x>");
    assert.equal(await page.locator("main img").count(), 0);
    await page.emulateMedia({ colorScheme: "dark" });
    await picture("cluster");

    await page.getByRole("button", { name: "Suspend" }).click();
    await sees(".verdict h2", "Suspended");
    bed.stdin.write("restore south\n");
    await page.getByRole("button", { name: "Resume" }).click();
    await sees(".verdict h2", "Healthy");

    await page.setViewportSize({ width: 375, height: 800 });
    const fits = () => page.evaluate(() => document.documentElement.scrollWidth <= innerWidth);
    assert.ok(await fits());
    await page.getByText("All clusters").click();
    await sees("h2", "Fleet");
    assert.ok(await fits());
    bed.stdin.end();
    await sees("[role=alert]", "No connection to the hub");
    await picture("phone-offline");
    assert.deepEqual([loads, faults], [1, []]);
  },
);
