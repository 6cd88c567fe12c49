// Routing, and the controls in the header.

import { renderAccountPage } from "./account.js";
import { isTransientError, sleep } from "./api.js";
import { renderButton, renderEmptyState, renderMessage, renderPlaceholder } from "./components.js";
import { keepCurrent, onStatus, pollStatus, pollStatusForever } from "./connection.js";
import { h, updateChildren } from "./dom.js";
import { renderDuplicatesPage } from "./duplicates.js";
import { buildPageUrl } from "./identifiers.js";
import { renderIdentitiesPage } from "./identities.js";
import { renderLabelsPage } from "./labels.js";
import { renderOverviewPage } from "./overview.js";
import { enterHistoryEntry, restoreScrollPosition } from "./page_state.js";
import { renderPairPage } from "./pair.js";
import { renderReviewPage } from "./review.js";
import { renderLinkPage, renderSearchPage } from "./search.js";
import { isSignedOut, onSessionChange, signOut } from "./session.js";
import { renderSignInPage } from "./sign_in.js";

const FIRST_STATUS_TIMEOUT_MS = 500;
/**
 * The pages by route. Each takes its query and a context, and resolves to its title and its content. The context has:
 * - `signal`, which aborts when the user leaves the page;
 * - `state`, an object that is kept for when the user goes back to the page;
 * - `onStatus(listener)`, which registers a listener for each polled status;
 * - `keepCurrent(refresh)`, which calls `refresh` periodically, and reopens the page if its account is gone.
 */
const PAGES = new Map([
  ["", renderOverviewPage],
  ["account", renderAccountPage],
  ["pair", renderPairPage],
  ["review", renderReviewPage],
  ["search", renderSearchPage],
  ["link", renderLinkPage],
  ["identities", renderIdentitiesPage],
  ["duplicates", renderDuplicatesPage],
  ["labels", renderLabelsPage],
]);

const main = document.querySelector("main");
const searchForm = document.querySelector("#search");
let navigation = new AbortController();

/** Renders the page that the URL's fragment names. */
async function openPage() {
  navigation.abort();
  navigation = new AbortController();
  const { signal } = navigation;
  const [, route, queryString] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  for (const tab of document.querySelectorAll("nav a")) tab.ariaCurrent = tab.hash === `#/${route}` ? "page" : null;
  const context = {
    signal,
    state: enterHistoryEntry(),
    onStatus: (listener) => onStatus(listener, signal),
    keepCurrent: (refresh) => keepCurrent(refresh, openPage, signal),
  };
  const renderPage = isSignedOut() ? renderSignInPage : (PAGES.get(route) ?? renderNotFoundPage);
  updateChildren(main, renderPlaceholder(), renderPlaceholder());
  const query = Object.fromEntries(new URLSearchParams(queryString));
  const [title, ...content] = await renderPage(query, context).catch((error) =>
    signal.aborted ? [] : renderErrorPage(error, context),
  );
  if (signal.aborted) return;
  document.title = `${title} · streamer`;
  main.replaceChildren();
  updateChildren(main, content);
  restoreScrollPosition();
  if (!searchForm.contains(document.activeElement))
    (main.querySelector("[autofocus]") ?? main).focus({ preventScroll: true });
}

const renderNoticePage = (title, ...advice) => [title, h(".panel", renderEmptyState(title, advice))];

async function renderNotFoundPage() {
  return renderNoticePage("No such page", h("a", { href: "#/" }, "Go to the overview"));
}

function renderErrorPage(error, context) {
  if (error.status === 404)
    return renderNoticePage("No such account", "It was never sent, is inactive, or was erased.");
  if (isTransientError(error)) context.keepCurrent(openPage);
  const retryButton = renderButton("Try again", openPage);
  return renderNoticePage("Cannot show this page", renderMessage(error.message), h("br"), h("br"), retryButton);
}

searchForm.addEventListener("submit", (event) => {
  event.preventDefault();
  if (searchForm.q.value.trim()) location.hash = buildPageUrl("search", { q: searchForm.q.value });
  main.focus();
});
document.querySelector("#sign-out").addEventListener("click", () => {
  searchForm.reset();
  signOut();
});
addEventListener("keydown", (event) => {
  if (event.target.closest("dialog")) return;
  if (event.key === "/" && !event.target.closest("input")) {
    event.preventDefault();
    searchForm.q.select();
    searchForm.q.focus();
  } else if (event.key === "Escape" && event.target.closest("input")) main.focus({ preventScroll: true });
});

onStatus(({ status }) => {
  document.querySelector("#duplicates-tab").hidden = !status.rows.duplicates;
});

updateChildren(main, renderPlaceholder(), renderPlaceholder());
await Promise.race([pollStatus(), sleep(FIRST_STATUS_TIMEOUT_MS)]); // The first status assigns the networks' colours.
addEventListener("hashchange", openPage);
onSessionChange(openPage);
openPage();
pollStatusForever();
