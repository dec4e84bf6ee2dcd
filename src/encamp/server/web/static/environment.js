// One environment, live, with what can be done to it.

import { all, call, get, outcome } from "./api.js";
import { badge, card, field, form, h, quiet, say, scroller, table, tone, update } from "./dom.js";
import { graph } from "./graph.js";
import { clock, epoch, moment, span, timeLeft } from "./time.js";
import { spells, timeline } from "./timeline.js";

const MOST_LINES = 2000;
const OPERATIONS_SHOWN = 10;

// Gathers what the steps said, over the latest operations since it was last down.
function transcript(owner, name) {
  const heard = new Map();
  return async () => {
    const { items } = await get("operations", { owner, environment: name, limit: OPERATIONS_SHOWN });
    const ended = items.findIndex(({ action, status }, at) => at > 0 && action === "down" && status === "succeeded");
    const operations = items.slice(0, ended < 0 ? undefined : ended).reverse();
    for (const { id } of operations) {
      const known = heard.get(id) ?? heard.set(id, { after: 0, lines: [], isOver: false }).get(id);
      for (let more = !known.isOver; more; ) {
        const progress = await get(`operations/${id}/progress`, { after: known.after });
        known.lines.push(...progress.events.filter(({ resource, message }) => message && resource.startsWith("configure.")));
        known.after = progress.events.at(-1)?.number ?? known.after;
        known.isOver = Boolean(progress.operation.finished) && !progress.more;
        more = progress.more;
      }
    }
    return operations.flatMap(({ id }) => heard.get(id).lines).slice(-MOST_LINES);
  };
}

function sizes({ machines, clusters }) {
  const numbered = machines.filter(({ name, groups }) => name !== groups[0]);
  const counts = new Map([...Map.groupBy(numbered, ({ groups }) => groups[0])].map(([group, { length }]) => [group, length]));
  for (const { name, nodes } of clusters) {
    for (const role of ["master", "node"]) counts.delete(`${name}-${role}`);
    counts.set(name, nodes.wanted);
  }
  return [...counts];
}

function controls(owner, name) {
  // Not awaited: a long operation must not keep its form from taking the next.
  const act = (change) => async (values) => {
    const body = change(values);
    const operation = await call("POST", `environments/${name}/operations`, { owner }, body);
    say(`${name}: ${body.action} is under way.`, "busy");
    outcome(operation).then(() => say(`${name}: ${body.action} is done.`), (error) => say(`${name}: ${error.message}`, "bad"));
  };
  const hours = h("input", { name: "hours", type: "number", value: 1, min: 0.01, step: "any", required: true });
  const group = h("input", { name: "group", list: "groups", size: 10, required: true });
  const count = h("input", { name: "count", type: "number", min: 0, max: 10000, required: true });
  const groups = h("datalist", { id: "groups" });
  const start = form("Start", [], act(() => ({ action: "start" })));
  const down = act(() => ({ action: "down" }));
  const dialog = h(
    "dialog",
    { "aria-label": `Take ${name} down` },
    h("p", {}, `Remove all that ${name} owns? Only retained volumes stay.`),
    h(
      "div",
      { class: "controls" },
      h("button", { type: "button", on: { click: () => dialog.close() } }, "Keep it"),
      form("Take it down", [], () => (dialog.close(), down()), "danger"),
    ),
  );
  const element = h(
    "section",
    { class: "controls", "aria-label": "Actions", hidden: true },
    form("Extend", field("Hours", hours), act((values) => ({ action: "extend", by: values.hours * 3600 }))),
    form("Scale", [field("Group", group), field("Count", count), groups], act((values) => ({ action: "scale", counts: { [values.group]: Number(values.count) } }))),
    h("span", { class: "spacer" }),
    form("Stop", [], act(() => ({ action: "stop" }))),
    start,
    form("Down", [], () => dialog.showModal(), "danger"),
    dialog,
  );
  function follow(status) {
    const found = sizes(status);
    element.hidden = status.status === "down";
    start.hidden = !status.machines.some((machine) => machine.status === "stopped");
    update(groups, found, () => found.map(([value]) => h("option", { value })));
    [group.defaultValue, count.defaultValue] = found[0] ?? ["", ""];
  }
  return { element, follow };
}

