// What can be done to an environment. A poll changes what is on offer, and never what has been chosen or typed.

import { cancel, get, patiently, submit } from "./api.js";
import { field, h, setOptions } from "./dom.js";
import { confirm, form } from "./forms.js";
import { seeThrough } from "./operations.js";
import { aboutDown, aboutScale, isOnlyBooked } from "./questions.js";
import { HOUR, hoursInput } from "./time.js";

const isStoppable = ({ kind, provider, external }) => kind === "machine" && provider !== "pool" && !external;

// Asks about the environment as it is now, and again if more would go by the time of the answer.
async function isAgreed(owner, name, questionAbout) {
  let agreed = new Set();
  while (true) {
    const question = await questionAbout(await patiently(() => get(`environments/${name}`, { owner })));
    if (!question || question.doomed.every((each) => agreed.has(each))) return true;
    if (!(await confirm(question))) return false;
    agreed = new Set(question.doomed);
  }
}

function scaling(owner, name) {
  let counts = {};
  const showCount = () => (count.value = counts[group.value] ?? "");
  const group = h("select", { name: "group", required: true, on: { change: showCount } });
  const count = h("input", { name: "count", type: "number", min: 0, max: 10000, required: true });

  async function scale(values, notice) {
    const wanted = Number(values.count);
    if (!(await isAgreed(owner, name, (status) => aboutScale(status, values.group, wanted)))) return;
    await seeThrough(await submit(owner, name, { action: "scale", counts: { [values.group]: wanted } }), notice);
  }

  function follow(status) {
    const isFirst = !group.value;
    counts = status.counts;
    setOptions(group, Object.keys(counts).map((each) => [each, each]));
    if (isFirst) showCount();
    element.hidden = !group.value;
  }

  const element = form("Scale", [field("Group", group), field("Count", count)], scale);
  return { element, follow };
}

function takingDown(owner, name) {
  async function down(_, notice) {
    const { items } = await patiently(() => get("operations", { owner, environment: name }));
    const underWay = items.filter(({ action, finished }) => !finished && action !== "down");
    if (!(await isAgreed(owner, name, (status) => aboutDown(status, underWay)))) return;
    const operation = await submit(owner, name, { action: "down" });
    for (const each of underWay) await cancel(each); // the newest first, so that none of them gets to start
    await seeThrough(operation, notice);
  }
  return form("Down", [], down, { class: "danger" });
}

export function actions(owner, name) {
  const sending = (command) => async (values, notice) => seeThrough(await submit(owner, name, command(values)), notice);
  const later = ({ hours }) => ({ action: "extend", by: hours * HOUR });
  const extend = form("Extend", field("Hours", h("input", hoursInput(1))), sending(later));
  const stop = form("Stop", [], sending(() => ({ action: "stop" })));
  const start = form("Start", [], sending(() => ({ action: "start" })));
  const [scale, down] = [scaling(owner, name), takingDown(owner, name)];
  const power = h("div", { class: "controls power" }, stop, start, down);
  const forms = [extend, scale.element, power];
  const element = h("section", { class: "controls", "aria-label": "Actions", hidden: true }, forms);

  function follow(status) {
    const machines = status.resources.filter(isStoppable);
    const stopped = machines.filter((machine) => machine.status === "stopped"); // or paused
    const isOff = stopped.length === machines.length && !status.machines.some((each) => each.status === "paused");
    element.hidden = status.status === "down";
    extend.hidden = !status.expires;
    stop.hidden = start.hidden = !machines.length;
    // Neither hidden nor `disabled`, which would move the other buttons or drop the keyboard.
    stop.querySelector("button").ariaDisabled = isOff ? "true" : null;
    start.querySelector("button").ariaDisabled = stopped.length ? null : "true";
    down.querySelector("button").textContent = isOnlyBooked(status) ? "Cancel booking" : "Down";
    scale.follow(status);
  }

  return { element, follow };
}
