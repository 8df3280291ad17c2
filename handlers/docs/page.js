// The OpenAPI document depends on who asks for it, so this page fetches it and hands it to Swagger UI.
"use strict";

const notice = document.getElementById("notice");
const isToken = (credential) => /^eyJ[\w-]*\.[\w-]+\.[\w-]+$/.test(credential);

function headersFor(credential) {
  if (!credential) return {};
  return isToken(credential) ? { Authorization: `Bearer ${credential}` } : { "X-API-Key": credential };
}

async function show(credential) {
  if (!window.SwaggerUIBundle) {
    throw new Error('Swagger UI did not load. On a closed network the operator can set "swagger_ui".');
  }
  const reply = await fetch("/openapi.json", { headers: headersFor(credential) });
  const spec = await reply.json();
  if (!reply.ok) throw new Error(spec.detail);

  // Whatever address reached this page also reaches the API, and is the only one that it may call.
  spec.servers = [{ url: location.origin }];
  const node = document.createElement("div");
  document.getElementById("swagger").replaceChildren(node);
  const ui = SwaggerUIBundle({
    spec,
    domNode: node,
    validatorUrl: null,
    tryItOutEnabled: true,
    defaultModelsExpandDepth: 0,
    onComplete() {
      if (credential) ui.preauthorizeApiKey(isToken(credential) ? "token" : "key", credential);
    },
  });
  if (credential) notice.textContent = "Open a table's POST and press Execute to send a record.";
}

const showOrExplain = (credential) => show(credential).catch((error) => (notice.textContent = error.message));

document.getElementById("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  showOrExplain(document.getElementById("credential").value.trim().replace(/^Bearer\s+/i, ""));
});
addEventListener("load", () => showOrExplain(""));
