// An environment's resources, each to the right of what it depends on.

import { quiet, svg, tone } from "./dom.js";

const BOX = { width: 184, height: 46, across: 56, down: 12 };
const MOST_APART = 6; // a larger numbered group is drawn as one box
const LONGEST_LABEL = 22;
const WORST_FIRST = ["bad", "warn", "busy", "idle", "good"];

function boxesOf(resources) {
  const boxes = new Map();
  for (const [stem, members] of Map.groupBy(resources, ({ key }) => key.replace(/-\d+\b/, "-*"))) {
    for (const group of members.length > MOST_APART ? [members] : members.map((member) => [member])) {
      const rank = ({ status }) => WORST_FIRST.indexOf(tone(status));
      const worst = group.reduce((one, other) => (rank(other) < rank(one) ? other : one));
      const alike = group.filter(({ status }) => status === worst.status).length;
      const note = group.length > 1 ? `${alike}/${group.length} ${worst.status}` : worst.status;
      const after = group.flatMap((each) => each.after);
      const box = { ...worst, key: group.length > 1 ? stem : worst.key, note, after };
      for (const member of group) boxes.set(member.key, box);
    }
  }
  const distinct = [...new Set(boxes.values())];
  for (const box of distinct) {
    box.needs = [...new Set(box.after.map((key) => boxes.get(key)))].filter((other) => other && other !== box);
  }
  return distinct;
}

function column(box) {
  if (box.column === undefined) {
    box.column = 0; // grouping can close a loop
    box.column = Math.max(-1, ...box.needs.map(column)) + 1;
  }
  return box.column;
}

function draw(box) {
  const name = box.key.slice(box.key.indexOf(".") + 1);
  const label = name.length > LONGEST_LABEL ? `${name.slice(0, LONGEST_LABEL - 1)}…` : name;
  const after = box.needs.length ? `after ${box.needs.map(({ key }) => key).join(", ")}` : "";
  return svg(
    "g",
    { class: `box ${tone(box.status)}`, role: "listitem", transform: `translate(${box.x} ${box.y})` },
    svg("title", {}, [box.key, box.note, box.message, after].filter(Boolean).join("\n")),
    svg("rect", { width: BOX.width, height: BOX.height, rx: 7 }),
    svg("circle", { cx: 15, cy: BOX.height / 2, r: 4.5 }),
    svg("text", { x: 28, y: 20 }, label),
    svg("text", { x: 28, y: 36, class: "note" }, `${box.kind} · ${box.note}`),
  );
}

// An edge that skips a column gets a thin lane of its own there, or it would seem to start at the box in its way.
function withLanes(boxes) {
  const lanes = new Map();
  function reach(box, at) {
    if (column(box) >= at) return box;
    const key = `${at} ${box.key}`;
    if (!lanes.has(key)) lanes.set(key, { column: at, height: 0, from: [reach(box, at - 1)] });
    return lanes.get(key);
  }
  for (const box of boxes) {
    const direct = box.needs.filter((need) => !box.needs.some((other) => other.needs.includes(need)));
    Object.assign(box, { height: BOX.height, from: direct.map((need) => reach(need, column(box) - 1)) });
  }
  return [...boxes, ...lanes.values()];
}

const middle = ({ y = 0, height }) => y + height / 2;

function edges(to) {
  const bend = BOX.across / 2;
  return to.from.map((from) => {
    const [x, y, end] = [from.x + BOX.width, middle(from), middle(to)];
    const onward = to.height ? "" : `h${BOX.width}`;
    const curve = `M${x} ${y}C${x + bend} ${y} ${to.x - bend} ${end} ${to.x} ${end}`;
    return svg("path", { class: "edge", d: curve + onward });
  });
}

export function graph(resources) {
  if (!resources.length) return quiet("It has no resources now.");
  const boxes = boxesOf(resources);
  const places = withLanes(boxes);
  const columns = [...Map.groupBy(places, column)].sort(([one], [other]) => one - other);
  const tallness = (members) => members.reduce((sum, { height }) => sum + height + BOX.down, 0);
  const height = Math.max(...columns.map(([, members]) => tallness(members)));
  const level = ({ from }) => from.reduce((sum, each) => sum + middle(each) / from.length, 0);
  for (const [at, members] of columns) {
    let y = 1 + (height - tallness(members)) / 2;
    for (const place of members.sort((one, other) => level(one) - level(other))) {
      Object.assign(place, { x: 1 + at * (BOX.width + BOX.across), y });
      y += place.height + BOX.down;
    }
  }
  const width = Math.max(...boxes.map(({ x }) => x)) + BOX.width + 1;
  return svg("svg", { width, height, role: "list" }, places.map(edges), boxes.map(draw));
}
