// Uses the console as a newcomer would. Arguments: its URL, the receiver's, and a folder for screenshots.
import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { launch } from "./browser.js";

const [consoleUrl, receiverUrl, folder] = process.argv.slice(2);
const MARKUP = "<img src=x onerror=alert(1)>";

async function post(body, media) {
  assert.equal((await fetch(receiverUrl, { method: "POST", body, headers: { "content-type": `application/${media}` } })).status, 200);
}

const browser = await launch();
const page = await browser.newPage({ viewport: { width: 1280, height: 900 } });
const faults = [];
page.on("pageerror", (error) => faults.push(error));
page.on("request", (request) => request.url().startsWith(consoleUrl) || faults.push(request.url()));

await page.goto(consoleUrl);
await page.getByLabel("This console needs its token").fill("t0ken");
await page.keyboard.press("Enter");
await page.getByText(`OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=${receiverUrl}/v1/traces`).waitFor();

for (const name of ["pi-durable-failures", "laminar-pi-extension"]) {
  const recording = new URL(`../corpus/${name}/`, import.meta.url);
  for (const file of readdirSync(recording).filter((file) => file.endsWith(".pb")).sort()) {
    await post(readFileSync(new URL(file, recording)), "x-protobuf");
  }
}
const attributes = Object.entries({ "gen_ai.request.model": "mystery", "gen_ai.usage.input_tokens": "5", "app.tier": "gold" }).map(
  ([key, stringValue]) => ({ key, value: { stringValue } }),
);
const span = { traceId: "1".repeat(32), spanId: "1".repeat(16), name: MARKUP, attributes };
await post(JSON.stringify({ resourceSpans: [{ scopeSpans: [{ spans: [span] }] }] }), "json");

await page.getByText(MARKUP).waitFor();
await page.getByText('strip: { allow: ["app.tier"] }').waitFor();
await page.getByText('{ model: "mystery", input: 0.0, output: 0.0 }').waitFor();
assert.equal(await page.locator("img").count(), 0);

const runs = page.locator("#runs tr[data-run]");
const all = await runs.count();
await page.getByLabel("With failures").check();
assert.ok((await runs.count()) < all);
await runs.filter({ hasText: "agent/prompt" }).filter({ hasText: "done" }).first().click();
await page.locator("summary", { hasText: "agent/prompt" }).waitFor();
await page.locator("summary", { hasText: "pi.durable.submit" }).click();
await page.getByText("spanway.caller.span_id").waitFor();
assert.ok(!(await page.content()).includes("CANARY"));

for (const [colorScheme, width] of [["light", 1280], ["dark", 390]]) {
  await page.emulateMedia({ colorScheme });
  await page.setViewportSize({ width, height: 900 });
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= window.innerWidth));
  assert.ok(await page.locator("#runs").evaluate((list) => list.scrollWidth <= list.clientWidth), `a column is cut off at ${width}`);
  await page.screenshot({ path: `${folder}/console-${colorScheme}.png`, fullPage: true });
}
assert.deepEqual(faults, []);
await browser.close();
