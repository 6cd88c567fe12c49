// The token and its role. The token is stored per tab and sent as a header, so no other site can make requests with it.

const sessionEvents = new EventTarget();
let role = null;
let signInMessage = null; // While signed out: why the last token was refused, or "".

export const getToken = () => sessionStorage.getItem("token");
export const getRole = () => role;
export const canLabel = () => role === "review" || role === "admin";
export const canErase = () => role === "admin";
export const isSignedOut = () => signInMessage !== null;
export const getSignInMessage = () => signInMessage;
export const setToken = (token) => sessionStorage.setItem("token", token);

/** Registers a listener for signing in, signing out, and a change of role. */
export const onSessionChange = (listener) => sessionEvents.addEventListener("change", () => listener());

/** Records that the server accepted a request with the role `acceptedRole`. */
export function recordAcceptance(acceptedRole) {
  const hasChanged = isSignedOut() || (role !== null && role !== acceptedRole);
  role = acceptedRole;
  signInMessage = null;
  if (hasChanged) sessionEvents.dispatchEvent(new Event("change"));
}

/** Records that the server refused the token, or a request with none. */
export function recordRefusal() {
  if (getToken())
    signOut(role ? "The server's token has changed. Enter the new one." : "That is not the server's token.");
  else if (!isSignedOut()) signOut();
}

export function signOut(message = "") {
  sessionStorage.removeItem("token");
  role = null;
  signInMessage = message;
  sessionEvents.dispatchEvent(new Event("change"));
}
