// The overview page: the deployment's status, beside the feed of matches.

import { getJson } from "./api.js";
import { renderBarChart, renderSparkline } from "./charts.js";
import { getNetworkColor, renderBadge, renderCode, renderPanel, renderProperties } from "./components.js";
import { h, updateChildren } from "./dom.js";
import { renderFeed } from "./feed.js";
import {
  capitalize,
  describeStall,
  formatBytes,
  formatCompact,
  formatCount,
  formatDuration,
  formatInteger,
  formatPercent,
  formatTime,
  sum,
} from "./format.js";

const MAX_SHOWN_CAUSES = 20;
const LAG_LABELS_BY_STAGE = {
  ingest: "Records to ingest",
  sketch: "Accounts to extract",
  score: "Accounts to score",
  publish: "Batches to publish",
};

export async function renderOverviewPage(_, context) {
  const tiles = h(".tiles.live-data");
  const sidebar = h(".stack.sidebar.live-data");
  const rejections = h(".stack.live-data");
  const updateStatus = (overview) => {
    updateChildren(tiles, renderTiles(overview));
    updateChildren(
      sidebar,
      [renderPrecision, renderWorkers, renderNetworks, renderModel].map((render) => render(overview)),
    );
    updateChildren(rejections, renderRejections(overview));
  };

  const overview = await getJson("status");
  updateStatus(overview);
  context.onStatus(updateStatus);
  const feed = await renderFeed(overview.status, context);
  return ["Overview", tiles, h(".columns", h(".stack", feed, rejections), sidebar)];
}

const countEvents = (status, outcome) => sum(Object.values(status.events).map((counts) => counts[outcome] ?? 0));

/** Formats the bound of the bucket that holds `quantile` of a cumulative histogram of seconds. */
function formatLatencyQuantile({ bounds, counts }, quantile) {
  const bucket = counts.findIndex((cumulativeCount) => cumulativeCount >= quantile * counts.at(-1));
  return bucket < bounds.length ? `≤ ${formatDuration(bounds[bucket])}` : `> ${formatDuration(bounds.at(-1))}`;
}

function renderTiles({ status, history, latency: recentLatency }) {
  const renderTile = (title, value, caption, sampleField) =>
    h(
      "section.panel.tile",
      { "aria-label": title },
      h("h2", title),
      h("p.figure", value),
      h("p.muted.small.truncate", caption),
      renderSparkline(history.map((sample) => sample[sampleField])),
    );
  const latency = recentLatency.counts.at(-1) ? recentLatency : status.latency;
  const hasLatency = latency.counts.at(-1) > 0;
  return [
    renderTile(
      "Events per second",
      formatCompact(history.at(-1)?.events ?? 0),
      `${formatCompact(countEvents(status, "accepted"))} in all`,
      "events",
    ),
    renderTile("Lag", formatCompact(status.lag.ingest), "records not yet read", "lag"),
    renderTile(
      "Freshness",
      hasLatency ? formatLatencyQuantile(latency, 0.5) : "–",
      hasLatency ? `median · 99% ${formatLatencyQuantile(latency, 0.99)}` : "nothing measured yet",
      "latency",
    ),
    renderTile(
      "Matches",
      formatCompact(status.rows.matches / 2),
      formatCount(status.rows.identities, "identity", "identities"),
      "matches",
    ),
  ];
}

function renderPrecision({ status: { precision } }) {
  if (!precision) {
    const reviewLink = h("a", { href: "#/review" }, "review queue");
    return renderPanel(
      "Measured precision",
      h("p.muted", "Not measured yet. Label the random matches in the ", reviewLink, "."),
    );
  }
  const { estimate, lower, upper, confirmed, labelled } = precision;
  return renderPanel(
    "Measured precision",
    h("p.figure", formatPercent(estimate)),
    h(
      ".muted",
      h("p", `95% interval: ${formatPercent(lower)} to ${formatPercent(upper)}`),
      h("p", `${formatInteger(confirmed)} of ${formatCount(labelled, "random match", "random matches")} confirmed`),
    ),
  );
}

function renderWorkers({ status }) {
  const workers = status.workers.map(({ name, shards, leads: isLeader }) => [
    name,
    `${formatCount(shards.length, "shard")}${isLeader ? ", leader" : ""}`,
  ]);
  const oldestChangeSeconds = status.oldest_pending_change_seconds;
  return renderPanel(
    ["Workers", capitalize(status.doing)],
    workers.length ? renderProperties(workers) : h("p.warn", "None is running."),
    status.stalls.map((stall) => h("p.warn", describeStall(stall))),
    h("hr"),
    renderProperties([
      ...Object.entries(status.lag).map(([stage, lag]) => [LAG_LABELS_BY_STAGE[stage], formatInteger(lag)]),
      ["Oldest pending change", oldestChangeSeconds ? formatDuration(oldestChangeSeconds) : "None"],
    ]),
  );
}

function renderNetworks({ status }) {
  const bars = Object.entries(status.accounts).map(([network, count]) => [network, count, getNetworkColor(network)]);
  return renderPanel(
    ["Accounts", `${formatBytes(status.state_bytes)} of state`],
    bars.length ? renderBarChart(bars) : h("p.muted", "None yet."),
  );
}

function renderModel({ status: { model }, history }) {
  if (!model) return renderPanel("Model", h("p.muted", "None is live yet."));
  const ageSeconds = Math.max(1, (history.at(-1)?.time ?? Date.now() / 1000) - model.trained);
  return renderPanel(
    ["Model", model.pinned && renderBadge("Pinned", "warn")],
    renderProperties([
      ["Id", h("code", model.id)],
      ["Method", model.method],
      ["Trained", model.volume ? `${formatDuration(ageSeconds)} ago` : "Not on this data yet"],
      ["Learned from", model.volume && formatCount(model.labels, "label")],
    ]),
  );
}

function renderRejections({ status, rejections, rejection_causes: causes }) {
  const rejectedCount = countEvents(status, "rejected");
  if (!rejectedCount) return renderPanel("Rejected records", h("p.muted", "None."));
  const shownCauses = causes.slice(0, MAX_SHOWN_CAUSES);
  const otherCount = rejectedCount - sum(shownCauses.map(({ count }) => count));
  if (otherCount > 0) shownCauses.push({ cause: "Other causes", count: otherCount });
  const renderRow = ({ cause, count }) =>
    h("p.row", h("span.grow", renderCode(cause)), h("b.number", formatInteger(count)));
  const renderLatest = ({ time, topic, partition, offset, reason }) =>
    h(
      "p.muted.small",
      `Latest: ${formatTime(time)} · ${topic}, partition ${partition}, offset ${offset} · `,
      renderCode(reason),
    );
  return renderPanel(
    ["Rejected records", renderBadge(formatInteger(rejectedCount), "warn")],
    h(
      "p",
      ["Save them with ", h("code", "streamer dead-letters --json > letters.jsonl"), ", correct each "],
      [h("code", "record"), ", and resend with ", h("code", "streamer dead-letters --resend letters.jsonl"), "."],
    ),
    rejections.slice(0, 1).map(renderLatest),
    h(".rows", shownCauses.map(renderRow)),
  );
}
