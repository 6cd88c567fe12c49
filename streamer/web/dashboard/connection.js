// The polling of the deployment's status: the connection badge, the banner, and the refreshing of open pages.

import { getJson, sleep } from "./api.js";
import { getNetworkColor, renderMessage } from "./components.js";
import { h, updateChildren } from "./dom.js";
import { describeStall } from "./format.js";
import { getRole, getToken, isSignedOut, onSessionChange } from "./session.js";

const POLL_INTERVAL_MS = 1000;
const STATUS_TIMEOUT_MS = 3800; // The server waits 3 s for Kafka or Redis, and then names the cause.
const MIN_REFRESH_DELAY_MS = 2500;
const REFRESH_DELAY_PER_DURATION = 4; // So that a slow refresh takes at most a fifth of the time.
const ROLE_DESCRIPTIONS = { read: "Read-only", review: "Reviewer" };

const banner = document.querySelector("#banner");
const connectionBadge = document.querySelector("#connection");
const roleBadge = document.querySelector("#role");
const signOutButton = document.querySelector("#sign-out");
const statusEvents = new EventTarget();

/** Calls `listener` with each polled status, until `signal` aborts. */
export function onStatus(listener, signal) {
  statusEvents.addEventListener("status", ({ detail }) => listener(detail), { signal });
}

/** Calls `refresh` periodically while the tab is visible and connected, and `onNotFound` if it fails with a 404. */
export function keepCurrent(refresh, onNotFound, signal) {
  let dueTime = performance.now() + MIN_REFRESH_DELAY_MS;
  onStatus(async () => {
    const startTime = performance.now();
    if (startTime < dueTime || document.hidden) return;
    dueTime = Infinity;
    try {
      await refresh();
    } catch (error) {
      if (error.status === undefined) reportError(error); // The banner reports a failed request.
      if (error.status === 404 && !signal.aborted) onNotFound();
    }
    const endTime = performance.now();
    dueTime = endTime + Math.max(MIN_REFRESH_DELAY_MS, REFRESH_DELAY_PER_DURATION * (endTime - startTime));
  }, signal);
}

export async function pollStatus() {
  let overview;
  try {
    overview = await getJson("status", {}, STATUS_TIMEOUT_MS);
  } catch ({ status, message }) {
    const cause = status ? message : "the web server does not answer";
    if (status !== 401) showState("Disconnected", "bad", `${cause}. What is shown may be out of date. Trying again`);
    return;
  }
  if (isSignedOut()) return;
  const { accounts, workers, stalls } = overview.status;
  Object.keys(accounts).forEach(getNetworkColor);
  if (!workers.length)
    showState("No workers", "warn", "no worker is running, so events wait in Kafka. Start one with `streamer worker`");
  else if (stalls.length) showState("Stalled", "warn", describeStall(stalls[0]));
  else showState("Live", "good");
  statusEvents.dispatchEvent(new CustomEvent("status", { detail: overview }));
}

export async function pollStatusForever() {
  for (;;) {
    await sleep(POLL_INTERVAL_MS);
    await pollStatus();
  }
}

/** Sets the badges in the header, and shows `cause` in the banner if there is one. */
function showState(state, color, cause) {
  connectionBadge.className = `pill ${color}`;
  updateChildren(connectionBadge, state);
  updateChildren(roleBadge, ROLE_DESCRIPTIONS[getRole()]);
  signOutButton.hidden = !getToken();
  document.body.classList.toggle("disconnected", color === "bad");
  banner.hidden = !cause;
  updateChildren(banner, cause && h("span", renderMessage(cause)));
}

onSessionChange(() => isSignedOut() && showState("Signed out", "muted"));
