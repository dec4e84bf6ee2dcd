// Operations: seeing one through, and the list of an environment's latest.

import { Refusal, cancel, ended, session } from "./api.js";
import { badge, message, table } from "./dom.js";
import { confirm, form } from "./forms.js";
import { epoch, moment } from "./time.js";

export const whose = (owner, name) => (owner === session.me.owner ? name : `${owner}'s ${name}`);

// Reports on an operation until it has ended. Returns it if it succeeded, and throws otherwise.
export async function seeThrough(operation, notice) {
  const subject = `${whose(operation.owner, operation.environment)}: ${operation.action}`;
  notice.say(`${subject} is under way.`, "busy");
  const last = await ended(operation);
  if (last.error) throw new Refusal(`${subject} failed. ${last.error.message}`, { code: last.error.code });
  if (last.status === "cancelled") throw new Refusal(`${subject} was cancelled.`);
  notice.say(`${subject} is done.`, "good");
  return last;
}

function cancelling(operation) {
  const { id, owner, environment, action, actor } = operation;
  const question = {
    title: `Cancel the ${action} of ${whose(owner, environment)}?`,
    details: [
      `It was asked for by ${actor}, and stops where it is.`,
      action === "up" && "If a Python program was making the environment from nothing, all of it is deleted.",
    ],
    yes: "Cancel it",
    no: "Let it run",
  };
  async function work(_, notice) {
    if (!(await confirm(question))) return;
    const { status } = await ended(await cancel(operation));
    if (status !== "cancelled") notice.say(`The ${action} of ${environment} had ${status} already.`, "warn");
  }
  return form("Cancel", [], work, { class: "danger", "data-key": id });
}

export function operationsTable(operations) {
  const row = (each) => [
    each.action,
    badge(each.status),
    each.actor,
    moment(epoch(each.created)),
    each.finished ? message(each.error?.message) : cancelling(each),
  ];
  return table(["Action", "Status", "By", "Asked", "Outcome"], operations.map(row));
}
