// What both halves of the page are made of. Outside text only ever becomes text nodes.

/** @typedef {{start: number, length: number}} Scale */

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

const filter = /** @type {HTMLInputElement} */ (byId("filter"));
filter.value = new URLSearchParams(location.search).get("filter") ?? "";

/** @type {(tag: string, classes: string, ...children: (Node | string)[]) => HTMLElement} */
export const element = (tag, classes, ...children) => {
  const made = document.createElement(tag);
  made.className = classes;
  made.append(...children);
  return made;
};

/** @type {(state: string, text?: string) => HTMLElement} */
export const badge = (state, text = state) =>
  element("span", `badge ${state}`, text.replaceAll("-", " "));

/** @param {number} milliseconds */
export function duration(milliseconds) {
  const seconds = Math.max(0, Math.round(milliseconds / 1000));
  if (seconds < 180) return `${seconds} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return `${Math.round(seconds / 3600)} h`;
}

/** @type {(scale: Scale, time: number) => string} */
const percent = (scale, time) => `${Math.max(0, (100 * time) / scale.length)}%`;

/** @type {(scale: Scale, state: string, from: number, to: number) => HTMLElement} */
export const span = (scale, state, from, to) => {
  const fill = element("span", `fill ${state}`);
  fill.style.left = percent(scale, from - scale.start);
  fill.style.width = percent(scale, to - from);
  return fill;
};

/** @type {(scale: Scale, deadline: string) => HTMLElement} */
export const mark = (scale, deadline) => {
  const line = element("span", "deadline");
  line.style.left = percent(scale, Date.parse(deadline) - scale.start);
  line.title = `Deadline: ${deadline}`;
  return line;
};

/**
 * Draws a route's JSON now, at intervals, and whenever the filter changes.
 * @template T
 * @param {string} route
 * @param {Record<string, string>} parameters
 * @param {number} interval
 * @param {(answer: T) => void} draw
 */
export function keepDrawing(route, parameters, interval, draw) {
  let lastRequest = 0;
  const refresh = async () => {
    const request = ++lastRequest;
    const query = new URLSearchParams({ filter: filter.value, ...parameters });
    try {
      const response = await fetch(`${route}?${query}`, { signal: AbortSignal.timeout(10000) });
      if (!response.ok) throw new Error(`HTTP ${response.status}`);
      const answer = await response.json();
      // Redrawing would undo a selection that the reader is about to copy.
      const isSelecting = document.activeElement !== filter && getSelection()?.type === "Range";
      const focused = document.activeElement?.id;
      if (request === lastRequest && !isSelecting) draw(answer);
      if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
      byId("offline").hidden = true;
    } catch (error) {
      byId("offline").textContent = `The handler does not answer, so this is out of date. ${error}`;
      byId("offline").hidden = false;
    }
  };
  const poll = async () => {
    if (!document.hidden || lastRequest === 0) await refresh();
    setTimeout(poll, interval);
  };
  filter.addEventListener("input", refresh);
  poll();
}
