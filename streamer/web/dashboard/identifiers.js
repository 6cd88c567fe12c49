// Identifiers of accounts and pairs, and the URLs of their pages. A summary is the API's `Card`.

export const getAccountId = ({ network, account }) => ({ network, account });
export const getOtherAccountId = (row) => ({ network: row.other_network, account: row.other_account });
export const getPairId = (first, second) => ({
  ...getAccountId(first),
  other_network: second.network,
  other_account: second.account,
});
export const getAccountKey = ({ network, account }) => `${network}/${account}`;
/** Returns a key that is the same for both orders of a pair. */
export const getPairKey = (pair) =>
  JSON.stringify([getAccountKey(pair), getAccountKey(getOtherAccountId(pair))].sort());
export const getDisplayName = (summary) => summary.name?.trim() || summary.handle?.trim() || summary.account;

export const buildPageUrl = (page, query) => `#/${page}?${new URLSearchParams(query)}`;
export const buildAccountUrl = (account) => buildPageUrl("account", getAccountId(account));
export const buildPairUrl = (first, second) => buildPageUrl("pair", getPairId(first, second));
export const buildReviewUrl = (first, second) => buildPageUrl("review", getPairId(first, second));
