// The list of labels, as a page and as a panel of an account's page.

import { renderAccount, renderEmptyState } from "./components.js";
import { h, updateChildren } from "./dom.js";
import { formatCount } from "./format.js";
import { buildPairUrl, getAccountKey, getOtherAccountId, getPairKey } from "./identifiers.js";
import { renderLabelDetails, renderWithdrawButton } from "./label_controls.js";
import {
  createPaginatedList,
  renderChoiceFilter,
  renderFilters,
  renderNetworkFilter,
  renderTextFilter,
} from "./pagination.js";

export async function renderLabelsPage(query, context) {
  const countText = h("span.muted", { role: "status" });
  const onLoad = ({ total }) => updateChildren(countText, formatCount(total, "label"));
  const renderEmptyList = (filters) =>
    Object.keys(filters).length
      ? renderEmptyState("No label found", "None has all that the filters ask for.")
      : renderEmptyState(
          "No labels yet",
          "Confirm or reject pairs on the ",
          h("a", { href: "#/review" }, "review page"),
          ".",
        );
  const [list, networkFilter] = await Promise.all([
    createLabelList({ query, renderEmptyList, onLoad }, context),
    renderNetworkFilter(query.network),
  ]);
  const controls = [
    renderTextFilter("account", "Account id"),
    renderTextFilter("author", "Author"),
    networkFilter,
    renderChoiceFilter("same", "Decision", [
      ["", "All decisions"],
      ["true", "Confirmed"],
      ["false", "Rejected"],
    ]),
  ];
  return [
    "Labels",
    h(".inline.baseline", h("h1", "Labels"), countText),
    renderFilters("labels", query, controls, list.setQuery),
    h(".panel", list.element),
  ];
}

/** Loads a list of labels, each of which can be withdrawn. `options` are those of `createPaginatedList`. */
export async function createLabelList(options, context) {
  const renderRow = (label, summaries) => {
    const [account, other] = [label, getOtherAccountId(label)].map((id) => summaries[getAccountKey(id)]);
    return h(
      ".row.label",
      renderAccount(account),
      renderAccount(other),
      renderLabelDetails(label),
      h(
        ".inline.actions",
        h("a.button", { href: buildPairUrl(account, other) }, "Evidence"),
        renderWithdrawButton(label, () => list.refresh(), context.signal),
      ),
    );
  };
  const list = await createPaginatedList({ path: "labels", getKey: getPairKey, renderRow, ...options }, context);
  return list;
}
