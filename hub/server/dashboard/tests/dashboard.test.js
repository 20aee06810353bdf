// The dashboard in a real browser, behind a path prefix, on a hub with two replicas. The tests share
// one fleet, and each leaves it healthy.
// CHROMIUM names the browser, and SCREENSHOTS a folder for a picture of each page.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { CLUSTERS, CORE, size, startBed } from "./bed.js";

const total = size.toLocaleString("en");
const inRegion = size / 8;
const ALL_HEALTHY = `${total} of ${total} clusters are healthy`;
const STORE_1 = "#namespace=default&cluster=store-1";
const SETS = CLUSTERS.replace("workloadclusters", "manifestsets");
const NODE_STATUS = "/api/v1/nodes/node-0/status";

let bed;
before(async () => (bed = await startBed()), { timeout: 1_800_000 });
after(() => bed.close());

async function openHealthy(t, options) {
  await bed.ask("restore", "all");
  const tab = await bed.open(t, options);
  await tab.sees("h1", ALL_HEALTHY);
  return tab;
}

const readiness = (status) => ({
  status: {
    conditions: [
      {
        type: "Ready",
        status,
        lastTransitionTime: new Date(Date.now() - 300_000),
        reason: "KubeletNotReady",
        message: "PLEG is not healthy",
      },
      { type: "DiskPressure", status: status === "True" ? "False" : "True" },
    ],
  },
});

test("an outage, a window and a handover reach every page, at both widths", async (t) => {
  const { page, sees, find, picture } = await openHealthy(t, { hash: "#since=15m" });
  const planned = {
    spec: { maintenance: { until: "2099-01-01T00:00:00Z", note: "<b>router</b>" } },
  };
  await bed.ask("PATCH", `${CLUSTERS}/store-2`, planned);
  await bed.ask("cut", "south");
  await bed.ask("refuse", "islands");
  await sees("h1", `${2 * inRegion - 1} of ${total} clusters are unreachable`);
  await sees(".flags a", "1 offline as expected");
  await bed.ask("stop", 1);
  await bed.ask("start", 1);
  await bed.ask("PATCH", NODE_STATUS, readiness("False"));
  await sees("tr .tag", "nodes not ready");
  await page.locator(".timeline rect.down:not([height='0'])").first().waitFor();

  const pages = [
    ["fleet", "#since=15m", "tr .strip rect.down"],
    ["outages", "#tab=outages&since=15m&by=region", "tr .strip rect.expected"],
    ["sets", "#tab=sets", "a.name"],
    ["set", "#tab=sets&namespace=default&set=prices", "a.name"],
    ["cluster", `${STORE_1}&since=15m`, ".wide rect.down"],
    ["nodes", "#namespace=default&cluster=store-0&since=15m", ".wide rect"],
  ];
  for (const width of [1280, 375]) {
    await page.setViewportSize({ width, height: 900 });
    for (const [name, hash, landmark] of pages) {
      await page.evaluate((to) => (location.hash = to), hash);
      await sees(landmark);
      const overflowing = await page.evaluate(() =>
        [document.documentElement, ...document.querySelectorAll(".card, td > div")]
          .filter((element) => element.scrollWidth > element.clientWidth + 1)
          .map((element) => element.textContent.slice(0, 40)),
      );
      assert.deepEqual(overflowing, [], `${name} at ${width}`);
      await picture(`${name}-${width}`);
    }
  }
  await sees("td", "KubeletNotReady: PLEG is not healthy");
  await sees("td .tag", "DiskPressure");
  await sees("td", "<img src=x>");
  assert.equal(await page.locator("main img").count(), 0);

  await page.evaluate((to) => (location.hash = to), STORE_1);
  await sees(".stages", "TLS failed");
  await bed.ask("call", 1);
  await sees("dd", "0 released, 1 refused");
  await sees("td", "ongoing");
  await bed.ask("restore", "all");
  await find("td", "ongoing").waitFor({ state: "detached" });
  const outages = page.locator("[data-key='Availability, '] tbody tr");
  assert.equal(await outages.count(), 1, "the handover divided the outage");
  await bed.ask("PATCH", NODE_STATUS, readiness("True"));
  await bed.ask("PATCH", `${CLUSTERS}/store-2`, { spec: { maintenance: null } });
});

