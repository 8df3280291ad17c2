// Calls to the gateway, with the credential that was given at sign-in.

const STORED_AS = "landfall-credential";

export const credential = {
  get: () => sessionStorage.getItem(STORED_AS),
  set: (text) => sessionStorage.setItem(STORED_AS, text.trim().replace(/^Bearer\s+/i, "")),
  forget: () => sessionStorage.removeItem(STORED_AS),
};

function credentialHeader() {
  const secret = credential.get() ?? "";
  const isToken = /^eyJ[\w-]*\.[\w-]+\.[\w-]*$/.test(secret);
  return isToken ? { Authorization: `Bearer ${secret}` } : { "X-API-Key": secret };
}

/** A template tag that keeps each value within its own part of a URL: url`/api/${table}/rejects`. */
export const url = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/** Gives {ok, status, body} for any status. A body that is not a string is sent as JSON. */
export async function send(path, { method = "GET", body, type = "application/json" } = {}) {
  const options = { method, cache: "no-store", headers: credentialHeader() };
  if (body !== undefined) {
    options.body = typeof body === "string" ? body : JSON.stringify(body);
    options.headers["Content-Type"] = type;
  }
  const reply = await fetch(path, options).catch(() => {
    throw new Error("The gateway did not answer.");
  });
  const answer = await reply.json().catch(() => ({}));
  if (reply.status === 401) dispatchEvent(new CustomEvent("unauthenticated", { detail: answer.detail }));
  return { ok: reply.ok, status: reply.status, body: answer };
}

/** Gives the body of a 2xx, and otherwise throws the problem's detail. */
export async function api(path, options) {
  const { ok, status, body } = await send(path, options);
  if (!ok) throw new Error(body.detail ?? `The gateway answered ${status}.`);
  return body;
}
