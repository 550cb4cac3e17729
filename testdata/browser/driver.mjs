// Runs the flows of the scripts beside it in one headless Chromium:  node driver.mjs CHROMIUM
// ui_browser_test.go sends it a line of JSON to start a flow, and one to answer each step that the flow asks for.
// Flows find every control by its role and label, so one without a label fails.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import { promisify } from "node:util";

const { chromium } = createRequire(`${process.env.COUNTERSIGN_TEST_CLIENTS}/`)("playwright-core");
const browser = await chromium.launch({ executablePath: process.argv[2] });
const pictures = process.env.COUNTERSIGN_TEST_SCREENSHOTS;
const awaitedAnswers = new Map(); // by the flow's id

const send = (message) => process.stdout.write(`${JSON.stringify(message)}\n`);

// watch notes what no page may ever do.
function watch(context, ports, faults) {
  context.on("weberror", (fault) => faults.push(fault.error().stack || fault.error().message));
  context.on("console", (line) => {
    if (line.type() === "error" && !line.text().includes("Failed to load resource")) faults.push(line.text());
  });
  context.on("request", (request) => {
    const { hostname, port } = new URL(request.url());
    const isOurs = ["127.0.0.1", "localhost"].includes(hostname) && ports.has(port);
    if (!isOurs) faults.push(`outside request: ${request.url()}`);
  });
  context.on("response", async (response) => {
    if (!response.url().includes("/api/")) return;
    const body = await response.text().catch(() => "");
    if (/(postgres|mysql):\/\/\w+:/.test(body)) faults.push(`a database URL in ${response.url()}`);
  });
}

function unlabelled(controls) {
  const hasLabel = (one) => one.labels?.length || one.ariaLabel || (one.matches("button") && one.textContent);
  return controls.filter((control) => !hasLabel(control)).map((control) => control.outerHTML);
}

async function inspect(page, name, { fullPage = true } = {}) {
  assert.deepEqual(await page.$$eval("input, select, textarea, button", unlabelled), [], name);
  const before = page.viewportSize();
  for (const [size, width] of Object.entries({ narrow: 390, wide: 1280 })) {
    await page.setViewportSize({ width, height: 860 });
    const fits = page.waitForFunction(() => document.documentElement.scrollWidth <= innerWidth);
    await fits.catch(() => assert.fail(`${name} overflows when ${size}`));
    for (const colorScheme of pictures ? ["dark", "light"] : []) {
      await page.emulateMedia({ colorScheme });
      await page.screenshot({ path: `${pictures}/${name}-${size}-${colorScheme}.png`, fullPage });
    }
  }
  await page.setViewportSize(before);
}

// tabOf gives what a flow gets.
function tabOf(page, job) {
  const env = Object.fromEntries(job.env.map((entry) => entry.split(/=(.*)/s, 2)));
  function step(name, argument = "") {
    send({ id: job.id, step: name, argument });
    return new Promise((resolve) => awaitedAnswers.set(job.id, resolve));
  }
  return {
    page,
    dir: job.dir,
    role: (kind, name) => page.getByRole(kind, { name, exact: typeof name === "string" }),
    sees: (text) => page.getByText(text).filter({ visible: true }).first().waitFor(),
    press: (key) => page.keyboard.press(key),
    // inspect checks the page as it stands, wide and narrow, and saves pictures if a folder is named.
    inspect: (name, options) => inspect(page, name, options),
    // run runs the command line in the workspace, and gives its output.
    run: async (...args) => (await promisify(execFile)(job.binary, args, { cwd: job.dir, env })).stdout,
    // step asks the Go test for "sql", "stop", "start" (which gives the new URL), or a step of the test's own.
    step,
    sql: (statements) => step("sql", statements),
    async newTab(url = page.url()) {
      const other = await page.context().newPage();
      await other.goto(url);
      return tabOf(other, job);
    },
    // visit goes to another server of the test's.
    visit(url) {
      job.ports.add(new URL(url).port);
      return page.goto(url);
    },
    // newPhone is someone else's browser, which shares nothing with this one.
    async newPhone(url) {
      const other = await job.newPage({ viewport: { width: 390, height: 780 }, isMobile: true, hasTouch: true });
      await other.goto(url);
      return tabOf(other, job);
    },
  };
}

// A page that polls would keep a flow waiting, so its intervals pass ten times as fast.
function hurry() {
  const { setInterval } = window;
  window.setInterval = (tick, milliseconds) => setInterval(tick, milliseconds / 10);
}

async function runFlow(job) {
  const faults = [];
  const pages = [];
  job.ports = new Set([new URL(job.url).port]);
  job.newPage = async (options) => {
    const context = await browser.newContext(options);
    context.setDefaultTimeout(30000);
    watch(context, job.ports, faults);
    await context.addInitScript(hurry);
    pages.push(await context.newPage());
    return pages.at(-1);
  };
  const page = await job.newPage({ viewport: { width: 1280, height: 860 } });
  try {
    const [script, name] = job.flow.split("/");
    const flows = await import(`./${script}.mjs`);
    await page.goto(job.url);
    await flows[name](tabOf(page, job));
  } catch (error) {
    faults.push(error.stack);
    for (const one of pages) faults.push((await one.innerText("body").catch(() => "")).slice(0, 4000));
  }
  for (const one of pages) await one.context().close();
  send({ id: job.id, result: faults.join("\n") || "passed" });
}

// One flow's stray promise, such as a route that outlives its page, must not end the others.
process.on("unhandledRejection", () => {});

for await (const line of createInterface({ input: process.stdin })) {
  const message = JSON.parse(line);
  if (message.flow) runFlow(message);
  else awaitedAnswers.get(message.id)(message.answer);
}
await browser.close();
