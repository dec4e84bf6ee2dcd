// The environments and the images, with the time that each has left, and what has failed lately.

import { all, get, session } from "./api.js";
import { badge, card, code, h, link, message, quiet, table, update } from "./dom.js";
import { listed } from "./questions.js";
import { epoch, moment, now, timeLeft } from "./time.js";

const FAILURES_SHOWN = 5;

const readyIn = ({ machines }) => machines.filter(({ status }) => status === "ready").length;

// The server says "stopped" as soon as one machine is stopped or paused.
function stateOf(environment) {
  if (environment.status !== "stopped") return environment.status;
  const has = (wanted) => environment.machines.some(({ status }) => status === wanted);
  return (readyIn(environment) ? "partly " : "") + (has("paused") && !has("stopped") ? "paused" : "stopped");
}

export function badges(environment) {
  const marks = [environment.spare && "spare", environment.partitions.length > 0 && "partitioned"];
  const words = [stateOf(environment), ...(environment.status === "down" ? [] : marks.filter(Boolean))];
  return h("span", { class: "badges" }, words.map(badge));
}

function providersOf({ machines, resources }) {
  return [...new Set([...machines, ...resources].map(({ provider }) => provider).filter(Boolean))].sort().join(", ");
}

function remaining(environment) {
  const { created, starts, expires, status } = environment;
  const start = epoch(starts ?? created);
  const isRunning = expires && status !== "down" && start <= now();
  const value = Math.max((epoch(expires) - now()) / (epoch(expires) - start), 0) || 0;
  const bar = isRunning ? h("progress", { value, "aria-hidden": "true" }) : null;
  return h("span", { class: "time" }, bar, timeLeft(environment));
}

function environmentsTable(found) {
  const row = (each) => [
    link(each.owner, each.name),
    badges(each),
    each.owner,
    `${readyIn(each)}/${each.machines.length}`,
    providersOf(each),
    remaining(each),
    message(each.message),
  ];
  if (found.length) return table(["Name", "Status", "Owner", "Machines", "Providers", "Time", "Note"], found.map(row));
  return quiet("None is up. Run ", code("encamp up"), " with ENCAMP_URL and ENCAMP_TOKEN set, or book hosts in Pool.");
}

// Each is held by an environment of its own. One that is in use does not expire.
function imagesTable(holders) {
  const row = (each) => [
    each.image.name,
    badges(each),
    each.owner,
    providersOf(each),
    link(each.owner, each.name),
    each.image.used_by.length ? `used by ${listed(each.image.used_by)}` : h("span", { class: "time" }, timeLeft(each)),
  ];
  return table(["Name", "Status", "Owner", "Provider", "Holder", "Time"], holders.map(row));
}

function failuresTable(failed) {
  const row = ({ owner, environment, action, finished, error }) =>
    [link(owner, environment), owner, action, moment(epoch(finished)), message(error.message.split("\n")[0])];
  return table(["Name", "Owner", "Action", "Failed", "Cause"], failed.map(row));
}

export function listView() {
  const [environments, images, failures] = [h("section"), h("div"), h("div")];
  async function refresh() {
    const everybody = session.me.admin;
    const [found, { items: failed }] = await Promise.all([
      all("environments", { everybody, shared: true }),
      get("operations", { everybody, status: "failed", limit: FAILURES_SHOWN }),
    ]);
    const [holders, others] = [found.filter(({ image }) => image), found.filter(({ image }) => !image)];
    update(environments, [others, others.map(timeLeft)], () => environmentsTable(others));
    update(images, [holders, holders.map(timeLeft)], () => holders.length > 0 && card("Images", imagesTable(holders)));
    update(failures, failed, () => failed.length > 0 && card("Latest failures", failuresTable(failed)));
  }
  return { title: "Environments", content: [environments, images, failures], refresh, seconds: 3 };
}
