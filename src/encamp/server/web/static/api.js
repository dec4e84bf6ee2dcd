// The REST API. The token lives in this tab alone.

const TOKEN = "encamp.token";

export const session = {
  get token() {
    return sessionStorage.getItem(TOKEN);
  },
  set token(value) {
    if (value) sessionStorage.setItem(TOKEN, value);
    else sessionStorage.removeItem(TOKEN);
  },
  me: null,
};

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export async function call(method, path, query = {}, body = undefined) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null && value !== ""));
  const headers = { Authorization: `Bearer ${session.token}`, ...(body && { "Content-Type": "application/json" }) };
  let response;
  try {
    response = await fetch(`api/v1/${path}?${search}`, { method, headers, body: JSON.stringify(body) });
  } catch {
    throw new Refusal(0, "The server does not answer.");
  }
  const answer = await response.json().catch(() => null);
  if (response.ok) return answer;
  throw new Refusal(response.status, answer?.error?.message ?? `The server answers ${response.status}.`);
}

export const get = (path, query) => call("GET", path, query);

export async function all(path, query = {}) {
  const items = [];
  let cursor = query.cursor;
  do {
    const page = await get(path, { ...query, limit: 1000, cursor });
    items.push(...page.items);
    cursor = page.next;
  } while (cursor);
  return items;
}

// Waits for its end, and throws its error if it has one.
export async function outcome(operation) {
  while (!operation.finished) operation = await get(`operations/${operation.id}`, { wait: 30 });
  if (operation.status !== "succeeded") throw new Refusal(424, operation.error?.message ?? "It was cancelled.");
  return operation;
}
