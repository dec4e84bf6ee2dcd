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
      const box = { ...worst, key: group.length > 1 ? stem : worst.key, note, after: group.flatMap((each) => each.after) };
      for (const member of group) boxes.set(member.key, box);
    }
  }
  const distinct = [...new Set(boxes.values())];
  for (const box of distinct) box.needs = [...new Set(box.after.map((key) => boxes.get(key)))].filter((other) => other && other !== box);
  return distinct;
}

function column(box) {
  if (box.column === undefined) {
    box.column = 0; // grouping can close a loop
    box.column = Math.max(-1, ...box.needs.map(column)) + 1;
  }
  return box.column;
}

function edge(from, to) {
  const [x, y, endY] = [from.x + BOX.width, from.y + BOX.height / 2, to.y + BOX.height / 2];
  const bend = BOX.across / 2;
  return svg("path", { class: "edge", d: `M${x} ${y}C${x + bend} ${y} ${to.x - bend} ${endY} ${to.x} ${endY}` });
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

export function graph(resources) {
  if (!resources.length) return quiet("It has no resources now.");
  const boxes = boxesOf(resources);
  const columns = Map.groupBy(boxes, column);
  const rows = Math.max(...[...columns.values()].map(({ length }) => length));
  for (const [at, members] of columns) {
    members.forEach((box, row) => {
      box.x = 1 + at * (BOX.width + BOX.across);
      box.y = 1 + (row + (rows - members.length) / 2) * (BOX.height + BOX.down);
    });
  }
  // A need that another one implies would only cross the boxes between.
  const direct = (box) => box.needs.filter((need) => !box.needs.some((other) => other.needs.includes(need)));
  const size = { width: Math.max(...boxes.map(({ x }) => x)) + BOX.width + 1, height: rows * (BOX.height + BOX.down) };
  return svg("svg", { ...size, role: "list" }, boxes.map((box) => direct(box).map((need) => edge(need, box))), boxes.map(draw));
}