function details({ machines, clusters, outputs }) {
  const login = ({ user, address, port }) => address && `${user ? `${user}@` : ""}${address}${port && port !== 22 ? `:${port}` : ""}`;
  const ratio = ({ actual, wanted }) => `${actual}/${wanted}`;
  const tables = [
    ["Machines", ["Name", "Status", "Provider", "Login", "Note"],
      machines.map((each) => [each.name, badge(each.status), each.provider, h("code", {}, login(each)), each.message])],
    ["Clusters", ["Name", "Status", "Masters", "Nodes", "API", "Note"],
      clusters.map((each) => [each.name, badge(each.status), ratio(each.masters), ratio(each.nodes), each.api_address, each.reason])],
    ["Outputs", ["Name", "Value"],
      Object.entries(outputs).map(([key, value]) => [key, h("code", {}, typeof value === "string" ? value : JSON.stringify(value))])],
  ];
  return tables.map(([title, headings, rows]) => rows.length > 0 && card(title, table(headings, rows)));
}

export function environmentView(owner, name) {
  const [summary, tables, bars] = [h("div", { class: "summary" }), h("div"), h("div")];
  const [picture, log] = [scroller("Graph of resources"), scroller("Lines of output")];
  const chosen = h("select", { "aria-label": "Spell of work", on: { change: drawTimeline } });
  const [actions, lines] = [controls(owner, name), transcript(owner, name)];
  let [id, events, found] = [null, [], []];

  function drawTimeline() {
    const spell = found[chosen.value] ?? found.at(-1);
    update(bars, [chosen.value, events.length, spell?.end], () => timeline(spell));
  }

  function drawLog(said) {
    const wasAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 8;
    const line = ({ time, resource, message, level }) =>
      h("div", { class: level }, h("span", { class: "quiet" }, `${clock(time)} ${resource.slice("configure.".length)} `), message);
    update(log, said, () => (said.length ? h("pre", {}, said.map(line)) : quiet("No playbook has run in the last week.")));
    if (wasAtEnd) log.scrollTop = log.scrollHeight;
  }

  async function refresh() {
    const status = await get(`environments/${name}`, { owner });
    const ends = status.expires ? `, until ${moment(epoch(status.expires))}` : "";
    update(summary, [status.status, status.message, timeLeft(status), ends], () => [
      badge(status.status),
      h("span", {}, timeLeft(status) + ends),
      h("span", { class: "quiet" }, `${status.owner} · ${status.id ?? "no id yet"}`),
      status.message && h("p", {}, status.message),
    ]);
    actions.follow(status);
    update(tables, [status.machines, status.clusters, status.outputs], () => details(status));
    if (!status.id) return;
    if (status.id !== id) [id, events] = [status.id, []];
    const [resources, news, said] = await Promise.all([
      all(`environments/${name}/resources`, { owner }),
      all(`environments/${name}/events`, { owner, cursor: events.at(-1)?.number }),
      lines(),
    ]);
    events = events.concat(news);
    found = spells(events, [status, ...resources].some((each) => tone(each.status) === "busy") && status.status !== "interrupted");
    update(picture, resources, () => graph(resources));
    const earlier = found.slice(0, -1).map(({ start, end }) => `${moment(start)}, ${span(end - start)}`);
    update(chosen, earlier, () => [h("option", { value: "" }, "Latest"), earlier.map((text, value) => h("option", { value }, text))]);
    chosen.hidden = !earlier.length;
    drawTimeline();
    drawLog(said);
  }

  const pair = h("div", { class: "pair" }, card("Timeline", chosen, bars), card("Playbook output", log));
  const element = h("div", {}, h("h1", {}, name), summary, actions.element, card("Resources", picture), pair, tables);
  return { title: name, element, refresh };
}
