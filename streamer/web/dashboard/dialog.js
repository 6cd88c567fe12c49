// Modal dialogs that ask for confirmation.

import { renderButton, renderMessage } from "./components.js";
import { h, updateChildren } from "./dom.js";

/**
 * Opens a dialog, and resolves to whether the user confirmed and `action` succeeded. An error of `action` is shown in
 * the dialog, which stays open. It closes when `signal` aborts.
 */
export function confirmAction({ title, content, buttonLabel, action = async () => {}, signal }) {
  const { promise, resolve } = Promise.withResolvers();
  const errorMessage = h("p.bad", { role: "alert" });
  const closeDialog = (isConfirmed) => {
    dialog.close();
    dialog.remove();
    resolve(isConfirmed);
  };
  const cancel = () => closeDialog(false);
  const confirm = () =>
    action().then(
      () => closeDialog(true),
      (error) => updateChildren(errorMessage, renderMessage(error.message)),
    );
  const dialog = h(
    "dialog.panel",
    { onclose: cancel, "aria-label": title },
    h("h2", title),
    content,
    errorMessage,
    h(".spread", renderButton("Cancel", cancel), renderButton(buttonLabel, confirm, "bad")),
  );
  signal.addEventListener("abort", cancel);
  document.querySelector("main").append(dialog);
  dialog.showModal();
  dialog.querySelector("button").focus();
  return promise;
}
