// The changes to matches: their badge, and the timeline of one pair.

import { renderBadge, renderProbability } from "./components.js";
import { h } from "./dom.js";
import { capitalize, formatDateTime, formatEvidenceKind, formatSigned } from "./format.js";
import { createPaginatedList } from "./pagination.js";

const PAGE_SIZE = 8;
const CAPTIONS_BY_REASON = {
  evidence: "less evidence",
  competitor: "by a competitor",
  label: "by a label",
  model: "new model",
  policy: "by a setting",
  removed: "removed",
};
const COLORS_BY_CHANGE_KIND = { new: "good", changed: "hue-0", withdrawn: "bad" };

/** Renders whether a change made, changed or withdrew a match, and its reason. */
export function renderChangeKind({ kind, reason }) {
  return h(
    "span.kind",
    renderBadge(capitalize(kind), COLORS_BY_CHANGE_KIND[kind]),
    reason && h("span.muted.small", CAPTIONS_BY_REASON[reason] ?? reason),
  );
}

/** Loads the timeline of a pair's match, with the evidence and the model at the time of each change. */
export async function renderPairHistory(pair, context) {
  const getKey = ({ time, kind }) => `${time} ${kind}`;
  const renderEmptyList = () => h("p.row.muted", "The pair has not been matched within the history's retention.");
  const options = { path: "history", query: pair, getKey, renderRow, renderEmptyList, pageSize: PAGE_SIZE };
  const list = await createPaginatedList(options, context);
  return list.element;
}

function renderRow(entry) {
  const weights = Object.entries(entry.evidence).map(([kind, weight]) =>
    h("li.chip", `${formatEvidenceKind(kind)} `, h(`b.${weight < 0 ? "bad" : "good"}`, formatSigned(weight))),
  );
  return h(
    `.row.history-entry.${entry.kind}`,
    renderChangeKind(entry),
    h("p.muted.small", h("time", formatDateTime(entry.time)), ` · model ${entry.model}`),
    renderProbability(entry.probability),
    h("ul.inline", weights.length ? weights : h("li.chip", "Confirmed by a label")),
  );
}
