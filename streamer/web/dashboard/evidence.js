// The panels that show the evidence for a pair.

import { renderAnchorLinks } from "./charts.js";
import { renderChips, renderPanel } from "./components.js";
import { h } from "./dom.js";
import { formatEvidenceKind, formatSigned } from "./format.js";
import { renderWaterfall } from "./waterfall.js";

const MAX_SHOWN_ITEMS = 24;
const MAX_SHOWN_ANCHOR_LINKS = 8;

const isAnchorLink = (item) => item.accounts.length === 2;

/** Renders the waterfall, the anchor links, and the shared items of each other kind of evidence. */
export function renderEvidencePanels(explanation) {
  const { account, other, evidence, model } = explanation;
  const waterfallPanel = renderPanel(
    ["Weight of the evidence", `Log-odds · model ${model}`],
    renderWaterfall(explanation),
  );
  if (!evidence.length) return [waterfallPanel];
  const anchorLinks = evidence.flatMap(({ items }) => items).filter(isAnchorLink);
  const sections = evidence.map(renderSharedItems).filter(Boolean);
  return [
    waterfallPanel,
    renderPanel(
      ["Linked friends", anchorLinks.length > MAX_SHOWN_ANCHOR_LINKS && `The strongest ${MAX_SHOWN_ANCHOR_LINKS}`],
      anchorLinks.length
        ? renderAnchorLinks(account, other, anchorLinks.slice(0, MAX_SHOWN_ANCHOR_LINKS))
        : h("p.muted", "No friend of one is linked to a friend of the other."),
    ),
    renderPanel("What they have in common", sections.length ? h(".kinds", sections) : h("p.muted", "Nothing.")),
  ];
}

function renderSharedItems({ kind, weight, items }) {
  const texts = items.filter((item) => !isAnchorLink(item)).map(({ text }) => text);
  const weightText = weight !== null && h("span.number.muted", formatSigned(weight));
  return (
    texts.length > 0 &&
    h(
      ".stack",
      h(".spread", h("h3", formatEvidenceKind(kind)), weightText),
      renderChips(texts.slice(0, MAX_SHOWN_ITEMS)),
    )
  );
}
