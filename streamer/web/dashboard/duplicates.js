// The page of all groups of duplicates, and the panel with the group of one account.

import { renderAccount, renderEmptyState, renderPanel, renderProbability, renderRows } from "./components.js";
import { h, updateChildren } from "./dom.js";
import { formatCount } from "./format.js";
import { buildPairUrl, getAccountKey } from "./identifiers.js";
import { createPaginatedList } from "./pagination.js";

export async function renderDuplicatesPage(_query, context) {
  const countText = h("span.muted", { role: "status" });
  const onLoad = ({ total }) => updateChildren(countText, formatCount(total, "group"));
  const list = await createPaginatedList(
    { path: "duplicates", query: {}, getKey: ({ id }) => id, renderRow, renderEmptyList, onLoad },
    context,
  );
  return ["Duplicates", h(".inline.baseline", h("h1", "Duplicates"), countText), h(".panel", list.element)];
}

/** Renders the other accounts of the group of `account`, each as a link to its pair with `account`. */
export function renderDuplicatesPanel(account, group, summaries) {
  const rows = listMembers(group, summaries)
    .filter((member) => member.account !== account.account)
    .map((member) => h("a.row", { href: buildPairUrl(account, member) }, renderAccount(member, "span")));
  return renderPanel(["Duplicates", formatCount(rows.length, "other account")], renderRows(rows, ""));
}

function listMembers({ network, accounts }, summaries) {
  return accounts.map((account) => summaries[getAccountKey({ network, account })]);
}

function renderRow(group, summaries) {
  const members = listMembers(group, summaries).map((member) => renderAccount(member));
  return h(".row", h(".grow", h(".account-list", members)), renderProbability(group.probability, "good"));
}

function renderEmptyList() {
  return renderEmptyState(
    "No duplicates",
    "The accounts of one owner form a group on each network that the setting ",
    h("code", "duplicates"),
    " names.",
  );
}
