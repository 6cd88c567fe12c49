// The display, the saving and the withdrawal of one pair's label.

import { getJson, postJson, sleep } from "./api.js";
import { renderBadge, renderButton } from "./components.js";
import { confirmAction } from "./dialog.js";
import { h } from "./dom.js";
import { formatDateTime } from "./format.js";
import { buildPairUrl, getDisplayName, getOtherAccountId, getPairId } from "./identifiers.js";
import { canLabel } from "./session.js";

const MAX_EFFECT_WAIT_MS = 3000;
const EFFECT_POLL_INTERVAL_MS = 100;

/** Sends `label` for `pair`, or withdraws the pair's label if it is null. */
export function saveLabel(pair, label) {
  const { same = null, author, reason, sampled } = label ?? {};
  return postJson("labels", { ...pair, same, author, reason, sampled });
}

/** Calls `saveLabel`, and waits briefly until a worker has applied it, so that a reload shows its effect. */
export async function saveLabelAndWait(pair, label) {
  await saveLabel(pair, label);
  const deadline = performance.now() + MAX_EFFECT_WAIT_MS;
  const isApplied = ({ label: same }) => same === (label?.same ?? null);
  while (performance.now() < deadline && !(await getJson("pair", pair).then(isApplied, () => true)))
    await sleep(EFFECT_POLL_INTERVAL_MS);
}

/** Renders what a label says, with its author, time and reason. */
export function renderLabelDetails({ same, author, time, reason, sampled, superseded }) {
  const supersededTitle = "A later label gives one of the accounts another partner";
  return h(
    ".label-details",
    h(
      ".inline",
      renderBadge(same ? "Confirmed" : "Rejected", same ? "good" : "bad"),
      superseded && h("span.pill.warn", { title: supersededTitle }, "Superseded"),
      sampled && renderBadge("Random check", "muted"),
      h(
        "span.muted.small",
        author ? ["by ", h("bdi", author)] : "author not given",
        time !== null && ` · ${formatDateTime(time)}`,
      ),
    ),
    reason && h("p", { dir: "auto" }, reason),
  );
}

/** Renders a button that withdraws `label` once the user confirms, and then calls `onWithdrawn`. */
export function renderWithdrawButton(label, onWithdrawn, signal) {
  const withdrawLabel = async () => {
    const isWithdrawn = await confirmAction({
      title: "Withdraw this label?",
      content: [renderLabelDetails(label), h("p", "The evidence decides the pair again.")],
      buttonLabel: "Withdraw",
      action: () => saveLabelAndWait(getPairId(label, getOtherAccountId(label)), null),
      signal,
    });
    if (isWithdrawn) onWithdrawn();
  };
  return canLabel() && renderButton("Withdraw", withdrawLabel);
}

/** Renders one of an explanation's `conflicts`. */
export function renderConflict({ account, other, label }) {
  const renderName = (summary) => [h("bdi", getDisplayName(summary)), " on ", h("bdi", summary.network)];
  return h(
    ".stack.compact",
    h(
      "p",
      [renderName(account), label?.superseded ? " was also confirmed with " : " has another partner: "],
      h("a", { href: buildPairUrl(account, other) }, renderName(other), " (", h("bdi", other.account), ")"),
    ),
    label ? renderLabelDetails(label) : h("p.muted.small", "Each declares a link to the other."),
  );
}

/** Renders the label and the conflicts of an explanation, if it has any. `controls` are shown beside the label. */
export function renderExistingLabels({ label_record: label, conflicts }, controls) {
  return (
    (label !== null || conflicts.length > 0) &&
    h(
      "section.panel.notice",
      { "aria-label": "Existing labels" },
      label && [h("h2", "This pair has a label"), h(".spread", renderLabelDetails(label), controls)],
      conflicts.length > 0 && [h("h2", "Conflict"), conflicts.map(renderConflict)],
    )
  );
}
