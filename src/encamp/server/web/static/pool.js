// The pool as a calendar, on which a free window can be found and booked.

import { Refusal, call, get, outcome, session } from "./api.js";
import { badge, card, field, form, h, link, quiet, say, scroller, tone, update } from "./dom.js";
import { epoch, moment, now, percent } from "./time.js";

const HOUR = 3600;
const DAY = 24 * HOUR;
const MOST_HOSTS = 200;
const iso = (seconds) => new Date(Math.floor(seconds) * 1000).toISOString().replace(".000", "");

function ticks(start, length) {
  const isDaily = length > 2 * DAY;
  const step = isDaily ? 24 * Math.ceil(length / DAY / 10) : 3;
  const found = [];
  const date = new Date(start * 1000);
  for (date.setHours(0, 0, 0, 0); date / 1000 < start + length; date.setHours(date.getHours() + step)) {
    const parts = isDaily ? { weekday: "short", day: "numeric" } : { hour: "2-digit", minute: "2-digit" };
    if (date / 1000 >= start) found.push({ left: percent(date / 1000 - start, length), label: moment(date / 1000, parts) });
  }
  return found;
}

function calendar({ hosts, bookings }, { start, length }, opening, pick) {
  if (!hosts.length) return quiet("No host matches. An administrator adds hosts with ", h("code", {}, "encamp pool add"), ".");
  const marks = ticks(start, length);
  const place = (window) => {
    const [from, to] = [Math.max(epoch(window.start), start), Math.min(epoch(window.end), start + length)];
    return from < to && { left: percent(from - start, length), width: percent(to - from, length) };
  };
  const when = (window) => `${moment(epoch(window.start))} to ${moment(epoch(window.end))}`;
  function block(booking) {
    const { name, owner, status, message } = booking;
    const label = name || "booked";
    const title = [label, owner, status, when(booking), message].filter(Boolean).join(", ");
    const kind = tone(status) === "warn" ? "warn" : owner === session.me.owner ? "mine" : "idle";
    const attributes = { class: `block ${kind}`, title, "aria-label": title, style: place(booking) };
    return name && status !== "maintenance" ? link(owner, name, attributes) : h("span", { ...attributes, role: "img" }, label);
  }
  function row({ name, status, properties, message }) {
    const about = [message, ...Object.entries(properties).map((pair) => pair.join("="))].filter(Boolean).join("\n");
    const click = ({ target, currentTarget, offsetX }) =>
      target === currentTarget && pick(start + (offsetX / currentTarget.clientWidth) * length);
    return h(
      "li",
      {},
      h("span", { class: "name", title: about }, name, status === "quarantined" && badge(status)),
      h(
        "span",
        { class: "track", on: { click } },
        marks.map(({ left }) => h("span", { class: "tick", style: { left } })),
        bookings.filter((booking) => booking.hosts.includes(name) && place(booking)).map(block),
        opening?.hosts.includes(name) && place(opening) && h("span", { class: "block found", title: when(opening), style: place(opening) }, "free"),
      ),
    );
  }
  const scale = h("span", { class: "track" }, marks.map(({ left, label }) => h("span", { class: "label", style: { left } }, label)));
  const shown = hosts.filter(({ name }, at) => at < MOST_HOSTS || opening?.hosts.includes(name));
  return [
    h("ol", { class: "calendar" }, h("li", { "aria-hidden": "true" }, h("span"), scale), shown.map(row)),
    hosts.length > shown.length && quiet(`These are ${shown.length} of ${hosts.length} hosts. A requirement narrows them.`),
  ];
}

async function book(name, asked, opening) {
  const taken = await get(`environments/${encodeURIComponent(name)}`).catch(() => null);
  if (taken && taken.status !== "down") throw new Refusal(409, `You have an environment called ${name}; choose another name.`);
  const lease = { start: epoch(opening.start) > now() ? opening.start : "now", for: `${asked.length}s` };
  const host = { provider: "pool", count: asked.count, where: asked.where.replaceAll("${", () => "$${") };
  const file = JSON.stringify({ lease, machines: { host } });
  say(`Booking ${name}.`, "busy");
  await outcome(await call("PUT", `environments/${encodeURIComponent(name)}`, {}, { file }));
  say(`${name} is booked.`);
}

export function poolView() {
  const range = { start: Math.floor(now() / HOUR) * HOUR, length: 7 * DAY };
  const [grid, offer, dates] = [scroller("Hosts and their bookings"), h("div", { class: "offer" }), h("span", { class: "quiet spacer" })];
  const after = h("input", { name: "after", type: "datetime-local" });
  let [where, opening, latest] = ["", null, 0];

  async function refresh() {
    const turn = ++latest;
    const found = await get("pool/calendar", { start: iso(range.start), length: range.length, where });
    if (turn !== latest) return;
    dates.textContent = `${moment(range.start)} to ${moment(range.start + range.length)}`;
    update(grid, [found, opening], () => calendar(found, range, opening, pick));
  }

  function pick(seconds) {
    const date = new Date(Math.ceil(seconds / (HOUR / 4)) * (HOUR / 4) * 1000);
    after.value = new Date(date - date.getTimezoneOffset() * 60000).toISOString().slice(0, 16);
    after.form.requestSubmit();
  }

  async function find(values) {
    const asked = { count: Number(values.count), length: Math.ceil(values.hours * HOUR), where: values.where };
    opening = null;
    offer.replaceChildren();
    opening = await get("pool/when", { ...asked, after: epoch(values.after) > now() ? iso(epoch(values.after)) : "now" });
    where = asked.where;
    const [start, end] = [epoch(opening.start), epoch(opening.end)];
    if (start < range.start || end > range.start + range.length) range.start = Math.floor((start - range.length / 4) / HOUR) * HOUR;
    const name = h("input", { name: "name", required: true, pattern: "[A-Za-z0-9]([\\w.\\-]{0,61}[A-Za-z0-9])?" });
    async function accept(given) {
      await book(given.name, asked, opening);
      opening = null;
      offer.replaceChildren();
      await refresh();
    }
    const text = `Free from ${moment(start)} to ${moment(end)}: ${opening.hosts.join(", ")}`;
    offer.replaceChildren(h("p", { role: "status" }, text), form("Book", field("Name", name), accept, "primary"));
    name.focus();
    await refresh();
  }

  const turn = (label, change) => form(label, [], () => (change(), refresh()));
  const lengths = Object.entries({ Day: 1, Week: 7, Month: 30 }).map(([label, days]) => turn(label, () => (range.length = days * DAY)));
  const fields = [
    field("Hosts", h("input", { name: "count", type: "number", value: 1, min: 1, required: true })),
    field("Hours", h("input", { name: "hours", type: "number", value: 8, min: 0.01, step: "any", required: true })),
    field("Requirement", h("input", { name: "where", size: 36, placeholder: 'memory_mb >= 64GiB and gpu == "a100"' })),
    field("Not before", after),
  ];
  const paging = [turn("Earlier", () => (range.start -= range.length)), turn("Later", () => (range.start += range.length))];
  const element = h(
    "div",
    {},
    h("h1", {}, "Pool"),
    card("Find a free window", form("Find", fields, find), offer),
    card("Calendar", h("div", { class: "controls" }, paging, dates, lengths), grid),
  );
  return { title: "Pool", element, refresh, seconds: 5 };
}
