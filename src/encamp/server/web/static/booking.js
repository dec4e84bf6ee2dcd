// Finding a free window, and booking it.

import { Refusal, get, noneIfMissing, patiently, session, submit } from "./api.js";
import { card, field, h, link } from "./dom.js";
import { form } from "./forms.js";
import { seeThrough } from "./operations.js";
import { listed } from "./questions.js";
import { HOUR, during, epoch, hoursInput, iso, now } from "./time.js";

const NAME = /^[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?$/;
const EXAMPLE = 'memory_mb >= 64GiB and gpu == "a100"';
const TAKEN = "That window is no longer free. Find gives the next.";

// Returns the booked environment's status.
async function book(name, { start, length, count, where }, notice) {
  if (!NAME.test(name)) {
    throw new Refusal("A name has up to 63 letters, digits, dots, hyphens and underscores, and no spaces.");
  }
  notice.say(`Booking ${name}.`, "busy");
  // An `up` under the name of another environment would delete that one's machines.
  const namesake = await patiently(() => get(`environments/${name}`)).catch(noneIfMissing);
  if (namesake && namesake.status !== "down") {
    throw new Refusal(`You have an environment called ${name}; choose another name.`);
  }
  const lease = { start: epoch(start) > now() ? start : "now", for: `${length}s` };
  const host = { provider: "pool", count, where: where.replaceAll("${", () => "$${") };
  const file = JSON.stringify({ lease, machines: { host } });
  return (await seeThrough(await submit(session.me.owner, name, { action: "up", file }), notice)).result;
}

async function isStillFree({ start, length, hosts }) {
  const found = await get("pool/calendar", { start, length });
  const healthy = found.hosts.filter(({ status }) => status !== "quarantined").map(({ name }) => name);
  const taken = found.bookings.flatMap((booking) => booking.hosts);
  return hosts.every((host) => healthy.includes(host) && !taken.includes(host));
}

function receipt({ owner, name, starts, expires, bookings }, offer) {
  const hosts = bookings.flatMap((booking) => booking.hosts);
  const swapped = offer.hosts.filter((host) => !hosts.includes(host));
  const note = swapped.length ? `, in place of ${listed(swapped)}.` : ".";
  return [link(owner, name), ` is booked from ${during({ start: starts, end: expires })}: ${listed(hosts)}${note}`];
}

// The form, and the one offer that stands. `onChange` is called when that comes or goes.
export class Finder {
  offer = null;
  #onChange;
  #isBooking = false;
  #verdict = h("p", { role: "status", tabindex: -1 });
  #name = h("input", { name: "name", required: true });
  #after = h("input", { name: "after", type: "datetime-local" });
  #accept = form("Book", field("Name", this.#name), (...given) => this.#book(...given), { class: "primary" });

  constructor(onChange) {
    this.#onChange = onChange;
    this.#accept.hidden = true;
    const fields = [
      field("Hosts", h("input", { name: "count", type: "number", value: 1, min: 1, max: 10000, required: true })),
      field("Hours", h("input", hoursInput(8))),
      field("Requirement", h("input", { name: "where", size: 36, placeholder: EXAMPLE })),
      field("Not before", this.#after),
    ];
    const search = form("Find", fields, (values) => this.#find(values));
    search.addEventListener("input", () => this.offer && this.#show(null));
    this.element = card("Find a free window", search, this.#verdict, this.#accept);
  }

  // Looks for a window from the next quarter of an hour after this time.
  findFrom(seconds) {
    const date = new Date(Math.ceil(seconds / (HOUR / 4)) * (HOUR / 4) * 1000);
    this.#after.value = new Date(date - date.getTimezoneOffset() * 60000).toISOString().slice(0, 16);
    this.#after.form.requestSubmit();
  }

  // Withdraws the offer if somebody else has been quicker.
  async check() {
    const { offer } = this;
    if (!offer || (await isStillFree(offer))) return;
    if (offer === this.offer && !this.#isBooking) this.#show(null, TAKEN);
  }

  #show(offer, ...verdict) {
    const hadFocus = this.#accept.contains(document.activeElement);
    this.offer = offer;
    this.#accept.hidden = !offer;
    this.#verdict.replaceChildren(...verdict);
    if (offer) this.#name.focus();
    else if (hadFocus) this.#verdict.focus();
    this.#onChange(offer);
  }

  async #find(values) {
    const asked = { count: Number(values.count), length: Math.ceil(values.hours * HOUR), where: values.where };
    const after = epoch(values.after) > now() ? iso(epoch(values.after)) : "now";
    this.#show(null);
    const found = await get("pool/when", { ...asked, after });
    const isStale = [...new FormData(this.#after.form)].some(([name, value]) => values[name] !== value);
    if (!isStale) this.#show({ ...asked, ...found }, `Free from ${during(found)}: ${listed(found.hosts)}`);
  }

  async #book({ name }, notice) {
    const { offer } = this;
    this.#isBooking = true;
    try {
      this.#show(null, ...receipt(await book(name.trim(), offer, notice), offer));
    } catch (error) {
      if (error.code !== "no_capacity" || (await isStillFree(offer))) throw error;
      this.#show(null, TAKEN);
      throw new Refusal(`${name} was not booked. ${TAKEN}`);
    } finally {
      this.#isBooking = false;
    }
  }
}
