// One night, as the command line, REST, the browser and the messages report it. It has a fleet of
// its own, so that nothing else is in the history.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { CLUSTERS, size, startBed, until } from "./bed.js";

const ALL_HEALTHY = `${size} of ${size} clusters are healthy`;
const SOUTH = ["store-1", "store-9"];

let bed;
before(async () => (bed = await startBed()), { timeout: 1_800_000 });
after(() => bed.close());

const texts = async () => (await bed.ask("messages")).map(({ text }) => text);
const told = (words) => until(texts, (all) => all.some((text) => text.includes(words)));

test("a night blames only the sites that were down, and all four reports agree", async (t) => {
  const { page, sees, loses, picture } = await bed.open(t, { hash: "#since=15m" });
  await sees("h1", ALL_HEALTHY);
  await until(
    async () => (await bed.ask("GET", CLUSTERS)).items.map(({ status }) => status?.replica),
    (owners) => new Set(owners).size === 2 && !owners.includes(undefined),
  );

  await bed.ask("cut", "management");
  await bed.ask("cut", "all");
  await sees("[role=alert]", "Some clusters are unobserved, and the fault is the hub's own");
  await sees("h1", `of ${size} clusters are unobserved`);
  await sees("tr .badge", "Unobserved");
  await picture("own-fault");
  // The fault outlasts the bed's --notify-after of 10 s, from when the hub has noticed it.
  await sleep(14_000);
  await bed.ask("restore", "management");
  await bed.ask("restore", "all");
  await told("observes its clusters again");
  await loses("[role=alert] div");
  await sees("h1", ALL_HEALTHY);

  await bed.ask("clock", "+1d");
  await bed.ask("refuse", "south");
  await told("2 clusters are unreachable: ConnectionRefused (region=south: 2 of 2)");
  await bed.ask("clock", "+0");
  await bed.ask("restore", "south");
  await bed.ask("page", 4);
  await told("default/store-4 is unreachable: NotReady");
  await bed.ask("unpage", 4);
  await told("default/store-4 is back");

  const aboutClusters = (await texts()).filter((text) => !text.startsWith("The hub's replica"));
  assert.deepEqual(aboutClusters, [
    "2 clusters are unreachable: ConnectionRefused (region=south: 2 of 2)",
    "2 clusters are back (region=south: 2 of 2)",
    "default/store-4 is unreachable: NotReady",
    "default/store-4 is back",
  ]);

  const report = await bed.rest("report?since=15m");
  const down = report.items.filter(({ outages }) => outages > 0);
  assert.deepEqual(down.map(({ name }) => name).sort(), ["store-1", "store-4", "store-9"]);
  const printed = await bed.ask(
    "clusterhub",
    "outages",
    "--since=15m",
    "--token",
    bed.tokens.viewer,
  );
  assert.match(printed, new RegExp(`^3 of ${size} clusters had outages`));
  await page.evaluate(() => (location.hash = "#tab=outages&since=15m&by=region"));
  await sees("h1", `3 of ${size} clusters had outages`);
  await sees("tr[data-key=south]", "2 of 2");
  for (const { name, outages, downSeconds, reason } of down) {
    assert.equal(outages, 1);
    assert.equal(reason, SOUTH.includes(name) ? "ConnectionRefused" : "NotReady");
    assert.ok(downSeconds >= 10 && downSeconds < 60, `${name} was down for ${downSeconds} s`);
    assert.match(printed, new RegExp(`${name} +1 +${downSeconds}s .* ${reason}\\n`));
    const row = `tr[data-key='default/${name}']`;
    await sees(`${row} [data-label=Down]`, `${downSeconds}s`);
    await sees(`${row} [data-label=Reason]`, reason);
  }
  await picture("night");
});
