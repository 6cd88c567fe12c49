// Lists of the items of a paginated endpoint. They stay current, and keep their length when the user goes back to them.

import { getJson } from "./api.js";
import { renderButton, renderMessage } from "./components.js";
import { h, updateChildren } from "./dom.js";
import { buildPageUrl } from "./identifiers.js";
import { replaceUrl } from "./page_state.js";

const MAX_REQUESTED_ITEMS = 500;
const FILTER_DELAY_MS = 200;

/**
 * Loads a list, and resolves to its `element` and the functions `refresh()` and `setQuery(query)`. The options are:
 * - `path` and `query`, of the endpoint;
 * - `getKey(item)`, `renderRow(item, summaries)` and `renderEmptyList(query)`;
 * - optionally `pageSize`, `isListed(item)`, and `onLoad({ total, itemCount, hasMore, query })`.
 */
export async function createPaginatedList(options, { state, keepCurrent }) {
  const { path, getKey, renderRow, renderEmptyList, pageSize = 30, isListed = () => true, onLoad } = options;
  const rows = h(".rows");
  const errorMessage = h("span.bad", { role: "alert" });
  let query = options.query;
  let latestLoad;
  state[path] ??= pageSize; // The number of rows to show.

  /** Fetches more than `count` distinct items if there are that many. A page may repeat an item, or be empty. */
  const fetchItems = async (count, isCurrent) => {
    const itemsByKey = new Map();
    const summaries = {};
    let page = { next: "" };
    for (let limit = count + 1; page.next !== null && itemsByKey.size <= count && isCurrent(); limit *= 2) {
      page = await getJson(path, { ...query, cursor: page.next, limit: Math.min(limit, MAX_REQUESTED_ITEMS) });
      for (const item of page.items.filter(isListed)) itemsByKey.set(getKey(item), item);
      Object.assign(summaries, page.cards);
    }
    return { items: [...itemsByKey.values()], summaries, total: page.total };
  };
  const refresh = async () => {
    const load = Symbol();
    latestLoad = load;
    const { items, summaries, total } = await fetchItems(state[path], () => load === latestLoad);
    if (load !== latestLoad) return;
    const newRows = items.slice(0, state[path]).map((item) => {
      const row = renderRow(item, summaries);
      row.dataset.key = getKey(item);
      return row;
    });
    const hasMore = items.length > newRows.length;
    updateChildren(rows, newRows.length ? newRows : renderEmptyList(query));
    updateChildren(errorMessage);
    moreButton.hidden = !hasMore;
    footer.hidden = !hasMore;
    onLoad?.({ total, itemCount: newRows.length, hasMore, query });
  };
  const refreshOrReport = () =>
    refresh().catch((error) => {
      updateChildren(errorMessage, renderMessage(error.message));
      footer.hidden = false;
    });
  const showMoreRows = async () => {
    const firstNewIndex = rows.childElementCount;
    state[path] = firstNewIndex + pageSize;
    await refreshOrReport();
    const firstRow = rows.children[firstNewIndex];
    (firstRow?.querySelector("a") ?? firstRow)?.focus();
  };
  const setQuery = (newQuery) => {
    query = newQuery;
    state[path] = pageSize;
    return refreshOrReport();
  };
  const moreButton = renderButton("Show more", showMoreRows);
  const footer = h("p.inline.list-footer", moreButton, errorMessage);

  await refresh();
  keepCurrent(refresh);
  return { element: h(".list", rows, footer), refresh: refreshOrReport, setQuery };
}

/** Renders `controls` with the values in `query`. A change updates the URL of `route`, and calls `onChange`. */
export function renderFilters(route, query, controls, onChange) {
  let timer;
  const applyFilters = () => {
    if (!form.isConnected) return;
    const newQuery = Object.fromEntries([...new FormData(form)].filter(([, value]) => value));
    replaceUrl(buildPageUrl(route, newQuery));
    onChange(newQuery);
  };
  const oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(applyFilters, FILTER_DELAY_MS);
  };
  const form = h("form.filters", { oninput, onsubmit: (event) => event.preventDefault() }, controls);
  for (const control of form.elements) {
    if (control.type === "checkbox") control.checked = control.name in query;
    else control.value = query[control.name] ?? "";
  }
  return form;
}

export const renderTextFilter = (name, label, attributes = {}) =>
  h("input", { name, type: "search", placeholder: label, "aria-label": label, maxlength: 2048, ...attributes });

/** Renders a choice among `options`, each [value, text]. */
export const renderChoiceFilter = (name, label, options) =>
  h(
    "select",
    { name, "aria-label": label },
    options.map(([value, text]) => h("option", { value }, text)),
  );

/** Renders a choice among the deployment's networks, and `selectedNetwork` even if it has no account. */
export async function renderNetworkFilter(selectedNetwork) {
  const { status } = await getJson("status");
  const networks = new Set([...Object.keys(status.accounts), selectedNetwork].filter(Boolean));
  const options = [...networks].map((network) => [network, network]);
  return renderChoiceFilter("network", "Network", [["", "All networks"], ...options]);
}
