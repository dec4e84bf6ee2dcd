// What took how long, from an environment's events.

import { h, quiet, tone } from "./dom.js";
import { now, percent, span } from "./time.js";

const LULL = 2; // seconds with nothing under way that part one spell of work from the next
const MOST_ROWS = 40;

// Each spell is {start, end, rows}, and a row is one resource's stages.
export function spells(events, isAtWork) {
  const found = [];
  const open = new Map();
  for (const { time, resource, status, message } of events) {
    if (status === "warning" || (!resource && tone(status) !== "busy" && !open.size)) continue;
    if (!resource) {
      // The operation has ended or another has begun, so whatever was still open was cut short.
      for (const stage of open.values()) stage.end = found.at(-1).end;
      open.clear();
      continue;
    }
    const before = open.get(resource);
    if (before) Object.assign(before, { end: time, outcome: status });
    open.delete(resource);
    if (tone(status) === "busy") {
      if (!before && !open.size && !(time - found.at(-1)?.end < LULL)) found.push({ start: time, rows: new Map() });
      const { rows } = found.at(-1);
      open.set(resource, { start: time, what: message || status, status });
      rows.set(resource, [...(rows.get(resource) ?? []), open.get(resource)]);
    }
    if (before || open.size) found.at(-1).end = time;
  }
  for (const stage of open.values()) stage.end = found.at(-1).end = isAtWork ? now() : found.at(-1).end;
  return found;
}

export function timeline(spell) {
  if (!spell) return quiet("Nothing has happened yet.");
  const whole = Math.max(spell.end - spell.start, 0.1);
  const took = (stages) => stages.reduce((sum, { start, end }) => sum + end - start, 0);
  const slowest = new Set([...spell.rows.values()].sort((one, other) => took(other) - took(one)).slice(0, MOST_ROWS));
  const bar = ({ start, end, what, status, outcome }) =>
    h("span", {
      class: `bar ${outcome === "failed" ? "bad" : status}`,
      title: `${what}: ${span(end - start)}`,
      style: { left: percent(start - spell.start, whole), width: percent(end - start, whole) },
    });
  const track = (stages) => h("span", { class: "track" }, stages.map(bar));
  const row = ([key, stages]) =>
    h("li", {}, h("span", { class: "name", title: key }, key), track(stages), span(took(stages)));
  const rest = spell.rows.size > MOST_ROWS ? ` These are the slowest ${MOST_ROWS} of ${spell.rows.size}.` : "";
  return [
    h("ol", { class: "timeline" }, [...spell.rows].filter(([, stages]) => slowest.has(stages)).map(row)),
    quiet(`${span(whole)} in all. Solid is making or deleting, and pale is waiting or running.${rest}`),
  ];
}
