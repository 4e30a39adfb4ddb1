// The console. Everything that comes from a span enters the page as a text node, never as markup.

/**
 * @typedef {{id: string, name: string, service: ?string, session: ?string, caller: ?string, start: number,
 *   duration: number, input: number, output: number, cost: number, unpriced: number, models: string[],
 *   status: string, failures: number}} Run
 * @typedef {Record<string, unknown>} Attributes
 * @typedef {{depth: number, label: string, name: string, trace: string, id: string, start: number,
 *   duration: number, failed: boolean, attributes: Attributes, resource: Attributes,
 *   events: {name: string, attributes: Attributes}[]}} Row
 * @typedef {{lines: {service: string, model: string, unpriced: number}[], points: [number, number, number][]}} Spend
 * @typedef {{pipeline: string, exporter: string, destination: string, delivered: number, queued: number,
 *   set_aside: number, dropped: number, lag_seconds: number, last_error: ?string, is_failing: boolean}} Exporter
 * @typedef {{tracesUrl: string, receivers: {name: string, spans: number}[], exporters: Exporter[], spend: Spend,
 *   removed: {key: string, reason: string, count: number}[], removedIsEstimate: boolean}} Status
 * @typedef {Node | string} Child
 */

const COLOURS = ["#3b78d8", "#e08a2b", "#3aa06a", "#b45fc4", "#d4566b", "#2ba3b5", "#8a8f98"];
const COLUMNS = 60;
const REFRESH_MS = 2000;

/** @type {{runs: Run[], status: ?Status, chosen: ?Run, counts: Map<string, number>, countedAt: number}} */
const state = { runs: [], status: null, chosen: null, counts: new Map(), countedAt: 0 };

/** @param {string} id */
const byId = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/** @param {string} tag @param {string} className @param {...Child} children */
function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

/** @param {HTMLElement} node @param {Partial<CSSStyleDeclaration>} style */
function styled(node, style) {
  Object.assign(node.style, style);
  return node;
}

/** Leaves what has not changed alone, so that a selection survives. @param {string} id @param {...Child} children */
function show(id, ...children) {
  const [place, next] = [byId(id), element("div", "", ...children)];
  if (!place.firstChild?.isEqualNode(next)) place.replaceChildren(next);
}

/** A heading that begins with # is that of numbers. @param {string[]} headings @param {Child[][]} rows */
function table(headings, rows) {
  const kind = headings.map((heading) => (heading.startsWith("#") ? "number" : ""));
  const head = element("tr", "", ...headings.map((text, at) => element("th", kind[at], text.replace("#", ""))));
  return element("table", "", head, ...rows.map((row) => element("tr", "", ...row.map((cell, at) => element("td", kind[at], cell)))));
}

/** @param {number} number */
const count = (number) => Math.round(number).toLocaleString("en-US");
/** @param {number} amount */
const dollars = (amount) => `$${amount.toFixed(amount >= 1 ? 2 : amount >= 0.001 || amount === 0 ? 4 : 6)}`;
/** @param {number} ms */
const duration = (ms) => (ms < 1000 ? `${Math.round(ms)} ms` : ms < 120000 ? `${(ms / 1000).toFixed(2)} s` : `${(ms / 60000).toFixed(1)} min`);
/** @param {number} ms */
const clock = (ms) => new Date(ms).toLocaleString([], Math.abs(Date.now() - ms) < 864e5 ? { timeStyle: "short" } : { dateStyle: "short", timeStyle: "short" });

/** @param {string} path @returns {Promise<any>} */
async function get(path) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(`api/${path}`, { headers: token ? { authorization: `Bearer ${token}` } : {} });
  byId("sign-in").hidden = response.status !== 401;
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** @param {string} id @param {string} all @param {string[]} values */
function offer(id, all, values) {
  const select = byId(id);
  const options = ["", ...new Set([...values, select.value].filter(Boolean).sort())];
  if (select.childElementCount === options.length || document.activeElement === select) return;
  select.replaceChildren(...options.map((value) => new Option(value || all, value, false, value === select.value)));
}

function showRuns() {
  offer("service", "All services", state.runs.map((run) => run.service ?? ""));
  offer("model", "All models", state.runs.flatMap((run) => run.models));
  const [service, model, session] = ["service", "model", "session"].map((id) => byId(id).value);
  const runs = state.runs.filter(
    (run) =>
      (!service || run.service === service) &&
      (!model || run.models.includes(model)) &&
      (run.session ?? "").includes(session) &&
      (!byId("failed").checked || run.failures > 0 || !["done", "running"].includes(run.status)),
  );
  const headings = ["Started", "Run", "Status", "Service", "Caller", "Session", "#Duration", "#Tokens in / out", "#Cost"];
  const list = table(headings, runs.map(runCells));
  runs.forEach((run, at) => {
    const row = /** @type {HTMLElement} */ (list.children[at + 1]);
    Object.assign(row, { tabIndex: 0, className: run.id === state.chosen?.id ? "chosen" : "" });
    row.dataset.run = run.id;
  });
  show("runs", runs.length ? list : element("p", "", state.runs.length ? "No run matches." : "No runs yet."));
}

