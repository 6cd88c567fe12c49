// The state of each entry in the browser's history, so that Back returns to the same row of a list.

const statesByEntryId = new Map();
let shownState = null; // That of the page on the screen, or null while one loads.
let enteredState = null;

history.scrollRestoration = "manual";

/** Saves the scroll position of the page that is being left, and returns the state of the current history entry. */
export function enterHistoryEntry() {
  if (shownState) shownState.scrollPosition = getScrollPosition();
  shownState = null;
  if (!statesByEntryId.has(history.state)) {
    history.replaceState(`${performance.timeOrigin}:${statesByEntryId.size}`, "");
    statesByEntryId.set(history.state, {});
  }
  enteredState = statesByEntryId.get(history.state);
  return enteredState;
}

/** Scrolls to where the user left the page, or to its top. Call it once the page is rendered. */
export function restoreScrollPosition() {
  shownState = enteredState;
  const { scrollTop = 0, rowKey, rowTop } = shownState.scrollPosition ?? {};
  const row = listRows().find(({ dataset }) => dataset.key === rowKey);
  scrollTo(0, row ? scrollY + row.getBoundingClientRect().top - rowTop : scrollTop);
}

/** Replaces the URL's fragment, and keeps the history entry and its page. */
export const replaceUrl = (url) => history.replaceState(history.state, "", url);

const listRows = () => [...document.querySelectorAll("main [data-key]")];

/** Returns the scroll offset and the first visible row, which locates the position even if rows before it change. */
function getScrollPosition() {
  const row = scrollY > 0 ? listRows().find((element) => element.getBoundingClientRect().top >= 0) : undefined;
  return { scrollTop: scrollY, rowKey: row?.dataset.key, rowTop: row?.getBoundingClientRect().top };
}
