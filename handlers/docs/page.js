// The OpenAPI document depends on who asks for it, so this page fetches it and hands it to Swagger UI.
"use strict";

// Whatever address reached this page also reaches the API, and is the only one that it may call.
const root = new URL("../", document.currentScript.src).href;
const notice = document.getElementById("notice");
const isToken = (credential) => /^eyJ[\w-]*\.[\w-]+\.[\w-]+$/.test(credential);

function headersFor(credential) {
  if (!credential) return {};
  return isToken(credential) ? { Authorization: `Bearer ${credential}` } : { "X-API-Key": credential };
}

/** Swagger UI would round the numbers of an example that it made up. One line of JSON Lines is JSON too. */
function keepDigits(spec) {
  for (const { post } of Object.values(spec.paths)) {
    const content = post?.requestBody?.content ?? {};
    const example = content["application/x-ndjson"]?.["x-example"];
    if (example) content["application/json"].example = content["application/x-ndjson"].example = example;
  }
}

/** Has Swagger UI show an example that is text as it stands, where it would parse it. */
const verbatimExamples = () => ({
  afterLoad() {
    const make = this.fn.getSampleSchema;
    this.fn.getSampleSchema = (schema, type, options, example) =>
      typeof example === "string" ? example : make(schema, type, options, example);
  },
});

async function fetchSpec(credential) {
  if (!window.SwaggerUIBundle) {
    throw new Error('Swagger UI did not load. On a closed network the operator can set "swagger_ui".');
  }
  if (/[^\x20-\x7e]/.test(credential))
    throw new Error("That is not a key or a token: look for a stray character.");
  const reply = await fetch(`${root}openapi.json`, { headers: headersFor(credential) }).catch(() => null);
  const spec = await reply?.json().catch(() => null);
  if (!spec || !reply.ok) throw new Error(spec?.detail ?? "The gateway did not answer.");
  spec.servers = [{ url: root.slice(0, -1) }];
  keepDigits(spec);
  return spec;
}

/** The last credential is forgotten first, so that nothing is sent in its name if this one fails or is slow. */
async function show(credential) {
  const node = document.createElement("div");
  document.getElementById("swagger").replaceChildren(node);
  try {
    const spec = await fetchSpec(credential);
    if (!node.isConnected) return;
    const ui = SwaggerUIBundle({
      spec,
      domNode: node,
      plugins: [verbatimExamples],
      validatorUrl: null,
      tryItOutEnabled: true,
      defaultModelsExpandDepth: 0,
      onComplete() {
        if (credential) ui.preauthorizeApiKey(isToken(credential) ? "token" : "key", credential);
      },
    });
    if (credential) notice.textContent = "Open a table's POST and press Execute to send a record.";
  } catch (error) {
    if (node.isConnected) notice.textContent = error.message;
  }
}

document.getElementById("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  notice.textContent = "Loading…";
  show(
    document
      .getElementById("credential")
      .value.trim()
      .replace(/^Bearer\s+/i, ""),
  );
});
addEventListener("DOMContentLoaded", () => show(""));
