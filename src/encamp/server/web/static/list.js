// The environments, with the time that each has left.

import { all, session } from "./api.js";
import { badge, h, link, quiet, table, update } from "./dom.js";
import { epoch, now, timeLeft } from "./time.js";

function remaining(environment) {
  const { created, starts, expires, status } = environment;
  if (!expires || ["down", "scheduled"].includes(status)) return timeLeft(environment);
  const value = (epoch(expires) - now()) / (epoch(expires) - epoch(starts ?? created));
  return [h("progress", { value: Math.max(value, 0) || 0, "aria-hidden": "true" }), timeLeft(environment)];
}

function row(environment) {
  const { owner, name, status, machines, resources, message } = environment;
  const ready = machines.filter((machine) => machine.status === "ready").length;
  const providers = new Set([...machines, ...resources].map((each) => each.provider).filter(Boolean));
  const cells = [`${ready}/${machines.length}`, [...providers].sort().join(", "), remaining(environment)];
  return [link(owner, name), badge(status), owner, ...cells, message];
}

export function listView() {
  const content = h("section");
  async function refresh() {
    const found = await all("environments", { everybody: session.me.admin });
    update(content, [found, found.map(timeLeft)], () =>
      found.length
        ? table(["Name", "Status", "Owner", "Machines", "Providers", "Time", "Note"], found.map(row))
        : quiet("None is up. Run ", h("code", {}, "encamp up"), " with ENCAMP_URL and ENCAMP_TOKEN set, or book hosts in the pool."),
    );
  }
  return { title: "Environments", element: h("div", {}, h("h1", {}, "Environments"), content), refresh, seconds: 3 };
}