/** @param {Run} run @returns {Child[]} */
function runCells(run) {
  const tone = { done: "good", running: "faint" }[run.status] ?? "bad";
  const failures = run.failures && tone !== "bad" ? element("span", "bad", ` · ${run.failures} failed`) : "";
  const cost = run.unpriced ? `${run.cost ? `${dollars(run.cost)} + ` : ""}unpriced` : dollars(run.cost);
  const facts = [run.service, run.caller, run.session].map((fact) => Object.assign(element("span", "", fact ?? "–"), { title: fact ?? "" }));
  const status = element("span", tone, run.status, failures);
  return [run.start ? clock(run.start) : "–", run.name, status, ...facts, duration(run.duration), `${count(run.input)} / ${count(run.output)}`, cost];
}

/** @param {Event} event */
async function openRun(event) {
  const id = /** @type {HTMLElement} */ (event.target).closest("tr")?.dataset.run;
  const run = state.runs.find((candidate) => candidate.id === id);
  if (!run) return;
  state.chosen = run;
  showRuns();
  /** @type {Row[]} */
  const rows = await get(`runs/${run.id}`).catch(() => []);
  const total = Math.max(1, ...rows.map((row) => row.start + row.duration));
  byId("run-title").textContent = `${run.name} · run ${run.id}`;
  const hint = rows.length ? "Open a span to see its attributes as they left." : "Newer spans have taken its place in memory.";
  byId("waterfall").replaceChildren(...rows.map((row) => waterfallRow(row, total)), element("p", "", hint));
  byId("run-section").hidden = false;
  byId("run-section").scrollIntoView({ block: "nearest" });
}

/** @param {Row} row @param {number} total */
function waterfallRow(row, total) {
  const [cost, input] = [row.attributes["gen_ai.usage.cost_usd"], row.attributes["gen_ai.usage.input_tokens"]];
  const isTool = row.attributes["gen_ai.operation.name"] === "execute_tool";
  const kind = row.failed ? "failed" : isTool ? "tool" : typeof input === "number" ? "call" : "";
  const bar = styled(element("span", `bar ${kind}`), { marginLeft: `${(row.start / total) * 100}%`, width: `${(row.duration / total) * 100}%` });
  const label = styled(element("span", row.failed ? "bad" : "", row.label), { paddingLeft: `${Math.min(row.depth, 12) * 12}px` });
  const notes = [row.failed && row.attributes["error.type"], typeof cost === "number" && dollars(cost), duration(row.duration)];
  const summary = element("summary", "", label, element("span", "track", bar), element("span", "number faint", notes.filter(Boolean).join(" · ")));
  const events = row.events.map((event) => [`event ${event.name}`, event.attributes]);
  const facts = [["name", row.name], ["trace", row.trace], ["span", row.id], ...Object.entries(row.attributes), ...events, ["resource", row.resource]];
  const terms = facts.flatMap(([key, value]) => [element("dt", "", String(key)), element("dd", "", JSON.stringify(value))]);
  return element("details", "", summary, element("dl", "", ...terms));
}

