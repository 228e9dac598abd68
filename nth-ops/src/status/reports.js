// Draws /api/v1/reports: what interruptions have cost, and a timeline of each.

import { badge, byId, element, keepDrawing, mark, span } from "./parts.js";

/**
 * @typedef {{name: string, interruptions: number, outages: number, downSeconds: number,
 *   isLowerBound: boolean, podsCutShort: number}} Cost
 * @typedef {{name: string, downSeconds: number | null, stillDown: boolean,
 *   recoverySeconds: number | null, outages: {from: string, to: string}[]}} Workload
 * @typedef {{id: string, node: string, kind: string, instanceType: string, zone: string,
 *   outcome: string, problem: string | null, received: string, deadline: string | null,
 *   updated: string, stages: {name: string, started: string, seconds: number}[],
 *   workloads: Workload[], cutShort: {pod: string, reason: string}[]}} Report
 * @typedef {{total: Cost, pools: Cost[], workloads: Cost[], reports: Report[],
 *   warnings: string[]}} Answer
 */

const MOST_ROWS = 8;
const MOST_SHOWN = 20;

/** What the reader has opened or closed, by report. @type {Map<string, boolean>} */
const opened = new Map();

/** @param {number} value */
const seconds = (value) => `${value.toFixed(1)} s`;
/** @param {Cost} cost */
const down = (cost) => `${cost.isLowerBound ? "≥ " : ""}${seconds(cost.downSeconds)}`;

/** @type {(title: string, costs: Cost[]) => HTMLElement} */
const table = (title, costs) => {
  /** @type {(tag: string, cells: (string | number)[]) => HTMLElement} */
  const row = (tag, cells) => element("tr", "", ...cells.map((it) => element(tag, "", `${it}`)));
  const rows = costs
    .slice(0, MOST_ROWS)
    .map((it) => row("td", [it.name, it.interruptions, it.outages, down(it), it.podsCutShort]));
  const head = row("th", [title, "Interruptions", "Outages", "Down", "Cut short"]);
  return element("table", "", head, ...rows);
};

/** @type {(workload: Workload) => [string, string]} */
function verdict({ downSeconds, stillDown, recoverySeconds, outages }) {
  if (downSeconds === null) return ["unknown", "could not be observed"];
  if (stillDown) return ["outage", `still down after ${seconds(downSeconds)}`];
  let whole = recoverySeconds === null ? "not seen whole" : "never short";
  if (recoverySeconds) whole = `whole after ${seconds(recoverySeconds)}`;
  return outages.length ? ["outage", `down ${seconds(downSeconds)}, ${whole}`] : ["up", whole];
}

/** @param {Report} report */
function timeline(report) {
  const start = Date.parse(report.received);
  const ends = report.workloads.flatMap((it) => it.outages.map(({ to }) => Date.parse(to)));
  const end = Math.max(Date.parse(report.updated), start + 1, ...ends);
  const scale = { start, length: end - start };
  /** @type {(name: string, state: Node | string, text: string, ...bars: Node[]) => HTMLElement} */
  const row = (name, state, text, ...bars) => {
    const track = element("span", bars.length ? "track" : "", ...bars);
    const { deadline } = report;
    if (bars.length && deadline && Date.parse(deadline) <= end) track.append(mark(scale, deadline));
    const cells = [element("span", "name", name), element("span", "", state), track];
    return element("div", "row pod", ...cells, element("span", "soft", text));
  };
  const stages = report.stages.map((stage) => {
    const from = Date.parse(stage.started);
    const bar = span(scale, "running", from, from + 1000 * stage.seconds);
    return row(stage.name, badge("running", "stage"), seconds(stage.seconds), bar);
  });
  const workloads = report.workloads.map((workload) => {
    const [state, text] = verdict(workload);
    const bars = workload.outages.map(({ from, to }) =>
      span(scale, "outage", Date.parse(from), Date.parse(to)),
    );
    return row(workload.name, badge(state), text, ...bars);
  });
  const pods = report.cutShort.map((it) => row(it.pod, badge("late", "cut short"), it.reason));
  const problem = element("p", "soft", report.problem ?? "");
  return element("div", "body", ...stages, ...workloads, ...pods, problem);
}

/** @type {(report: Report, index: number) => HTMLElement} */
const card = (report, index) => {
  const summary = element(
    "summary",
    "row",
    element("strong", "name", report.node),
    badge(report.outcome),
    element("span", "soft", [report.kind, report.instanceType, report.zone].join(" · ")),
    element("time", "soft", new Date(report.received).toLocaleString()),
  );
  summary.id = `report-${report.id}`;
  const made = element("details", "report", summary, timeline(report));
  made.toggleAttribute("open", opened.get(report.id) ?? index === 0);
  summary.addEventListener("click", () => opened.set(report.id, !made.hasAttribute("open")));
  return made;
};

/** @param {Answer} answer */
function draw({ total, pools, workloads, reports, warnings }) {
  const sums = [
    `Interruptions: ${total.interruptions}`,
    `outages: ${total.outages}`,
    `down: ${down(total)}`,
    `pods cut short: ${total.podsCutShort}`,
  ];
  byId("total").textContent = [`${sums.join(", ")}.`, ...warnings].join(" ");
  const tables = [table("Workload", workloads), table("Pool", pools)];
  byId("costs").replaceChildren(...(total.interruptions ? tables : []));
  byId("reports").replaceChildren(...reports.map(card));
}

keepDrawing("api/v1/reports", { limit: `${MOST_SHOWN}` }, 3000, draw);
