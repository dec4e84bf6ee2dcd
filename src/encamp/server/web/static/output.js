// What the steps printed, one at a time.

import { all, get } from "./api.js";
import { card, h, quiet, scroller, setOptions, update } from "./dom.js";
import { moment } from "./time.js";

const TROUBLE = /^((?:fatal|failed|\[ERROR\]):.*)$/m;

const marked = (text) =>
  text.trim().split(TROUBLE).map((part, at) => (at % 2 ? h("span", { class: "error" }, part) : part));

export function output(owner, name) {
  const [chosen, lines] = [h("select", { "aria-label": "Step", hidden: true }), scroller("Lines of output")];
  let shown = null;

  async function refresh() {
    const logs = await all(`environments/${name}/logs`, { owner });
    setOptions(chosen, [["", "Latest"], ...logs.map(({ step }) => [step, step])]);
    chosen.hidden = chosen.length < 3;
    const log = chosen.value ? logs.find(({ step }) => step === chosen.value) : logs.at(-1);
    if (!log) return update(lines, null, () => quiet("No step has printed anything."));
    if (log.step === shown?.step && log.updated === shown.updated) return;
    const text = await get(`environments/${name}/logs/${encodeURIComponent(log.step)}`, { owner });
    const wasAtEnd = lines.scrollHeight - lines.scrollTop - lines.clientHeight < 8;
    update(lines, log, () => [h("pre", {}, marked(text)), quiet(`${log.step}, as of ${moment(log.updated)}`)]);
    if (wasAtEnd) lines.scrollTop = lines.scrollHeight;
    shown = log;
  }

  return { element: card("Playbook output", chosen, lines), refresh };
}
