// The waterfall chart of an explanation: from the prior, through each match weight, to the pair's probability.

import { h } from "./dom.js";
import { formatEvidenceKind, formatPercent, formatSigned } from "./format.js";

const MAX_INFERRED_PROBABILITY = 0.9999;
const NEGLIGIBLE_WEIGHT = 0.05;
const LABELS_BY_OVERRIDE_CAUSE = {
  confirmed: "Confirmed by a label",
  rejected: "Rejected by a label",
  declared: "Links on both sides",
  other_partner: "Has another partner",
  undiscoverable: "Not discoverable",
  not_candidate: "Not a candidate",
  not_linked: "Networks not linked",
};

/** Renders the chart. Its axis is in log-odds. */
export function renderWaterfall(explanation) {
  const { threshold, probability } = explanation;
  let total = 0;
  const missingKinds = explanation.evidence.filter(({ weight }) => weight === null).map(({ kind }) => kind);
  const steps = listSteps(explanation).map((step) => {
    const start = total;
    total += step.weight;
    return { ...step, start, end: total };
  });
  const thresholdLogOdds = threshold > 0 && threshold < 1 ? Math.log(threshold / (1 - threshold)) : null;
  const plottedValues = [0, thresholdLogOdds ?? 0, ...steps.map(({ end }) => end)];
  const axisMin = Math.min(...plottedValues) - 1;
  const axisMax = Math.max(...plottedValues) + 2;
  const toPercent = (distance) => `${(100 * distance) / (axisMax - axisMin)}%`;
  const getPosition = (value) => ({ left: toPercent(value - axisMin) });

  const renderTrack = (start, end, color, hasConnector) =>
    h(
      ".track",
      h("i.rule", { style: getPosition(0) }),
      thresholdLogOdds !== null && h("i.rule.threshold", { style: getPosition(thresholdLogOdds) }),
      hasConnector && h("i.join", { style: getPosition(end) }),
      h(`i.step.${color}`, {
        style: { ...getPosition(Math.min(start, end)), width: toPercent(Math.abs(end - start)) },
      }),
    );
  const renderStep = ({ label, weight, color, start, end }) => [
    h("span", label),
    renderTrack(start, end, color, true),
    h(`span.number.${color}`, formatSigned(weight)),
  ];
  const thresholdText = `match at ${formatPercent(threshold).replace(".00", "")}`;
  const thresholdLabel =
    thresholdLogOdds !== null && h("span.small", { style: getPosition(thresholdLogOdds) }, thresholdText);
  return h(
    "figure.waterfall",
    { "aria-label": "The evidence, in log-odds" },
    steps.map(renderStep),
    [h("b", "Total"), renderTrack(0, total, "hue-0"), h("span.number", formatSigned(total))],
    [h("b", "Probability"), h(".track.axis", thresholdLabel), h("span.number", formatPercent(probability))],
    missingKinds.length > 0 &&
      h("figcaption.muted.small", `No data: ${missingKinds.map(formatEvidenceKind).join(", ")}`),
  );
}

/** Returns the `label`, `weight` and `color` of each step. An undiscoverable pair has no evidence, and so no prior. */
function listSteps({ account, other, prior, evidence, competition, override, probability }) {
  const steps = evidence
    .filter(({ weight }) => weight !== null)
    .map(({ kind, weight }) => ({
      label: formatEvidenceKind(kind),
      weight,
      color: getColor(weight),
    }));
  if (evidence.length) steps.unshift({ label: "Before evidence", weight: prior, color: "muted" });
  if (override)
    return [...steps, { label: LABELS_BY_OVERRIDE_CAUSE[override.cause], weight: override.weight, color: "warn" }];
  if (account.network === other.network) return steps; // Duplicates do not compete.
  const isCapped = probability >= MAX_INFERRED_PROBABILITY && competition < 0;
  const label = isCapped ? `Capped at ${formatPercent(MAX_INFERRED_PROBABILITY)}` : "Competitors, calibration";
  return [...steps, { label, weight: competition, color: "muted" }];
}

function getColor(weight) {
  if (Math.abs(weight) < NEGLIGIBLE_WEIGHT) return "muted";
  return weight > 0 ? "good" : "bad";
}