test("parked work is counted at both replicas, and a chart that stops says so", async (t) => {
  const { page, sees } = await openHealthy(t);
  await bed.ask("refuse", "all");
  await sees("h1", `${total} of ${total} clusters are unreachable`);
  await page.waitForFunction(() => {
    const cells = [...document.querySelectorAll("td[data-label=Parked]")];
    const sum = cells.reduce((sum, cell) => sum + Number(cell.textContent), 0);
    return sum > 0 && Number(document.querySelector(".key.parked b")?.textContent) >= sum;
  });
  await page.route("**/work", (route) => route.abort());
  await sees("[data-key=Work] .tag", "not updated for");
});

test("ages follow the hub's clock, whatever the browser's says", async (t) => {
  const before = (page) => page.clock.setSystemTime(Date.now() + 3 * 86_400_000);
  const { find } = await openHealthy(t, { before });
  assert.match(await find("td[data-label=Since]").textContent(), /^(\d+m )?\d+s$/);
});

test("a set is not green while its source is broken or a cluster is behind", async (t) => {
  const { page, sees, loses, find } = await openHealthy(t);
  const source = `${CORE}/configmaps/prices`;
  const { data } = await bed.ask("GET", source);
  await page.evaluate((to) => (location.hash = to), STORE_1);
  const row = "[data-key=ManifestSets] tr";
  await sees(`${row} .badge.Healthy`, "Applied");
  await bed.ask("PATCH", source, { data: { "all.yaml": "kind: [" } });
  await sees(`${row} .badge.Unreachable`);
  await sees(".tabs", "1 failing");
  await find(`${row} a`).click();
  await sees(".verdict p", "all.yaml");

  await bed.ask("refuse", "south");
  await page.goBack();
  await sees(".verdict h2", "Unreachable");
  await bed.ask("PATCH", source, { data: { "all.yaml": data["all.yaml"].replace('"1"', '"2"') } });
  await sees(`${row} .badge`, /Behind|Waiting/);
  await loses(`${row} .badge.Healthy`);
});

test("a deleted Secret shows while its cluster is still healthy", async (t) => {
  const { sees, find } = await openHealthy(t);
  const { data } = await bed.ask("GET", `${CORE}/secrets/store-3`);
  await bed.ask("DELETE", `${CORE}/secrets/store-3`);
  await sees(".flags", "1 with a broken registration");
  await find("tr[data-key='default/store-3']", "SecretNotFound").locator("a").click();
  await sees(".problem", "does not exist");
  const lost = { apiVersion: "clusterhub.dev/v1alpha1", kind: "WorkloadCluster" };
  const spec = { secretRef: { name: "missing" } };
  await bed.ask("POST", CLUSTERS, { ...lost, metadata: { name: "lost" }, spec });
  await find("a", "All clusters").click();
  await sees(".flags", "2 with a broken registration");
  await bed.ask("DELETE", `${CLUSTERS}/lost`);
  await bed.ask("POST", `${CORE}/secrets`, { metadata: { name: "store-3" }, data });
});

