// One environment, live, with what can be done to it.

import { actions } from "./actions.js";
import { all, get, noneIfMissing, session } from "./api.js";
import { badge, card, code, h, message, quiet, scroller, setOptions, table, tone, update } from "./dom.js";
import { graph } from "./graph.js";
import { badges } from "./list.js";
import { operationsTable, whose } from "./operations.js";
import { output } from "./output.js";
import { isSnapshotPart, listed } from "./questions.js";
import { epoch, moment, span, timeLeft } from "./time.js";
import { spells, timeline } from "./timeline.js";

const OPERATIONS_SHOWN = 5;

function summaryOf(status) {
  const ends = status.expires ? `, until ${moment(epoch(status.expires))}` : "";
  return [
    badges(status),
    h("span", {}, timeLeft(status) + ends),
    h("span", { class: "quiet" }, `${status.owner} · ${status.id ?? "no id yet"}`),
    status.shared_with.length > 0 && h("span", { class: "quiet" }, `shared with ${status.shared_with.join(", ")}`),
    status.image && h("span", { class: "quiet" }, `for the image ${status.image.name}`),
    status.message && h("p", {}, message(status.message)),
  ];
}

function login({ user, address, port }) {
  return address && code([user && `${user}@`, address, port && port !== 22 && `:${port}`].filter(Boolean).join(""));
}

function details({ machines, clusters, partitions, snapshots, outputs }) {
  const ratio = ({ actual, wanted }) => `${actual}/${wanted}`;
  const section = (title, headings, rows) => rows.length > 0 && card(title, table(headings, rows));
  const machineRow = (each) => [each.name, badge(each.status), each.provider, login(each), message(each.message)];
  const clusterRow = ({ name, status, masters, nodes, api_address, reason }) =>
    [name, badge(status), ratio(masters), ratio(nodes), api_address, message(reason)];
  const snapshotRow = ({ name, created, misfits }) =>
    [name, moment(epoch(created)), misfits.length > 0 && message(`no longer fits: ${misfits.join("; ")}`)];
  const outputRow = ([key, value]) => [key, code(typeof value === "string" ? value : JSON.stringify(value))];
  return [
    section("Machines", ["Name", "Status", "Provider", "Login", "Note"], machines.map(machineRow)),
    section("Clusters", ["Name", "Status", "Masters", "Nodes", "API", "Note"], clusters.map(clusterRow)),
    section("Partitions", ["Machines", "Cut off from"], partitions.map((sides) => sides.map(listed))),
    section("Snapshots", ["Name", "Saved", "Note"], snapshots.map(snapshotRow)),
    section("Outputs", ["Name", "Value"], Object.entries(outputs).map(outputRow)),
  ];
}

// A resource's own status does not tell a paused machine from a stopped one.
function toDraw(resources, { machines }) {
  const paused = new Set(machines.filter(({ status }) => status === "paused").map(({ name }) => `machines.${name}`));
  const shown = resources.filter((each) => !isSnapshotPart(each));
  return shown.map((each) => (paused.has(each.key) ? { ...each, status: "paused" } : each));
}

const optionFor = ({ start, end }) => [String(start), `${moment(start)}, ${span(end - start)}`];

// The graph of its resources, and the timeline of the work on them.
function pictures(owner, name) {
  const [picture, bars] = [scroller("Graph of resources"), h("div")];
  const chosen = h("select", { "aria-label": "Spell of work", hidden: true, on: { change: drawTimeline } });
  let [id, events, found] = [null, [], []];

  function drawTimeline() {
    const spell = found.find(({ start }) => String(start) === chosen.value) ?? found.at(-1);
    update(bars, [chosen.value, events.length, spell?.end], () => timeline(spell));
  }

  async function refresh(status) {
    if (status.id !== id) [id, events] = [status.id, []];
    const [resources, news] = await Promise.all([
      all(`environments/${name}/resources`, { owner }),
      all(`environments/${name}/events`, { owner, cursor: events.at(-1)?.number }),
    ]);
    events = events.concat(news);
    const isBusy = [status, ...resources].some((each) => tone(each.status) === "busy");
    found = spells(events, isBusy && status.status !== "interrupted");
    const drawn = toDraw(resources, status);
    update(picture, drawn, () => graph(drawn));
    const earlier = found.slice(0, -1).map(optionFor);
    setOptions(chosen, [["", "Latest"], ...earlier]);
    chosen.hidden = !earlier.length;
    drawTimeline();
  }

  return { graph: card("Resources", picture), timeline: card("Timeline", chosen, bars), refresh };
}

export function environmentView(owner, name) {
  const [summary, history, tables] = [h("div", { class: "summary" }), h("div"), h("div")];
  const [controls, drawn, printed] = [actions(owner, name), pictures(owner, name), output(owner, name)];
  const stored = h("div", { hidden: true }, drawn.graph, drawn.timeline, printed.element, tables);

  async function refreshOperations() {
    const { items } = await get("operations", { owner, environment: name, limit: OPERATIONS_SHOWN });
    const statuses = items.map(({ id, status }) => [id, status]);
    update(history, statuses, () => items.length > 0 && card("Operations", operationsTable(items)));
  }

  async function refresh() {
    // An `up` that was refused has left nothing but its operation.
    const status = await get(`environments/${name}`, { owner }).catch(noneIfMissing);
    const draw = () => (status ? summaryOf(status) : quiet("No environment of this name is up."));
    update(summary, [status, status && timeLeft(status)], draw);
    stored.hidden = !status?.id;
    if (session.mayChange(owner)) {
      if (status) controls.follow(status);
      await refreshOperations();
    }
    if (stored.hidden) return;
    const { machines, clusters, partitions, snapshots, outputs } = status;
    update(tables, [machines, clusters, partitions, snapshots, outputs], () => details(status));
    await Promise.all([drawn.refresh(status), printed.refresh()]);
  }

  return { title: whose(owner, name), content: [summary, controls.element, history, stored], refresh, seconds: 1 };
}
