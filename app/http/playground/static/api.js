// Calls the server, and turns whatever goes wrong into an ApiError that a person can act on.

const KEY_ITEM = "castwell-key";

export class ApiError extends Error {
  constructor({message, code, param}) {
    super(message);
    this.code = code;
    this.param = param;
  }
}

export const storedKey = () => sessionStorage.getItem(KEY_ITEM) ?? "";
export const storeKey = key => sessionStorage.setItem(KEY_ITEM, key.trim());

export function authorization() {
  // A header cannot hold other characters, and no key that has them could be right.
  const key = storedKey().replace(/[^ -~]/g, "?");
  return key ? {Authorization: `Bearer ${key}`} : {};
}

/** Numbers keep their digits, which a double would round. `JSON.stringify` writes them back. */
export function parseExactly(json) {
  return JSON.parse(json, (_, value, context) => {
    const isRounded = typeof value === "number" && context && String(value) !== context.source;
    return isRounded ? JSON.rawJSON(context.source) : value;
  });
}

export async function request(path, options = {}) {
  const headers = {"Content-Type": "application/json", ...authorization()};
  let reply;
  try {
    reply = await fetch(path, {...options, headers});
  } catch (error) {
    throw error.name === "AbortError" ? error : new ApiError({message: "The server cannot be reached."});
  }
  if (!reply.ok) throw await errorOf(reply);
  return reply;
}

async function errorOf(reply) {
  if (reply.status === 401) {
    const message = storedKey() ? "That API key is wrong." : "This server needs an API key.";
    return new ApiError({message, code: "invalid_api_key"});
  }
  const body = await reply.json().catch(() => null);
  if (body?.error?.message) return new ApiError(body.error);
  const message = reply.status === 413
    ? "The request is too large for the server, or for a proxy in front of it."
    : `The server, or a proxy in front of it, answered ${reply.status}. Try again in a moment.`;
  return new ApiError({message});
}

/** Yield the name and the JSON text of each event, up to `done`. */
export async function* events(path, body, signal) {
  const options = {method: "POST", body: JSON.stringify({...body, stream: true}), signal};
  const reply = await request(path, options);
  for await (const block of blocksOf(reply, signal)) {
    const [, name, json] = /^event: ([^\n]*)\ndata: ([^\n]*)$/.exec(block) ?? [];
    if (name === "error") throw new ApiError(JSON.parse(json).error);
    if (name) yield [name, json];
    if (name === "done") return;
  }
  throw new ApiError({message: "The connection ended before the answer did. Try again."});
}

async function* blocksOf(reply, signal) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  while (true) {
    const {done, value} = await reader.read().catch(() => ({done: true}));
    signal.throwIfAborted();
    if (done) return;
    const blocks = (unfinished + value).split("\n\n");
    unfinished = blocks.pop();
    yield* blocks;
  }
}