test("a set is green only if its workloads are known to be healthy", async (t) => {
  const { page, sees } = await openHealthy(t);
  const labels = { app: "agent" };
  const template = { metadata: { labels }, spec: { containers: [{ name: "a", image: "a" }] } };
  const spec = { selector: { matchLabels: labels }, template };
  const daemonSet = { apiVersion: "apps/v1", kind: "DaemonSet", metadata: { name: "a" }, spec };
  const data = { "all.yaml": JSON.stringify(daemonSet) };
  await bed.ask("POST", `${CORE}/configmaps`, { metadata: { name: "agent" }, data });
  await bed.ask("refuse", "south");
  await sees("tr[data-key='default/store-9']", "Unreachable");
  const stores = { agent: "3", nowhere: "none", waiting: "9" };
  for (const [name, store] of Object.entries(stores)) {
    const sources = [{ kind: "ConfigMap", name: "agent" }];
    await bed.ask("POST", SETS, {
      apiVersion: "clusterhub.dev/v1alpha1",
      kind: "ManifestSet",
      metadata: { name },
      spec: { sources, clusterSelector: { matchLabels: { store } } },
    });
  }
  await page.evaluate(() => (location.hash = "#tab=sets"));
  await sees("tr[data-key='default/agent']", /Not healthy.*store-3/);
  await sees("tr[data-key='default/nowhere']", "Selects no cluster");
  await sees("tr[data-key='default/prices']", /not known for store-1/);
  assert.equal(await page.locator("tr .badge.Healthy").count(), 0);
  await page.evaluate(() => (location.hash = "#namespace=default&cluster=store-9"));
  await sees("[data-key=ManifestSets] tr[data-key=waiting]", "the cluster is Unreachable");
  for (const name of Object.keys(stores)) await bed.ask("DELETE", `${SETS}/${name}`);
});

test("maintenance is started and ended on the page, and a probe has a result", async (t) => {
  const { page, sees, loses, find, button } = await openHealthy(t);
  await page.evaluate((to) => (location.hash = to), STORE_1);
  await page.getByLabel("Length of the maintenance").selectOption("4h");
  await page.getByLabel("Note").fill("new router");
  await button("Probe now").click();
  await sees("[role=status]", "The probe passed");
  await button("Start maintenance").click();
  await sees("dd", "new router");
  await sees("dd", /in (3h 59m|4h 0m)/);
  await find("a", "All clusters").click();
  await page.getByLabel("Search").fill("maintenance");
  await sees("#clusters .muted", /^1 of/);
  await find("tr[data-key='default/store-1']", "maintenance").locator("a").click();
  await bed.ask("refuse", "south");
  await sees(".verdict h2", "Unreachable, as expected");
  await button("Probe now").click();
  await sees("[role=status]", "The probe failed: TCP");
  await button("End maintenance").click();
  await loses(".verdict h2 .tag", "maintenance");
});

test("the table of outages says when each began, and can be searched and sorted", async (t) => {
  const { page, sees, find } = await openHealthy(t);
  await bed.ask("refuse", "hills");
  await page.evaluate(() => (location.hash = "#tab=outages"));
  assert.equal(await page.getByLabel("Period").inputValue(), "24h");
  await sees("tr[data-key='default/store-6'] [data-label='Last began']", /\d:\d\d.*ongoing/);
  await page.getByLabel("Search").fill("region=hills");
  const rows = "[data-key='Down or unobserved'] tbody tr";
  assert.equal(await page.locator(rows).count(), inRegion);
  await find("th a", "Cluster").click();
  await sees(`${rows}:first-child`, "store-6");
  await find("th a", "Cluster").click();
  await sees(`${rows}:first-child`, "store-14");
});

test("focus stays on its cluster while the rows move", async (t) => {
  const { page, sees, find } = await openHealthy(t);
  await find("tr[data-key='default/store-4'] a").focus();
  const focused = () => page.evaluate(() => document.activeElement.textContent);
  await bed.ask("refuse", "plain");
  await sees("tbody tr:first-child", "Unreachable");
  assert.equal(await focused(), "default/store-4");
  await bed.ask("refuse", "west");
  await sees("tbody tr:first-child", "store-4");
  assert.equal(await focused(), "default/store-4");
});

