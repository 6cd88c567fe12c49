// The page that replaces every other while the user is signed out.

import { pollStatus } from "./connection.js";
import { h } from "./dom.js";
import { getSignInMessage, setToken } from "./session.js";

export async function renderSignInPage() {
  const tokenInput = h("input", {
    type: "password",
    "aria-label": "Token",
    required: "",
    pattern: "\\s*[!-~]+\\s*",
    autofocus: "",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    setToken(tokenInput.value.trim());
    pollStatus();
  };
  const form = h(
    "form.panel.narrow",
    { onsubmit },
    h("h1", "Sign in"),
    getSignInMessage() && h("p.bad", { role: "alert" }, getSignInMessage()),
    h(
      "p.muted",
      ["Enter the server's ", h("code", "http_token"), ", ", h("code", "http_review_token"), " or "],
      [h("code", "http_read_token"), ". It is kept until you sign out or close this tab."],
    ),
    tokenInput,
    h("button.button", "Sign in"),
  );
  return ["Sign in", form];
}
