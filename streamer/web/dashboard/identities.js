// The page of all identities.

import { renderAccount, renderBadge, renderEmptyState } from "./components.js";
import { h, updateChildren } from "./dom.js";
import { formatCount, formatInteger } from "./format.js";
import { buildPairUrl, getAccountKey, getDisplayName } from "./identifiers.js";
import { createPaginatedList, renderFilters, renderNetworkFilter, renderTextFilter } from "./pagination.js";

const hasFilter = (query) => Object.keys(query).length > 0;

export async function renderIdentitiesPage(query, context) {
  const countText = h("span.muted", { role: "status" });
  const onLoad = ({ total, itemCount, hasMore, query: filters }) => {
    const selectedText = hasFilter(filters) && `${hasMore ? "More than " : ""}${formatInteger(itemCount)} of `;
    updateChildren(countText, selectedText, formatCount(total, "identity", "identities"));
  };
  const [list, networkFilter] = await Promise.all([
    createPaginatedList(
      { path: "identities", query, getKey: ({ id }) => id, renderRow, renderEmptyList, onLoad },
      context,
    ),
    renderNetworkFilter(query.network),
  ]);
  const controls = [
    renderTextFilter("q", "Filter by name, handle or id"),
    networkFilter,
    h("label.inline", h("input", { name: "left_out", type: "checkbox", value: "true" }), "With a match left out"),
  ];
  return [
    "Identities",
    h(".inline.baseline", h("h1", "Identities"), countText),
    renderFilters("identities", query, controls, list.setQuery),
    h(".panel", list.element),
  ];
}

/** Renders a link to each of an identity's `left_out` pairs, and the numbers that its row omits. */
export function renderExcludedMatches({ left_out, omitted_accounts, omitted_left_out }, summaries) {
  const renderName = (member) => [
    h("bdi", getDisplayName(summaries[getAccountKey(member)])),
    h("span.muted", " on ", h("bdi", member.network)),
  ];
  const renderPair = ([first, second]) =>
    h(
      "a.excluded-match.small",
      { href: buildPairUrl(first, second), title: "A match that conflicts with stronger ones" },
      renderBadge("Match left out", "warn"),
      h("span", renderName(first), " · ", renderName(second)),
    );
  return [
    left_out.map(renderPair),
    omitted_left_out &&
      h("p.muted.small", `And ${formatCount(omitted_left_out, "more match", "more matches")} left out`),
    omitted_accounts && h("p.muted.small", `And ${formatCount(omitted_accounts, "more account")}`),
  ];
}

function renderRow(identity, summaries) {
  const accounts = identity.accounts.map((account) => renderAccount(summaries[getAccountKey(account)]));
  return h(".row", h(".grow.stack.compact", h(".account-list", accounts), renderExcludedMatches(identity, summaries)));
}

function renderEmptyList(query) {
  if (hasFilter(query)) return renderEmptyState("No identity found", "None has all that the filters ask for.");
  return renderEmptyState(
    "No identities yet",
    "Matched accounts join into an identity, with at most one account per network.",
  );
}