test("a slow double click suspends once, and a refused action is reported", async (t) => {
  const { page, sees, button } = await openHealthy(t);
  await page.evaluate((to) => (location.hash = to), STORE_1);
  const actions = [];
  page.on(
    "request",
    (sent) => sent.method() === "POST" && actions.push(sent.url().split("/").pop()),
  );
  const { x, y } = await button("Suspend").boundingBox();
  await page.mouse.dblclick(x + 9, y + 9);
  await sees(".verdict h2", "Suspended");
  await page.mouse.click(x + 9, y + 9);
  await button("Resume").click();
  await sees(".verdict h2", "Healthy");
  assert.deepEqual(actions, ["suspend", "resume"]);

  const viewer = await bed.open(t, { account: "viewer", hash: STORE_1 });
  await viewer.sees(".verdict h2", "Healthy");
  // No later refresh can be what shows it.
  await viewer.page.route("**/clusters/default/store-1", () => {});
  await viewer.button("Suspend").click();
  await viewer.sees(
    "[role=alert]",
    "Could not suspend default/store-1: you may not create workloadclusters/suspend",
  );
  await viewer.button("Dismiss").click();
  await viewer.loses("[role=alert] div");
});

test("a wrong token is cleared, and a sign-in that gets no answer keeps the form", async (t) => {
  const { page, sees, signIn, button, picture } = await bed.open(t, { account: null });
  await signIn("wrong");
  await sees("[role=alert]", "does not accept this token");
  assert.equal(await page.getByLabel("Token").inputValue(), "");
  assert.equal(await page.evaluate(() => sessionStorage.length), 0);
  await picture("sign-in");
  await page.route("**/api/**", (route) => route.abort());
  await signIn("unanswered");
  await sees("[role=alert]", "could not check the token");
  await sees("h2", "Sign in");
  await page.unroute("**/api/**");
  await signIn(bed.tokens.viewer);
  await sees("header .badge.Healthy", "Live");
  await page.evaluate((to) => (location.hash = to), STORE_1);
  await button("Sign out").click();
  await page.waitForFunction(() => document.activeElement.labels?.[0]?.textContent === "Token");
  assert.doesNotMatch(page.url(), /store/);
});

