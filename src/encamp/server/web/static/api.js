// The REST API. The token lives in this tab alone.

const TOKEN = "encamp.token";
const AWAY = [0, 502, 503, 504]; // 0 is no answer at all
const PATIENCE = 120; // seconds, as the command line has

export const session = {
  get token() {
    return sessionStorage.getItem(TOKEN);
  },
  set token(value) {
    if (value) sessionStorage.setItem(TOKEN, value);
    else sessionStorage.removeItem(TOKEN);
  },
  me: null,
  mayChange(owner) {
    return this.me.admin || owner === this.me.owner;
  },
};

// What the user is told. Any other error is a bug in the page.
export class Refusal extends Error {
  constructor(message, { status = null, code = null } = {}) {
    super(message);
    Object.assign(this, { status, code });
  }

  get isAway() {
    return AWAY.includes(this.status);
  }
}

export const sleep = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

async function call(method, path, { query = {}, body, headers } = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  let response, answer;
  try {
    response = await fetch(`api/v1/${path}?${new URLSearchParams(given)}`, {
      method,
      headers: { Authorization: `Bearer ${session.token}`, "Content-Type": "application/json", ...headers },
      body: JSON.stringify(body),
    });
    answer = await (response.headers.get("Content-Type")?.includes("json") ? response.json() : response.text());
  } catch {
    throw new Refusal("The server does not answer.", { status: 0 });
  }
  if (response.ok) return answer;
  const { message = `The server answers ${response.status}.`, code } = answer.error ?? {};
  throw new Refusal(message, { status: response.status, code });
}

export const get = (path, query) => call("GET", path, { query });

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

// For `catch`: gives null for what does not exist, and passes any other failure on.
export function noneIfMissing(error) {
  if (error.status === 404) return null;
  throw error;
}

// Repeats a request while the server is away.
export async function patiently(request, seconds = PATIENCE) {
  const deadline = Date.now() + seconds * 1000;
  while (true) {
    try {
      return await request();
    } catch (error) {
      if (!error.isAway || Date.now() > deadline) throw error;
    }
    await sleep(1);
  }
}

// Returns the operation that the server makes of a command. Every try has the same key, so there is only one.
export async function submit(owner, name, command) {
  const headers = { "Idempotency-Key": crypto.getRandomValues(new Uint32Array(4)).join("-") };
  const request = { query: { owner }, body: command, headers };
  try {
    return await patiently(() => call("POST", `environments/${name}/operations`, request));
  } catch (error) {
    if (!error.isAway) throw error;
    throw new Refusal(`${error.message} It may have got the ${command.action}; look at ${name} before you try again.`);
  }
}

export const cancel = ({ id }) => patiently(() => call("POST", `operations/${id}/cancel`));

// Returns an operation once it has ended, however long the server is away.
export async function ended(operation) {
  while (!operation.finished) {
    operation = await patiently(() => get(`operations/${operation.id}`, { wait: 30 }), Infinity);
  }
  return operation;
}
