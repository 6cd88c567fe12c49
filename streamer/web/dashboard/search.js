// The pages that search accounts: the search results, and the choice of an account to link to another.

import { getJson } from "./api.js";
import { renderAccount, renderEmptyState } from "./components.js";
import { h } from "./dom.js";
import { buildAccountUrl, buildReviewUrl, getAccountId, getAccountKey, getDisplayName } from "./identifiers.js";
import { createPaginatedList, renderFilters, renderTextFilter } from "./pagination.js";

export async function renderSearchPage({ q = "" }, context) {
  const list = await createAccountList(q, buildAccountUrl, () => true, context);
  return ["Search", h("h1.truncate", "Accounts for “", h("bdi", q), "”"), h(".panel", list.element)];
}

export async function renderLinkPage(query, context) {
  const loadAccount = () => getJson("account", getAccountId(query));
  const [{ account }, { status }] = await Promise.all([loadAccount(), getJson("status")]);
  context.keepCurrent(loadAccount);
  const q = query.q ?? getDisplayName(account);
  const allowsDuplicates = status.duplicate_networks.includes(account.network);
  const isLinkable = (other) =>
    other.network !== account.network || (allowsDuplicates && other.account !== account.account);
  const list = await createAccountList(q, (other) => buildReviewUrl(account, other), isLinkable, context);
  const controls = [
    ["network", "account"].map((name) => h("input", { name, type: "hidden" })),
    renderTextFilter("q", "Name, handle or id of the other account", { autofocus: "" }),
  ];
  return [
    "Link accounts",
    h("h1", "Link to another account"),
    h(
      ".panel",
      renderAccount(account),
      h(
        "p.muted",
        `Choose an account on ${allowsDuplicates ? "any" : "another"} network. `,
        "You see the evidence before you confirm the pair.",
      ),
      renderFilters("link", { ...query, q }, controls, (filters) => list.setQuery({ q: filters.q ?? "" })),
    ),
    h(".panel", list.element),
  ];
}

/** Loads the accounts that a search for `q` finds and `isListed` accepts. Each row links to `buildUrl(account)`. */
function createAccountList(q, buildUrl, isListed, context) {
  const renderRow = (summary) =>
    h(
      "a.row",
      { href: buildUrl(summary) },
      renderAccount(summary, "span"),
      h("bdi.id.truncate.muted.small", `id ${summary.account}`),
    );
  const renderEmptyList = () =>
    renderEmptyState(
      "No account found",
      "Search goes by the words of a name, a part of a handle, or the start of an id.",
    );
  return createPaginatedList(
    { path: "accounts", query: { q }, getKey: getAccountKey, renderRow, renderEmptyList, isListed },
    context,
  );
}
