// The HTTP client.

import { getToken, recordAcceptance, recordRefusal } from "./session.js";

const REQUEST_TIMEOUT_MS = 20_000;
const RECONNECT_DELAY_MS = 1000;
const ROLE_HEADER = "Streamer-Role";

/** A failed request. `status` is the HTTP status, or 0 if the server did not respond. */
export class RequestError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Whether the same request may succeed later. */
export const isTransientError = ({ status }) => status === 0 || status > 500;

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

const rejectUnanswered = () => Promise.reject(new RequestError(0, "the server does not answer"));

async function sendRequest(path, options) {
  const token = getToken();
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
  const response = await fetch(`api/${path}`, { headers, signal, ...options }).catch(rejectUnanswered);
  if (token === getToken()) {
    if (response.status === 401) recordRefusal();
    else if (response.headers.has(ROLE_HEADER)) recordAcceptance(response.headers.get(ROLE_HEADER));
  }
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({ error: `the server answered ${response.status}` }));
  throw new RequestError(response.status, error);
}

export async function getJson(path, query = {}, timeoutMs = REQUEST_TIMEOUT_MS) {
  const response = await sendRequest(`${path}?${new URLSearchParams(query)}`, {
    signal: AbortSignal.timeout(timeoutMs),
  });
  return response.json().catch(rejectUnanswered);
}

export const postJson = (path, body) => sendRequest(path, { method: "POST", body: JSON.stringify(body) });

/**
 * Calls `listener` whenever matches change, until `signal` aborts. It uses fetch, as EventSource cannot send a token.
 * A hidden tab closes its stream, because a browser has only six connections to a server for all its tabs.
 */
export async function subscribeToChanges(listener, signal) {
  while (!signal.aborted) {
    const connection = new AbortController();
    const options = { signal: AbortSignal.any([signal, connection.signal]) };
    document.addEventListener("visibilitychange", () => connection.abort(), options);
    try {
      const reader = document.hidden ? null : (await sendRequest("stream", options)).body.getReader();
      while (reader && !(await reader.read()).done) await listener();
    } catch {
      // The status poll reports a lost connection.
    }
    connection.abort();
    await sleep(RECONNECT_DELAY_MS);
  }
}
