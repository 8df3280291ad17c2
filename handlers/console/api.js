// Calls to the gateway, with the credential that was given at sign-in.

const STORED_AS = "landfall-credential";
const READ_TIMEOUT_MS = 60_000;

/** Where the gateway's root is, with any prefix that a proxy has put before it. */
export const root = new URL("../", import.meta.url).href;

export const credential = {
  get: () => sessionStorage.getItem(STORED_AS),
  set: (text) => sessionStorage.setItem(STORED_AS, text.trim().replace(/^Bearer\s+/i, "")),
  forget: () => sessionStorage.removeItem(STORED_AS),
};

function credentialHeader(secret) {
  const isToken = /^eyJ[\w-]*\.[\w-]+\.[\w-]*$/.test(secret);
  return isToken ? { Authorization: `Bearer ${secret}` } : { "X-API-Key": secret };
}

/** A template tag that keeps each value within its own part of a URL: url`api/${table}/rejects`. */
export const url = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

export const withoutEmpty = (object) =>
  Object.fromEntries(Object.entries(object).filter(([, value]) => value));

export function withQuery(path, query) {
  const text = String(new URLSearchParams(withoutEmpty(query)));
  return text ? `${path}?${text.replaceAll("%3A", ":")}` : path;
}

/** What a reply that was not the wanted one says, as an error to throw. */
export function refusal({ status, headers, body }) {
  const error = new Error(body?.detail ?? `The gateway answered ${status}.`);
  return Object.assign(error, { status, waitMs: 1000 * Number(headers.get("Retry-After")) || 0 });
}

/**
 * Gives {ok, status, headers, bytes, text, body} for any status. `body` is undefined if the reply is not JSON,
 * and its numbers may be rounded: records are read from `text`. A plain object is sent as JSON.
 */
export async function send(path, { method = "GET", query = {}, headers, body, raw } = {}) {
  const secret = credential.get() ?? "";
  const isPlain = body?.constructor === Object;
  let reply, bytes;
  try {
    reply = await fetch(root + withQuery(path, query), {
      method,
      cache: "no-store",
      headers: {
        ...credentialHeader(secret),
        ...(isPlain && { "Content-Type": "application/json" }),
        ...headers,
      },
      body: isPlain ? JSON.stringify(body) : body,
      signal: method === "GET" && !raw ? AbortSignal.timeout(READ_TIMEOUT_MS) : undefined,
    });
    bytes = new Uint8Array(await reply.arrayBuffer());
  } catch {
    throw new Error("The gateway did not answer.");
  }
  const answer = { ok: reply.ok, status: reply.status, headers: reply.headers, bytes };
  if (raw && reply.ok) return answer;
  answer.text = new TextDecoder().decode(bytes);
  try {
    answer.body = JSON.parse(answer.text);
  } catch {
    answer.ok = false; // such as a proxy's own page
  }
  if (reply.status === 401 && secret === credential.get())
    dispatchEvent(new CustomEvent("unauthenticated", { detail: refusal(answer).message }));
  return answer;
}

/** Gives the body of a 2xx, or with `raw` its bytes, and otherwise throws. */
export async function api(path, options) {
  const reply = await send(path, options);
  if (!reply.ok) throw refusal(reply);
  return options?.raw ? reply.bytes : reply.body;
}
