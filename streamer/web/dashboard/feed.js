// The overview's feed of the latest changes to matches.

import { getJson, sleep, subscribeToChanges } from "./api.js";
import { renderAccount, renderEmptyState, renderPanel, renderProbability } from "./components.js";
import { h, updateChildren } from "./dom.js";
import { formatCount, formatTime } from "./format.js";
import { buildPairUrl, getAccountKey, getOtherAccountId } from "./identifiers.js";
import { renderChangeKind } from "./match_history.js";

const ROW_COUNT = 12;
const MAX_REQUESTED_CHANGES = 500;
const MIN_REFRESH_INTERVAL_MS = 400;

/** Loads the feed's panel. `initialStatus` is the deployment's, which explains an empty feed. */
export async function renderFeed(initialStatus, { signal, onStatus }) {
  const rows = h(".rows.live-data");
  const subtitle = h("span");
  let status = initialStatus;
  let newestChangeId = "";
  let pendingRefresh = null;

  // The feed is replaced, not appended to, so that an erased account leaves it too.
  const replaceRows = async () => {
    const { items: changes, cards: summaries } = await getJson("changes", { limit: ROW_COUNT });
    const newCount = newestChangeId ? changes.findIndex(({ id }) => id === newestChangeId) : 0;
    const newRows = changes.map((change, index) => renderChange(change, summaries, index < newCount));
    updateChildren(rows, newRows.length ? newRows : renderEmptyFeed(status));
    newestChangeId = changes[0]?.id ?? "";
  };
  const removeUnlistedRows = async () => {
    const { items: changes } = await getJson("changes", { limit: MAX_REQUESTED_CHANGES });
    const changeIds = new Set(changes.map(({ id }) => id));
    updateChildren(
      rows,
      [...rows.children].filter(({ dataset }) => changeIds.has(dataset.key)),
    );
  };
  const refreshFeed = () => {
    const isPaused = rows.querySelector("a:hover, a:focus");
    updateChildren(subtitle, isPaused ? "Paused while you choose" : "Newest first");
    pendingRefresh ??= (isPaused ? removeUnlistedRows() : replaceRows()).finally(() => (pendingRefresh = null));
    return pendingRefresh;
  };

  await refreshFeed();
  onStatus((overview) => {
    status = overview.status;
    refreshFeed().catch(() => {}); // The next poll reports a lost connection.
  });
  subscribeToChanges(() => refreshFeed().then(() => sleep(MIN_REFRESH_INTERVAL_MS)), signal);
  return renderPanel(["Live matches", subtitle], rows);
}

function renderChange(change, summaries, isNew) {
  const account = summaries[getAccountKey(change)];
  const other = summaries[getAccountKey(getOtherAccountId(change))];
  return h(
    `a.row.change.${change.kind}.${isNew ? "arrived" : ""}`,
    { href: buildPairUrl(account, other), "data-key": change.id },
    renderAccount(account, "span"),
    renderAccount(other, "span"),
    renderChangeKind(change),
    h("span.outcome", h("time.muted.small.number", formatTime(change.time)), renderProbability(change.probability)),
  );
}

function renderEmptyFeed({ accounts, lag, workers, events }) {
  const networkCount = Object.keys(accounts).length;
  if (lag.ingest && !workers.length)
    return renderEmptyState(
      "Waiting for a worker",
      [`Kafka holds ${formatCount(lag.ingest, "unread record")}. Start a worker with `],
      [h("code", "streamer worker"), "."],
    );
  if (Object.values(lag).some(Boolean))
    return renderEmptyState("Events are being processed", "Matches appear here as they are found.");
  if (!networkCount && Object.keys(events).length)
    return renderEmptyState("No accounts", "The records so far were rejected or skipped, or their accounts are gone.");
  if (!networkCount)
    return renderEmptyState(
      "No events yet",
      ["Send some with ", h("code", "streamer send FILE")],
      ". Matches appear here as they are found.",
    );
  if (networkCount === 1)
    return renderEmptyState(
      "Only one network so far",
      "A match joins accounts on two networks. Send the other's events too.",
    );
  return renderEmptyState("No matches yet", "They appear here once the evidence for a pair passes the threshold.");
}
