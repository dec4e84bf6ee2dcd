// Signing in and out, and which view the address means. A view is {title, content, refresh, seconds}.

import { Refusal, get, session, sleep } from "./api.js";
import { card, code, field, h, message, quiet } from "./dom.js";
import { environmentView } from "./environment.js";
import { form } from "./forms.js";
import { listView } from "./list.js";
import { Notice, clearOldNews } from "./notices.js";
import { poolView } from "./pool.js";

const THEME = "encamp.theme";
const FAREWELL = "encamp.farewell";
const ENVIRONMENT = /^#\/environments\/((?:[\w.@+-]|%40|%2B)+)\/([A-Za-z0-9][\w.-]*)$/i;

const byId = (id) => document.getElementById(id);
const main = document.querySelector("main");
let current = null;

function signInView() {
  const token = h("input", { name: "token", type: "password", required: true, pattern: "\\s*[!-~]+\\s*", size: 44 });
  async function signIn(values) {
    session.token = values.token.trim();
    try {
      session.me = await get("me");
    } catch (error) {
      session.token = null;
      throw error;
    }
    show();
  }
  const hint = quiet("An administrator makes one with ", code("encamp token create --owner NAME"), ".");
  const content = card("Your access token", form("Sign in", field("Token", token), signIn, { class: "primary" }), hint);
  return { title: "Sign in", content, first: token, isNarrow: true };
}

// After a reload, until the server has said whose the token is.
function resumingView() {
  async function refresh() {
    session.me = await get("me");
    show();
  }
  return { title: "Signing in", content: [], refresh, seconds: 1 };
}

function viewFor(address) {
  if (!session.me) return session.token ? resumingView() : signInView();
  if (address === "#/pool") return poolView();
  const [, owner, name] = address.match(ENVIRONMENT) ?? [];
  return name ? environmentView(decodeURIComponent(owner), name) : listView();
}

function show() {
  const { me } = session;
  const view = (current = viewFor(location.hash));
  const heading = h("h1", { tabindex: -1 }, view.title);
  document.title = `${view.title} · Encamp`;
  document.querySelector("nav").hidden = !me;
  byId("leave").hidden = !session.token;
  byId("caller").textContent = me ? me.owner + (me.admin ? " (administrator)" : "") : "";
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = (tab.hash === "#/pool") === (location.hash === "#/pool") ? "page" : null;
  }
  clearOldNews();
  main.replaceChildren(h("div", { class: view.isNarrow ? "narrow" : null }, heading, view.content));
  (view.first ?? heading).focus();
  if (view.refresh) keepFresh(view, heading);
}

async function keepFresh(view, heading) {
  const trouble = new Notice();
  while (view === current) {
    const focused = document.activeElement;
    try {
      if (!document.hidden) await view.refresh();
      trouble.clear();
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      if (view !== current) break;
      if (error.status === 401) return signOut(error.message);
      if (error.status === 403 || error.status === 422) {
        main.replaceChildren(heading, card("Refused", message(error.message)));
        break; // asking again would change nothing, but add to the audit trail
      }
      trouble.say(error.message, "bad");
    }
    const hasLostFocus = !focused.checkVisibility() && [focused, document.body].includes(document.activeElement);
    if (hasLostFocus) heading.focus({ preventScroll: true });
    await sleep(view.seconds);
  }
  trouble.clear();
}

// Loads the page anew, so that no request, message or address of one member's is left for the next.
function signOut(why) {
  session.token = null;
  if (why) sessionStorage.setItem(FAREWELL, why);
  document.body.replaceChildren();
  location.replace(location.pathname);
}

function switchTheme() {
  const isDark = (localStorage[THEME] ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
  document.documentElement.dataset.theme = localStorage[THEME] = isDark ? "light" : "dark";
}

if (localStorage[THEME]) document.documentElement.dataset.theme = localStorage[THEME];
byId("theme").addEventListener("click", switchTheme);
byId("leave").addEventListener("click", () => signOut());
addEventListener("hashchange", show);
addEventListener("pageshow", (event) => event.persisted && location.reload()); // Back may bring up an earlier member's
show();
if (sessionStorage[FAREWELL]) new Notice().say(sessionStorage[FAREWELL], "bad");
sessionStorage.removeItem(FAREWELL);
