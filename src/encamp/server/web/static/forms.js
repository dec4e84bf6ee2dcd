// Taking an action from the user: once, and with a question first if it deletes something.

import { Refusal } from "./api.js";
import { button, h } from "./dom.js";
import { Notice } from "./notices.js";

// A double click and a held key each mean one press.
const ONE_PRESS = {
  click: (event) => event.detail > 1 && event.target.closest("button") && event.preventDefault(),
  keydown: (event) => event.repeat && event.key === "Enter" && event.preventDefault(),
};

// A form that calls `work(values, notice)`, takes no more until that has ended, and reports a refusal.
export function form(label, fields, work, attributes = {}) {
  const [submitter, notice] = [h("button", attributes, label), new Notice()];
  async function submit(event) {
    event.preventDefault();
    if (submitter.ariaBusy || submitter.ariaDisabled) return;
    submitter.ariaBusy = "true";
    notice.clear();
    try {
      await work(Object.fromEntries(new FormData(event.target)), notice);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      notice.say(error.message, "bad");
    } finally {
      submitter.ariaBusy = null;
    }
  }
  return h("form", { "aria-label": label, on: { submit, ...ONE_PRESS } }, fields, submitter);
}

// Resolves to whether the user chose `yes`.
export function confirm({ title, details, yes, no }) {
  // `detail` counts the clicks in a row, and the second of the two that opened this is no answer.
  const answer = (value) => (event) => event.detail < 2 && dialog.close(value);
  const buttons = [button(no, answer(""), { autofocus: true }), button(yes, answer("yes"), { class: "danger" })];
  const dialog = h(
    "dialog",
    { "aria-label": title, on: ONE_PRESS },
    h("h2", {}, title),
    details.filter(Boolean).map((text) => h("p", {}, text)),
    h("div", { class: "controls" }, buttons),
  );
  document.querySelector("main").append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}
