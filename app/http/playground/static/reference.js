// Shows the server's OpenAPI document in Swagger UI. A key guards that document too.

import {authorization, request, storeKey} from "./api.js";
import {$} from "./dom.js";

async function show() {
  try {
    const spec = await (await request("openapi.json")).json();
    $("form").hidden = true;
    SwaggerUIBundle({
      spec,
      domNode: $("reference"),
      defaultModelRendering: "model",
      defaultModelExpandDepth: 2,
      validatorUrl: null,  // it would be told the document's address
      requestInterceptor: call => ({...call, headers: {...call.headers, ...authorization()}}),
    });
  } catch (error) {
    $("form").hidden = false;
    $("error").textContent = error.message;
  }
}

$("form").onsubmit = event => {
  event.preventDefault();
  storeKey($("key").value);
  show();
};
show();
