// Draws the pool's hosts, each with its bookings along a range of time.

import { session } from "./api.js";
import { badge, code, h, link, quiet, tone } from "./dom.js";
import { DAY, during, epoch, inOwnZone, moment, percent } from "./time.js";

const MOST_HOSTS = 200;
const LANE = 19; // pixels, and so lower than a whole host's booking

function ticks({ start, length }) {
  const isDaily = length > 2 * DAY;
  const step = isDaily ? 24 * Math.ceil(length / DAY / 10) : 3;
  const parts = isDaily ? { weekday: "short", day: "numeric" } : { hour: "2-digit", minute: "2-digit" };
  const found = [];
  const date = new Date(start * 1000);
  for (date.setHours(0, 0, 0, 0); date / 1000 < start + length; date.setHours(date.getHours() + step)) {
    const time = date / 1000;
    if (time >= start) found.push({ left: percent(time - start, length), label: moment(time, parts) });
  }
  return found;
}

// Returns a window's style, or null if it lies outside the range.
function place(window, { start, length }) {
  const [from, to] = [Math.max(epoch(window.start), start), Math.min(epoch(window.end), start + length)];
  return from < to ? { left: percent(from - start, length), width: percent(to - from, length) } : null;
}

const amounts = ({ vcpus, memory_mb, local_gb }) => `${vcpus} vCPUs, ${memory_mb}MiB and ${local_gb}GiB of disk`;

// Counted bookings share a host, so those that overlap lie in lanes. Returns each one's lane, and how many there are.
function lanes(bookings) {
  const ends = [];
  const found = new Map();
  for (const booking of bookings.filter(({ size }) => size)) {
    const free = ends.findIndex((end) => end <= epoch(booking.start));
    found.set(booking, free < 0 ? ends.length : free);
    ends[found.get(booking)] = epoch(booking.end);
  }
  return [found, Math.max(ends.length, 1)];
}

function block(booking, host, style) {
  const { name, owner, status, message, instances, size } = booking;
  const part = size && `partly booked: ${instances[host]} × ${amounts(size)}`;
  const about = [name || "booked", owner, status, part, during(booking), inOwnZone(message)];
  const title = about.filter(Boolean).join(", ");
  const kind = tone(status) === "warn" ? "warn" : owner === session.me.owner ? "mine" : "idle";
  const attributes = { class: `block ${kind}`, title, "aria-label": title, style };
  if (status === "maintenance") return h("span", { ...attributes, role: "img" }, name);
  if (session.mayChange(owner)) return link(owner, name, attributes);
  return h("span", { ...attributes, role: "img" }, owner || "booked");
}

// `offer` is the free window that was found, if any. `pick` is given the time that the user clicks on.
export function calendar({ hosts, bookings }, range, offer, pick) {
  if (!hosts.length) return quiet("No host matches. An administrator adds hosts with ", code("encamp pool add"), ".");
  const marks = ticks(range);
  const isOn = (host, window) => window?.hosts.includes(host) && place(window, range);
  const free = () => h("span", { class: "block found", title: during(offer), style: place(offer, range) }, "free");
  const click = ({ target, currentTarget, offsetX }) =>
    target === currentTarget && pick(range.start + (offsetX / currentTarget.clientWidth) * range.length);

  function row({ name, status, properties, message, left }) {
    const pairs = Object.entries(properties).map((pair) => pair.join("="));
    const about = [message, left && `${amounts(left)} are left`, ...pairs].filter(Boolean).join("\n");
    const own = bookings.filter((each) => isOn(name, each));
    const [laneOf, count] = lanes(own);
    const inLane = (lane) => ({ top: `${4 + lane * LANE}px`, height: `${LANE - 3}px`, lineHeight: `${LANE - 5}px` });
    const style = (each) => ({ ...place(each, range), ...(laneOf.has(each) && inLane(laneOf.get(each))) });
    const track = h(
      "span",
      { class: "track", on: { click } },
      marks.map(({ left }) => h("span", { class: "tick", style: { left } })),
      own.map((each) => block(each, name, style(each))),
      isOn(name, offer) && free(),
    );
    const isNoted = ["quarantined", "partial"].includes(status);
    const label = h("span", { class: "name", title: about }, name, isNoted && badge(status));
    return h("li", { style: count > 1 ? { height: `${8 + count * LANE}px` } : {} }, label, track);
  }

  const labels = marks.map(({ left, label }) => h("span", { class: "label", style: { left } }, label));
  const head = h("li", { "aria-hidden": "true" }, h("span", { class: "name" }), h("span", { class: "track" }, labels));
  const shown = hosts.filter(({ name }, at) => at < MOST_HOSTS || offer?.hosts.includes(name));
  return [
    h("ol", { class: "calendar" }, head, shown.map(row)),
    hosts.length > shown.length &&
      quiet(`These are ${shown.length} of ${hosts.length} hosts. A requirement narrows them.`),
  ];
}
