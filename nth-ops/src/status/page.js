// Draws /api/v1/status once a second.

import { badge, byId, duration, element, keepDrawing, mark, span } from "./parts.js";

/**
 * @typedef {{name: string, healthy: boolean | null, lastError: string | null}} Source
 * @typedef {{namespace: string, name: string, state: string, budget: string | null,
 *   reason: string | null, exit: string | null, asked: string | null, gone: string | null}} Pod
 * @typedef {{id: number, instanceId: string, node: string | null, kind: string,
 *   action: string | null, state: string, stage: string | null, description: string,
 *   received: string, due: string | null, deadline: string | null, ended: string | null,
 *   pods: Pod[], podsOmitted: number, timeline: {at: string, text: string}[]}} Interruption
 * @typedef {{now: string, version: string, mode: string, node: string | null, dryRun: boolean,
 *   leader: boolean | null, leaseHolder: string | null,
 *   sources: Source[], counts: Record<string, number>, matching: number,
 *   interruptions: Interruption[]}} Status
 */

const MOST_SHOWN = 50;
const OPEN_AT_FIRST = 3;
const POD_ORDER = ["blocked", "stuck", "waiting", "leaving", "present", "gone", "stays"];

/** What the reader has opened or closed, by interruption. @type {Map<number, boolean>} */
const opened = new Map();

/** @type {(one: Interruption, now: number) => string} */
function timeLeft(one, now) {
  if (one.ended) {
    const end = Date.parse(one.ended);
    const spare = one.state === "done" && one.deadline && Date.parse(one.deadline) - end;
    const took = duration(end - Date.parse(one.received));
    return `${spare ? `${duration(spare)} to spare` : `took ${took}`}, ${duration(now - end)} ago`;
  }
  if (one.state === "pending" && one.due) return `starts in ${duration(Date.parse(one.due) - now)}`;
  if (!one.deadline) return `${duration(now - Date.parse(one.received))}, no deadline`;
  const left = Date.parse(one.deadline) - now;
  return left < 0 ? `${duration(-left)} past the deadline` : `${duration(left)} left`;
}

/**
 * A bar on the interruption's scale, which runs from the notice to the deadline.
 * @type {(one: Interruption, now: number, state: string, from: string, to: string | null) => Node}
 */
const bar = (one, now, state, from, to) => {
  const start = Date.parse(one.received);
  const last = one.ended ? Date.parse(one.ended) : now;
  const target = one.deadline ?? one.due;
  const length = Math.max(last, target ? Date.parse(target) : 0, start + 1) - start;
  const scale = { start, length };
  const end = to ? Date.parse(to) : last;
  const track = element("span", "track", span(scale, state, Date.parse(from), end));
  if (one.deadline) track.append(mark(scale, one.deadline));
  return track;
};

/** @param {Pod} pod */
const cause = (pod) => (pod.budget ? `budget ${pod.budget}` : (pod.reason ?? ""));

/** @type {(one: Interruption, now: number, pod: Pod) => HTMLElement} */
const podRow = (one, now, pod) => {
  const from = pod.asked ?? (pod.reason ? one.received : null);
  const took = pod.asked && pod.gone && duration(Date.parse(pod.gone) - Date.parse(pod.asked));
  const exit = `${pod.exit ?? ""}${took ? `, gone in ${took}` : ""}`;
  return element(
    "div",
    "row pod",
    element("span", "name", `${pod.namespace}/${pod.name}`),
    badge(pod.state),
    from ? bar(one, now, pod.state, from, pod.gone) : element("span", ""),
    element("span", "soft", pod.reason ?? exit),
  );
};

/** @type {(one: Interruption, now: number) => HTMLElement} */
const details = (one, now) => {
  const rank = (/** @type {Pod} */ pod) => POD_ORDER.indexOf(pod.state);
  const pods = [...one.pods].sort((a, b) => rank(a) - rank(b));
  const moments = one.timeline.map(({ at, text }) =>
    element("li", "", element("time", "soft", new Date(at).toLocaleTimeString()), text),
  );
  return element(
    "div",
    "body",
    ...pods.map((pod) => podRow(one, now, pod)),
    one.podsOmitted ? `${one.podsOmitted} more pods are not listed.` : "",
    element("p", "soft", `${one.instanceId} · ${one.description}`),
    element("ol", "", ...moments),
  );
};

/** @type {(one: Interruption, now: number, index: number) => HTMLElement} */
const card = (one, now, index) => {
  const moving = one.pods.filter((pod) => pod.state !== "stays");
  const gone = moving.filter((pod) => pod.state === "gone").length;
  const facts = [one.kind, one.action, one.stage && `stage: ${one.stage}`].filter(Boolean);
  if (moving.length) facts.push(`${gone} of ${moving.length} pods gone`);
  const held = one.pods.filter((pod) => pod.reason);
  const worst = held.find((pod) => pod.state !== "waiting") ?? held[0];
  if (worst) {
    const others = held.length > 1 ? ` (and ${held.length - 1} more)` : "";
    facts.push(`${worst.namespace}/${worst.name} is ${worst.state}: ${cause(worst)}${others}`);
  }
  const summary = element(
    "summary",
    "row",
    element("strong", "name", one.node ?? one.instanceId),
    badge(one.state),
    bar(one, now, one.state, one.received, one.ended),
    element("strong", "", timeLeft(one, now)),
    element("span", "facts soft", facts.join(" · ")),
  );
  summary.id = `interruption-${one.id}`;
  const made = /** @type {HTMLDetailsElement} */ (element("details", "", summary));
  made.open = opened.get(one.id) ?? (index < OPEN_AT_FIRST && !one.ended);
  if (made.open) made.append(details(one, now));
  summary.addEventListener("click", () => {
    opened.set(one.id, !made.open);
    if (made.children.length === 1) made.append(details(one, now));
  });
  return made;
};

/** @param {Source} source */
function sourceItem({ name, healthy, lastError }) {
  const state = healthy === null ? "idle" : healthy ? "healthy" : "failing";
  const error = healthy === false ? element("span", "soft", lastError ?? "") : "";
  return element("li", "", name, badge(state), error);
}

/** @param {Status} status */
function draw(status) {
  const now = Date.parse(status.now);
  const holder = status.leaseHolder ?? "not known";
  const role = status.leader ? "the leader" : `standing by; the leader is ${holder}`;
  const about = [`${status.mode} ${status.version}`, status.node && `on ${status.node}`];
  about.push(status.leader === null ? null : role, status.dryRun ? "dry run" : null);
  byId("about").textContent = about.filter(Boolean).join(" · ");
  byId("sources").replaceChildren(...status.sources.map(sourceItem));
  const counts = Object.entries(status.counts);
  byId("counts").replaceChildren(...counts.map(([state, n]) => badge(state, `${n} ${state}`)));
  byId("list").replaceChildren(...status.interruptions.map((one, at) => card(one, now, at)));
  const none = counts.length ? "Nothing matches." : "No interruption since this process started.";
  byId("shown").textContent = status.matching
    ? `Showing ${status.interruptions.length} of ${status.matching}, worst first.`
    : none;
}

keepDrawing("api/v1/status", { limit: `${MOST_SHOWN}` }, 1000, draw);
