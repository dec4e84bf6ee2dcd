// Elements from data. Whatever is given as a child becomes text, never markup.

import { inOwnZone } from "./time.js";

const TONES = {
  good: ["ready", "active", "free", "succeeded"],
  busy: ["queued", "new", "creating", "updating", "pending", "running", "deleting", "aborting", "saving", "restoring"],
  bad: ["failed", "missing", "quarantined", "unknown"],
  warn: ["degraded", "expired", "interrupted", "maintenance", "partitioned"],
};

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);

function fill(element, { style = {}, on = {}, ...attributes }, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  Object.assign(element.style, style);
  for (const [name, listener] of Object.entries(on)) element.addEventListener(name, listener);
  element.append(...present(children));
  return element;
}

export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const tone = (status) => Object.keys(TONES).find((name) => TONES[name].includes(status)) ?? "idle";
export const badge = (status) => h("span", { class: `badge ${tone(status)}` }, status);
export const quiet = (...text) => h("p", { class: "quiet" }, text);
export const code = (text) => h("code", {}, text);
export const field = (label, input) => h("label", {}, h("span", {}, label), input);
export const card = (title, ...content) => h("section", { "aria-label": title }, h("h2", {}, title), content);
export const button = (label, click, attributes) =>
  h("button", { type: "button", on: { click }, ...attributes }, label);
export const scroller = (label, ...content) =>
  h("div", { class: "scroll", tabindex: 0, role: "group", "aria-label": label }, content);

// A message of the server's, with its times in the browser's zone and its `commands` as code.
export function message(text) {
  if (!text) return null;
  const parts = inOwnZone(text).split(/`([^`\n]+)`/);
  return h("span", { class: "message" }, parts.map((part, at) => (at % 2 ? code(part) : part)));
}

// On a narrow screen each cell stands beside its heading, which is why it carries that.
export function table(headings, rows) {
  const head = h("tr", {}, headings.map((text) => h("th", { scope: "col" }, text)));
  const cell = (content, at) => h("td", { "data-heading": headings[at] }, content || null);
  return h("table", {}, h("thead", {}, head), h("tbody", {}, rows.map((row) => h("tr", {}, row.map(cell)))));
}

export function link(owner, name, attributes = {}) {
  const href = `#/environments/${encodeURIComponent(owner)}/${name}`;
  return h("a", { href, "data-key": href, ...attributes }, name);
}

const shown = new WeakMap();

// Redraws an element if its data has changed. The keyboard stays on whatever has the same `data-key`.
export function update(element, data, draw) {
  const text = JSON.stringify(data);
  if (shown.get(element) === text) return;
  shown.set(element, text);
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  element.replaceChildren(...present([draw()]));
  const successor = [...element.querySelectorAll("[data-key]")].find((each) => each.dataset.key === key);
  successor?.focus({ preventScroll: true });
}

// Gives a <select> its options, as pairs of value and text. What is chosen stays so, even if it is not among them.
export function setOptions(select, options) {
  const [chosen] = select.selectedOptions;
  const isLost = chosen && !options.some(([value]) => value === chosen.value);
  const all = isLost ? [...options, [chosen.value, chosen.text]] : options;
  const option = ([value, text]) => h("option", { value, selected: value === chosen?.value }, text);
  update(select, all, () => all.map(option));
}
