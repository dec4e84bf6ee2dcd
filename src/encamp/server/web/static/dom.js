// Elements from data. Whatever is given as a child becomes text, never markup.

import { Refusal } from "./api.js";

function fill(element, { style = {}, on = {}, ...attributes }, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  Object.assign(element.style, style);
  for (const [name, listener] of Object.entries(on)) element.addEventListener(name, listener);
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);

export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const TONES = {
  good: ["ready", "active", "free"],
  busy: ["queued", "new", "creating", "updating", "pending", "running", "deleting", "aborting"],
  bad: ["failed", "missing", "quarantined", "unknown"],
  warn: ["degraded", "expired", "interrupted", "maintenance"],
};

export const tone = (status) => Object.keys(TONES).find((name) => TONES[name].includes(status)) ?? "idle";
export const badge = (status) => h("span", { class: `badge ${tone(status)}` }, status);
export const quiet = (...text) => h("p", { class: "quiet" }, text);
export const field = (label, input) => h("label", {}, h("span", {}, label), input);
export const card = (title, ...content) => h("section", { "aria-label": title }, h("h2", {}, title), content);
export const scroller = (label, ...content) =>
  h("div", { class: "scroll", tabindex: 0, role: "group", "aria-label": label }, content);

export function table(headings, rows) {
  const head = h("tr", {}, headings.map((text) => h("th", { scope: "col" }, text)));
  const body = rows.map((row) => h("tr", {}, row.map((cell) => h("td", {}, cell))));
  return h("div", { class: "scroll" }, h("table", {}, h("thead", {}, head), h("tbody", {}, body)));
}

export function link(owner, name, attributes = {}) {
  return h("a", { href: `#/environments/${encodeURIComponent(owner)}/${encodeURIComponent(name)}`, ...attributes }, name);
}

const shown = new WeakMap();

// Redraws only what has changed, and leaves the keyboard where it was.
export function update(element, data, draw) {
  const text = JSON.stringify(data);
  if (shown.get(element) === text) return;
  shown.set(element, text);
  const focused = element.contains(document.activeElement) && document.activeElement.getAttribute("href");
  element.replaceChildren(...present([draw()]));
  if (focused) [...element.querySelectorAll("a")].find((each) => each.getAttribute("href") === focused)?.focus();
}

export function say(text, kind = "good") {
  const notice = document.getElementById("notice");
  notice.className = kind;
  notice.textContent = text;
}

// A form that runs `work` with its values, once at a time, and reports a refusal.
export function form(label, fields, work, buttonClass = null) {
  let isBusy = false;
  async function submit(event) {
    event.preventDefault();
    if (isBusy) return;
    isBusy = true;
    say("");
    try {
      await work(Object.fromEntries(new FormData(event.target)));
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      say(error.message, "bad");
    } finally {
      isBusy = false;
    }
  }
  return h("form", { "aria-label": label, on: { submit } }, fields, h("button", { class: buttonClass }, label));
}
