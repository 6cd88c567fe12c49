"""The parameters of a synthetic data set."""

from typing import Annotated

from msgspec import Meta, Struct

from streamer.limits import MAX_NETWORKS

Fraction = Annotated[float, Meta(ge=0, le=1)]
Ratio = Annotated[float, Meta(ge=1, le=1000)]
LogDeviation = Annotated[float, Meta(ge=0, le=4)]

_FRACTION_TOLERANCE = 1e-9


class Shape(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The configuration of a `World`.

    For profiles only, set `posts=0, follows=0`; for posts only, `profiles=0, follows=0`; and for graphs only,
    `profiles=0, posts=0`.
    """

    accounts: Annotated[int, Meta(ge=2, le=10**8)] = 2000
    """The number of accounts over all networks, which are of equal size."""
    events: Annotated[int, Meta(ge=0, le=10**9)] = 100_000
    """The exact number of events, excluding labels. With `posts=0` and `follows=0`, at most one per profile."""
    seed: Annotated[int, Meta(ge=0)] = 0
    """The random seed."""
    networks: Annotated[int, Meta(ge=1, le=MAX_NETWORKS)] = 3
    """The number of networks. They are named `forum`, `chat`, `photos`, `video`, `blog`, `site6` and so on."""
    paired: Fraction = 2 / 3
    """The fraction of accounts whose owner has an account on another network."""
    extra_accounts: Fraction = 0.4
    """The probability that an owner with two accounts also has one on each further network."""
    duplicates: bool = False
    """Whether the last network is published as a part of the first, on which owners then have duplicate accounts."""
    labelled: Fraction = 0.2
    """The fraction of owners with several accounts whose pairs are given as labels."""
    start: Annotated[int, Meta(ge=0, le=4 * 10**9)] = 1_735_689_600
    """The start of the time span, in Unix seconds. The default is 1 January 2025."""
    days: Annotated[float, Meta(gt=0, le=36_500)] = 90
    """The length of the time span."""

    posts: Fraction = 0.64
    """The weight of posts, reactions and group events, relative to `follows`."""
    follows: Fraction = 0.36
    """The weight of follows and unfollows, relative to `posts`."""
    reactions: Annotated[float, Meta(ge=0, le=0.7)] = 0.03
    """The fraction of the weight of `posts` that goes to shares, likes and comments."""
    joins: Annotated[float, Meta(ge=0, le=0.1)] = 0.008
    """The fraction of the weight of `posts` that goes to joining and leaving groups."""
    churn: Annotated[float, Meta(ge=0, le=0.5)] = 0.008
    """The probability that a post is deleted, a follow or membership ended, or a handle changed."""

    profiles: Fraction = 1
    """The fraction of accounts with a profile."""
    handles: Fraction = 1
    """The fraction of profiles with a handle."""
    names: Fraction = 0.8
    """The fraction of profiles with a display name."""
    bios: Fraction = 0.4
    """The fraction of profiles with a bio. A quarter of these also have a website."""
    locations: Fraction = 0.3
    """The fraction of profiles with a location."""
    declared: Fraction = 0.03
    """The fraction of profiles that link to accounts on other networks. A tenth link to an acquaintance's."""
    attributes: Fraction = 0
    """The fraction of profiles with attributes, such as a hashed e-mail address, a birth date and a postcode."""
    attribute_errors: Fraction = 0.1
    """The probability that an attribute has a typo, or is one that the owner uses only on this account."""
    organisations: Fraction = 0.1
    """The fraction of owners that are brands. Related brands share a name stem."""
    common_names: Fraction = 0.5
    """The probability that a surname, or a word of a brand name, is a common one."""
    alteration: Fraction = 0.5
    """The probability that an account alters its owner's default handle and, independently, display name."""
    pseudonyms: Fraction = 0.25
    """The fraction of accounts with names unrelated to the owner. For brands it is a third of this."""

    words: Annotated[float, Meta(ge=2, le=500)] = 20
    """The mean number of words in a post."""
    vocabulary: Annotated[int, Meta(ge=1000, le=10**6)] = 50_000
    """The number of generated words, and of generated phrases."""
    activity_spread: LogDeviation = 1.3
    """The standard deviation of the logarithm of an account's number of posts."""
    period_overlap: Fraction = 1
    """The overlap of the networks' posting periods: 1 for identical periods, 0 for consecutive ones."""
    personal: Annotated[float, Meta(ge=0, le=0.3)] = 0.04
    """The fraction of a post that is the owner's own phrases, place names, hashtags and links."""
    jargon: Annotated[float, Meta(ge=0, le=0.3)] = 0.1
    """The fraction of a post that is phrases of the owner's community, which make its members similar."""
    drift: Fraction = 0.5
    """The fraction of interests and phrases that are replaced between the first day and the last."""
    facets: Fraction = 0.35
    """The fraction of an owner's interests, phrases and style traits that are specific to one network."""
    cross_posts: Annotated[float, Meta(ge=0, le=0.5)] = 0.01
    """The fraction of posts copied to another network, whole or truncated. A tenth are by another owner."""
    hub_posts: Annotated[float, Meta(ge=0, le=0.9)] = 0
    """The fraction of all posts that a single account writes."""

    community: Annotated[int, Meta(ge=2)] = 100
    """The mean number of owners in a community. Each community is divided into circles of about eight."""
    clustering: Fraction = 0.6
    """The fraction of follows that stay inside the circle or community."""
    triangles: Fraction = 0.25
    """The fraction of follows whose target is a neighbour of a neighbour."""
    degree_spread: LogDeviation = 1.1
    """The standard deviation of the logarithm of an owner's number of follows."""
    edge_overlap: Fraction = 0.5
    """The fraction of an owner's edges that are the same on every network."""
    density_ratio: Ratio = 1.5
    """The density of the first network's graph divided by that of the last."""
    engagement_spread: LogDeviation = 0.6
    """The variation in the number of follows between the accounts of one owner."""
    mutual: Fraction = 0.3
    """The fraction of follows that are in both directions. 1 gives undirected graphs."""
    hub_followers: Fraction = 0
    """The fraction of accounts that follow a single hub owner, if there are enough follows."""

    bare_ids: Annotated[float, Meta(ge=0, le=1000)] = 0
    """The number of bare ids per account. Each occurs only as the target of one follow, which counts in `events`."""
    placeholders: Fraction = 0
    """The fraction of profiles whose handle and name are placeholders, such as `user10042`, `nan` or "Deleted User"."""
    clones: Fraction = 0
    """The fraction of accounts that copy the handle, name and bio of an account on another network."""
    silent_clones: Fraction = 0.5
    """The fraction of clones that have only a profile. The others post scam text."""
    bots: Fraction = 0
    """The fraction of accounts that post only spam, which they share with about nine other bots."""
    languages: Annotated[int, Meta(ge=1, le=20)] = 1
    """The number of languages, which share no words. The k-th has 1/k² times as many owners as the first."""
    siblings: Fraction = 0
    """The fraction of brands whose handles are another brand's stem plus a country or product suffix."""
    label_name_bias: Fraction = 0
    """The bias of labels to owners with similar handles or names: 0 for none, 1 for only the most similar."""
    label_activity_bias: Fraction = 0
    """The bias of labels to active owners: 0 for none, 1 for only the most active."""

    @property
    def bare_id_count(self) -> int:
        """The number of bare ids over all networks."""
        return round(self.bare_ids * self.accounts)

    def __post_init__(self) -> None:
        if self.accounts < 2 * self.networks:
            raise ValueError(
                f"accounts must be at least {2 * self.networks} for networks={self.networks}, got {self.accounts}"
            )
        if self.events < self.bare_id_count:
            raise ValueError(
                f"events must be at least {self.bare_id_count} for bare_ids={self.bare_ids:g} "
                f"and accounts={self.accounts}, got {self.events}"
            )
        if self.duplicates and self.networks < 2:
            raise ValueError(f"duplicates needs at least 2 networks, got networks={self.networks}")
        if self.clones and (self.networks < 2 or not self.profiles):
            raise ValueError(
                f"clones needs at least 2 networks and profiles above 0, "
                f"got networks={self.networks} and profiles={self.profiles:g}"
            )
        unpaired_fraction = 1 - self.paired if self.networks > 1 else 1
        if self.clones + self.bots > unpaired_fraction + _FRACTION_TOLERANCE:
            raise ValueError(
                f"clones + bots must be at most {unpaired_fraction:g}, the fraction of unpaired accounts "
                f"for paired={self.paired:g}, got {self.clones + self.bots:g}"
            )