/** @param {Spend} spend */
function showSpend({ lines, points }) {
  const minutes = Number(byId("period").value);
  const first = Math.floor(Date.now() / 60000) - minutes + 1;
  const group = byId("group").value === "service" ? "service" : "model";
  const recent = points.filter(([minute]) => minute >= first).map(([minute, line, cost]) => ({ minute, name: lines[line][group] || "(none)", cost }));
  /** @type {Map<string, number>} */
  const totals = new Map();
  recent.forEach(({ name, cost }) => totals.set(name, (totals.get(name) ?? 0) + cost));
  const names = [...totals].sort((a, b) => b[1] - a[1]).map(([name]) => name);
  /** @param {string} name */
  const shade = (name) => Math.min(names.indexOf(name), COLOURS.length - 1);
  const columns = Array.from({ length: COLUMNS }, () => COLOURS.map(() => 0));
  recent.forEach(({ minute, name, cost }) => (columns[Math.min(COLUMNS - 1, Math.floor(((minute - first) * COLUMNS) / minutes))][shade(name)] += cost));
  /** @param {number[]} amounts */
  const sum = (amounts) => amounts.reduce((a, b) => a + b, 0);
  const highest = Math.max(...columns.map(sum));
  const bars = columns.map((costs, at) => {
    const parts = costs.map((cost, colour) => styled(element("span", ""), { height: `${(cost / highest) * 100}%`, background: COLOURS[colour] }));
    return Object.assign(element("span", "column", ...parts), { title: `${clock((first + (at * minutes) / COLUMNS) * 60000)}: ${dollars(sum(costs))}` });
  });
  const legend = names.map((name) => element("span", "", styled(element("span", "swatch"), { background: COLOURS[shade(name)] }), `${name} ${dollars(totals.get(name) ?? 0)}`));
  /** @param {...string} texts */
  const axis = (...texts) => element("div", "axis", ...texts.map((text) => element("span", "", text)));
  const top = axis(`${dollars(highest)} in ${minutes / COLUMNS} min`, `Total ${dollars(sum([...totals.values()]))}`);
  const chart = [top, element("div", "chart", ...bars), axis(clock(first * 60000), "now"), element("div", "legend", ...legend)];
  show("spend", ...(highest > 0 ? chart : [element("p", "", "Nothing was spent in this period.")]));

  const unpriced = lines.filter((line) => line.unpriced > 0);
  const rates = [...new Set(unpriced.map((line) => `      - { model: ${JSON.stringify(line.model)}, input: 0.0, output: 0.0 }`))];
  const why = `Calls with no price: ${count(sum(unpriced.map((line) => line.unpriced)))}. Fill in the dollars per million tokens:`;
  show("unpriced", ...(rates.length ? [element("p", "bad", why), element("pre", "", ["processors:\n  usage:\n    prices:", ...rates].join("\n"))] : []));
}

/** @param {Status} status */
function showRemoved({ removed, removedIsEstimate }) {
  /** @param {Status["removed"][number]} entry */
  const remedy = ({ key, reason }) => {
    if (reason === "listed in deny") return "take it out of strip.deny";
    // A glob never lets known content through.
    if (reason === "known content" && key.includes("*")) return element("code", "", "strip: { keep: [messages, tools] }");
    return key.startsWith("(") ? "" : element("code", "", `strip: { allow: [${JSON.stringify(key)}] }`);
  };
  const order = removed.toSorted((a, b) => Number(a.reason === "known content") - Number(b.reason === "known content") || b.count - a.count);
  const rows = order.map((entry) => [entry.key, entry.reason, count(entry.count), remedy(entry)]);
  show("removed", rows.length ? table(["Key", "Why", removedIsEstimate ? "#Times (estimate)" : "#Times", "To keep it"], rows) : element("p", "", "Nothing so far."));
}

/** @param {Status} status */
function showPipeline({ receivers, exporters }) {
  const seconds = (Date.now() - state.countedAt) / 1000;
  const rates = receivers.map(({ name, spans }) => [name, count(spans), ((spans - (state.counts.get(name) ?? spans)) / seconds).toFixed(1)]);
  Object.assign(state, { counts: new Map(receivers.map(({ name, spans }) => [name, spans])), countedAt: Date.now() });
  show("receivers", ...(rates.length ? [table(["Receiver", "#Spans accepted", "#Spans a second"], rates.sort())] : []));
  const rows = exporters.map((own) => [
    `${own.pipeline} → ${own.exporter}`,
    own.destination,
    ...[own.delivered, own.queued, own.set_aside, own.dropped].map(count),
    duration(own.lag_seconds * 1000),
    element("span", own.is_failing ? "bad" : "faint", own.last_error ?? "none"),
  ]);
  show("exporters", table(["Exporter", "Destination", "#Delivered", "#Backlog", "#Set aside", "#Dropped", "#Lag", "Last error"], rows));
}

async function refresh() {
  try {
    /** @type {[Status, Run[]]} */
    const [status, runs] = await Promise.all([get("status"), get("runs")]);
    Object.assign(state, { status, runs });
    byId("welcome").hidden = status.receivers.some(({ spans }) => spans > 0);
    show("variable", `OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=${status.tracesUrl}`);
    showRuns();
    showSpend(status.spend);
    showRemoved(status);
    showPipeline(status);
    const failing = status.exporters.filter((own) => own.is_failing).map((own) => own.exporter);
    byId("notice").textContent = failing.length ? `Not delivering to ${failing.join(", ")}` : "";
  } catch (error) {
    byId("notice").textContent = error instanceof TypeError ? "spanway is not answering" : String(error);
  }
}

["service", "model", "session", "failed"].forEach((id) => byId(id).addEventListener("input", showRuns));
["period", "group"].forEach((id) => byId(id).addEventListener("input", () => state.status && showSpend(state.status.spend)));
byId("runs").addEventListener("click", openRun);
byId("runs").addEventListener("keydown", (event) => event.key === "Enter" && openRun(event));
byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("token").value.trim());
  refresh();
});
setInterval(() => document.hidden || refresh(), REFRESH_MS);
refresh();
