// Messages at the foot of the page.

import { button, h, message } from "./dom.js";

const SECONDS_FOR_GOOD_NEWS = 10;
const board = document.getElementById("notices");

// A place for one message at a time, so that one action's news never hides another's.
export class Notice {
  #element = h("div");
  #text = null;
  #timer;

  // `tone` is good, busy, warn or bad. Saying the same again does not bring back what was dismissed.
  say(text, tone) {
    if (text === this.#text) return;
    this.clear();
    this.#text = text;
    this.#element.className = `notice ${tone}`;
    const dismiss = button("×", () => this.#element.remove(), { "aria-label": "Dismiss" });
    this.#element.replaceChildren(message(text), dismiss);
    board.prepend(this.#element);
    if (tone === "good") this.#timer = setTimeout(() => this.clear(), SECONDS_FOR_GOOD_NEWS * 1000);
  }

  clear() {
    clearTimeout(this.#timer);
    this.#text = null;
    this.#element.remove();
  }
}

export function clearOldNews() {
  for (const notice of board.querySelectorAll(".notice:not(.busy)")) notice.remove();
}