test("what a caller saw goes with their rights or their token", async (t) => {
  const leaver = await openHealthy(t, { account: "leaver" });
  const expiring = await openHealthy(t, { account: "expiring" });
  await bed.ask("DELETE", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/leaver");
  await bed.ask("DELETE", `${CORE}/serviceaccounts/expiring`);
  await leaver.sees("h2", "No clusters for this token");
  await expiring.sees("h2", "Sign in");
  // The next user has no rights, and must not be shown the last one's clusters meanwhile.
  await expiring.page.route("**/api/v1/clusters", () => {});
  await expiring.signIn(bed.tokens.leaver);
  await expiring.sees("main", "Connecting to the hub");
  assert.doesNotMatch(await expiring.page.content(), /store-/);
});

test("search takes label selectors, and the summary's links are exact", async (t) => {
  const { page, sees, find } = await openHealthy(t);
  const finds = async (query, count) => {
    await page.getByLabel("Search").fill(query);
    assert.equal(await find("#clusters .muted").textContent(), `${count} of ${total}`, query);
  };
  await finds("34", 0);
  await finds("1.34", size);
  await finds("1.3", 0);
  await finds("region != north", size - inRegion);
  await finds("region in (north, south),store!=0", 2 * inRegion - 1);
  await finds("region notin (north) !zone store-15", 1);
  await finds("region in (north", 0);
  await sees(".empty", "is not like key=value");

  await bed.ask("refuse", "all");
  await sees("h1", `${total} of ${total} clusters are unreachable`);
  assert.equal(await page.locator(".share").count(), 8);
  await page.getByLabel("Label to group by").selectOption("store");
  await find("a", `Show all ${total}`).click();
  await sees(".share[data-key='store=15']");
  await find(".share[data-key='store=1'] a").click();
  await sees("#clusters .muted", new RegExp(`^1 of ${total}$`));
  assert.equal(await page.evaluate(() => document.activeElement.textContent), "Clusters");
  await finds("unreachable", size);
});

test("Back undoes a search and a choice, and returns to the same place", async (t) => {
  const { page, sees, find } = await openHealthy(t);
  await page.keyboard.press("/");
  await page.keyboard.type("store-1");
  await page.getByLabel("State", { exact: true }).selectOption("Invalid");
  await sees("#clusters .muted", `0 of ${total}`);
  await page.goBack();
  await sees("tr[data-key='default/store-1']");
  assert.equal(await page.getByLabel("State", { exact: true }).inputValue(), "");
  await page.goBack();
  await sees("#clusters .muted", `${total} of ${total}`);
  assert.equal(await page.getByLabel("Search").inputValue(), "");

  await sees("tr[data-key='default/store-15'] .strip");
  const link = find("tr[data-key='default/store-15'] a");
  await link.focus();
  const top = await page.evaluate(() => scrollY);
  assert.ok(top > 0);
  await page.keyboard.press("Enter");
  await sees("h1", "store-15");
  await page.goBack();
  await link.waitFor();
  const place = () => [scrollY, document.activeElement.textContent];
  assert.deepEqual(await page.evaluate(place), [top, "default/store-15"]);
});

test("eight tabs load over HTTP/1.1, and the last follows an outage", async (t) => {
  let tab = await openHealthy(t);
  for (let count = 1; count < 8; count++) {
    tab = await bed.open(t, { context: tab.page.context() });
    await tab.sees("h1", ALL_HEALTHY);
  }
  await bed.ask("refuse", "north");
  await tab.sees("h1", `${inRegion} of ${total} clusters are unreachable`);
});

test("10,000 clusters make a page of bounded size that can be searched", async (t) => {
  const multiply = async (route) => {
    const { items } = await (await route.fetch()).json();
    const copy = (_, index) => ({ ...items[index % items.length], name: `copy-${index}` });
    await route.fulfill({ json: { items: Array.from({ length: 10_000 }, copy) } });
  };
  const before = (page) => page.route("**/api/v1/clusters", multiply);
  const { page, sees, find } = await bed.open(t, { before });
  await sees("#clusters .muted", /of 10,0\d\d$/);
  assert.ok((await page.locator("main *").count()) < 6000);
  const redraw = await page.evaluate(() => {
    const start = performance.now();
    for (let count = 0; count < 10; count++) dispatchEvent(new PopStateEvent("popstate"));
    return (performance.now() - start) / 10;
  });
  t.diagnostic(`a redraw takes ${Math.round(redraw)} ms`);
  await page.getByLabel("Search").fill("copy-9999");
  await sees("#clusters .muted", /^1 of/);
  await page.evaluate(() => (location.hash = "#sort=-Cluster&q=copy-2"));
  await sees("tbody tr:first-child a", /copy-2$/);
  await find(".pager a", "Next").click();
  await sees(".pager", "Page 2");
  const top = await find("[data-key=Clusters] h2").boundingBox();
  assert.ok(top.y >= 0 && top.y < 200, `the list's top is at ${top.y}`);
});

test("a management outage shows, also after a restart, and so does a lost hub", async (t) => {
  const { sees, loses, find } = await openHealthy(t);
  await bed.ask("refuse", "management");
  await sees("[role=alert]", "cannot reach its management cluster");
  await loses("header .badge.Healthy");
  await bed.ask("kill", 0);
  await sees("[role=alert]", "No connection to the hub");
  await sees(".alert", "What you see is");
  assert.doesNotMatch(await find("[role=alert]").textContent(), /\ds old/);
  await bed.ask("start", 0, "--auth=none");
  await sees("h2", "The clusters are not known");
  await sees("header .badge", "Not live");
  await bed.ask("restore", "management");
  await sees("h1", ALL_HEALTHY);
  await sees("header .badge.Healthy", "Live");
});
