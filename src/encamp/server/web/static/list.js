// The environments, with the time that each has left, and what has failed lately.

import { all, get, session } from "./api.js";
import { badge, card, code, h, link, message, quiet, table, update } from "./dom.js";
import { epoch, moment, now, timeLeft } from "./time.js";

const FAILURES_SHOWN = 5;

const readyIn = ({ machines }) => machines.filter(({ status }) => status === "ready").length;

// The server says "stopped" as soon as one machine is.
export const stateOf = (each) => (each.status === "stopped" && readyIn(each) ? "partly stopped" : each.status);

function remaining(environment) {
  const { created, starts, expires, status } = environment;
  const start = epoch(starts ?? created);
  const isRunning = expires && status !== "down" && start <= now();
  const value = Math.max((epoch(expires) - now()) / (epoch(expires) - start), 0) || 0;
  const bar = isRunning ? h("progress", { value, "aria-hidden": "true" }) : null;
  return h("span", { class: "time" }, bar, timeLeft(environment));
}

function environmentsTable(found) {
  const row = (each) => {
    const providers = new Set([...each.machines, ...each.resources].map(({ provider }) => provider).filter(Boolean));
    return [
      link(each.owner, each.name),
      badge(stateOf(each)),
      each.owner,
      `${readyIn(each)}/${each.machines.length}`,
      [...providers].sort().join(", "),
      remaining(each),
      message(each.message),
    ];
  };
  if (found.length) return table(["Name", "Status", "Owner", "Machines", "Providers", "Time", "Note"], found.map(row));
  return quiet("None is up. Run ", code("encamp up"), " with ENCAMP_URL and ENCAMP_TOKEN set, or book hosts in Pool.");
}

function failuresTable(failed) {
  const row = ({ owner, environment, action, finished, error }) =>
    [link(owner, environment), owner, action, moment(epoch(finished)), message(error.message.split("\n")[0])];
  return table(["Name", "Owner", "Action", "Failed", "Cause"], failed.map(row));
}

export function listView() {
  const [environments, failures] = [h("section"), h("div")];
  async function refresh() {
    const everybody = session.me.admin;
    const [found, { items: failed }] = await Promise.all([
      all("environments", { everybody, shared: true }),
      get("operations", { everybody, status: "failed", limit: FAILURES_SHOWN }),
    ]);
    update(environments, [found, found.map(timeLeft)], () => environmentsTable(found));
    update(failures, failed, () => failed.length > 0 && card("Latest failures", failuresTable(failed)));
  }
  return { title: "Environments", content: [environments, failures], refresh, seconds: 3 };
}
