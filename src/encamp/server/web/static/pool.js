// The pool as a calendar, on which a free window can be found and booked.

import { Refusal, get } from "./api.js";
import { Finder } from "./booking.js";
import { calendar } from "./calendar.js";
import { button, card, h, scroller, update } from "./dom.js";
import { DAY, HOUR, epoch, iso, moment, now } from "./time.js";

const LENGTHS = { Day: DAY, Week: 7 * DAY, Month: 30 * DAY };

const onTheHour = (seconds) => Math.floor(seconds / HOUR) * HOUR;

export function poolView() {
  const [grid, dates] = [scroller("Hosts and their bookings"), h("span", { class: "quiet spacer" })];
  const finder = new Finder(reveal);
  let range = { start: onTheHour(now()), length: LENGTHS.Week, where: "" };
  let latest = 0;

  async function draw() {
    const turn = ++latest;
    const found = await get("pool/calendar", { ...range, start: iso(range.start) });
    if (turn !== latest) return;
    dates.textContent = `${moment(range.start)} to ${moment(range.start + range.length)}`;
    update(grid, [found, finder.offer], () => calendar(found, range, finder.offer, (time) => finder.findFrom(time)));
  }

  function change(changes) {
    range = { ...range, ...changes };
    draw().catch((error) => {
      if (!(error instanceof Refusal)) throw error; // the next poll meets that too, and reports it
    });
  }

  function reveal(offer) {
    if (!offer) return change({});
    const [start, end] = [epoch(offer.start), epoch(offer.end)];
    const isInView = start >= range.start && end <= range.start + range.length;
    change({ where: offer.where, start: isInView ? range.start : onTheHour(start - range.length / 4) });
  }

  async function refresh() {
    await finder.check();
    await draw();
  }

  const controls = h(
    "div",
    { class: "controls" },
    button("Earlier", () => change({ start: range.start - range.length })),
    button("Later", () => change({ start: range.start + range.length })),
    dates,
    Object.entries(LENGTHS).map(([label, length]) => button(label, () => change({ length }))),
  );
  return { title: "Pool", content: [finder.element, card("Calendar", controls, grid)], refresh, seconds: 3 };
}
