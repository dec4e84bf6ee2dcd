// Signing in, and which view the address means. A view is {title, element, refresh}.

import { Refusal, get, session } from "./api.js";
import { card, field, form, h, quiet, say } from "./dom.js";
import { environmentView } from "./environment.js";
import { listView } from "./list.js";
import { poolView } from "./pool.js";

const THEME = "encamp.theme";
const byId = (id) => document.getElementById(id);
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
  const hint = quiet("An administrator makes one with ", h("code", {}, "encamp token create --owner NAME"), ".");
  const content = card("Your access token", form("Sign in", field("Token", token), signIn, "primary"), hint);
  return { title: "Sign in", element: h("div", { class: "narrow" }, h("h1", {}, "Sign in"), content), first: token };
}

function viewFor(address) {
  const [, section, ...names] = address.split("/");
  if (section === "pool") return poolView();
  const [owner, name] = names.map((each) => each.replace(/%(40|2B)/gi, decodeURIComponent));
  return section === "environments" && /^[A-Za-z0-9][\w.-]*$/.test(name ?? "") ? environmentView(owner, name) : listView();
}

function show() {
  const { me } = session;
  const view = (current = me ? viewFor(location.hash) : signInView());
  document.title = `${view.title} · Encamp`;
  document.querySelector("nav").hidden = byId("leave").hidden = !me;
  byId("caller").textContent = me ? me.owner + (me.admin ? " (administrator)" : "") : "";
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = (tab.hash === "#/pool") === (location.hash === "#/pool") ? "page" : null;
  }
  document.querySelector("main").replaceChildren(view.element);
  const heading = view.element.querySelector("h1");
  heading.tabIndex = -1;
  (view.first ?? heading).focus();
  if (view.refresh) keepFresh(view);
}

async function keepFresh(view) {
  let trouble = null;
  while (view === current) {
    try {
      if (!document.hidden) await view.refresh();
      if (trouble === byId("notice").textContent) say("");
      trouble = null;
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      if (view !== current) return;
      if (error.status === 401) signOut();
      say((trouble = error.message), "bad");
    }
    await new Promise((resolve) => setTimeout(resolve, (view.seconds ?? 1) * 1000));
  }
}

function signOut() {
  session.token = session.me = null;
  say("");
  show();
}

function switchTheme() {
  const isDark = (localStorage[THEME] ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
  document.documentElement.dataset.theme = localStorage[THEME] = isDark ? "light" : "dark";
}

if (localStorage[THEME]) document.documentElement.dataset.theme = localStorage[THEME];
byId("theme").addEventListener("click", switchTheme);
byId("leave").addEventListener("click", signOut);
addEventListener("hashchange", () => {
  say("");
  show();
});
if (session.token) session.me = await get("me").catch((error) => say(error.message, "bad"));
show();
