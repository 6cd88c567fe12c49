"""Placeholders: values that an export or a platform writes where a profile field is missing or was removed."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import product

_NULL_VALUES = """
    nan, none, na, nat, null, nil, nd, nothing, empty, blank, missing, void, undefined, undef, unset, not set, no data,
    not available, not applicable, not specified, not provided, not given, not found, unspecified, tbd, tba, xxx, true,
    false, default, placeholder, error, #value!, #ref!, #name?, #num!, #div/0!, #error!, #nv, \\N, NA_character_,
    character(0), np.nan, pd.NA, numpy.nan, DBNull, System.DBNull, NoneType, [object Object], handle.invalid, ghost,
    private, hidden, withheld, name withheld, name, first name last name, first last, full name, your name, username,
    display name, no bio, no bio yet, no description, no location, john doe, jane doe, max mustermann, test, root,
    webmaster, moderator, system, keine angabe, non renseigné, sin datos, não informado, нет данных, не указано
"""
"""They are placeholders only without a suffix: `nan1985` can be a handle."""

_ACCOUNT_LABELS = """
    admin, administrator, administrateur, administrador, администратор, админ, 管理员, 管理者, 관리자, anon, no name,
    unnamed, untitled, redacted, sin nombre, sans nom, sem nome, без имени, 名無し, 名無しさん, 佚名, test user
"""
"""They are placeholders with or without a numeric or hexadecimal suffix."""

_STATES_AND_NOUNS_BY_LANGUAGE = {
    "English": (
        "deleted, removed, suspended, deactivated, disabled, banned, closed, former, unavailable, unknown, anonymous",
        "user, account, member, profile, author, name, by user",
    ),
    "German": (
        "gelöscht, gelöschter, gelöschtes, geloeschter, ehemaliger, ehemaliges, unbekannt, unbekannter, anonym",
        "nutzer, benutzer, user, konto, account, mitglied, profil",
    ),
    "French": ("supprimé, désactivé, ancien, inconnu, anonyme", "utilisateur, compte, membre, profil"),
    "Spanish": ("eliminado, eliminada, borrado, suspendida, desconocido, anónimo", "usuario, cuenta, perfil"),
    "Portuguese": (
        "excluído, excluída, deletado, removido, apagada, desconhecido, anônimo",
        "usuário, utilizador, conta, perfil",
    ),
    "Italian": ("eliminato, cancellato, rimosso, sconosciuto, anonimo", "utente, account, profilo"),
    "Dutch": ("verwijderd, verwijderde, onbekend, onbekende, anoniem", "gebruiker, account"),
    "Polish": ("usunięty, usunięte, nieznany, anonim", "użytkownik, konto"),
    "Turkish": ("silinmiş, silindi, bilinmeyen, bilinmiyor", "kullanıcı, hesap"),
    "Indonesian": ("dihapus, terhapus, tidak diketahui", "pengguna, akun"),
    "Russian": (
        "удалён, удален, удалена, удалённый, удаленный, неизвестно, неизвестный, аноним",
        "пользователь, аккаунт, страница",
    ),
    "Ukrainian": ("видалений, видалено, невідомий, анонім", "користувач, акаунт"),
    "Arabic": ("محذوف, مجهول", "مستخدم, حساب"),
    "Chinese": ("已注销, 已註銷, 已删除, 已刪除, 未知, 匿名", "用户, 用戶, 账号, 帳號, 账户"),
    "Japanese": ("削除された, 削除済み, 退会済み, 不明, 不明な, 匿名", "ユーザー, アカウント"),
    "Korean": ("삭제된, 탈퇴한, 알 수 없음, 익명", "사용자, 계정, 회원"),
}
"""A state or a noun is an account label, alone or with the other in either order."""
_PLATFORMS = "facebook, instagram, twitter, linkedin, discord, tiktok, google, telegram, 微信, 微博"
"""A platform and a noun are an account label too, as in "LinkedIn Member"."""

_MAX_PLACEHOLDER_LENGTH = 80
_HEX_DIGITS = "0123456789abcdef"
_SUFFIX = re.compile(r"|[a-f]*[0-9][0-9a-f]*|[a-f]{6,}")
_NON_ALPHANUMERIC = re.compile(r"[\W_]+")
_SHORTCODES = re.compile(r"(?<![A-Za-z0-9])(?::[A-Za-z0-9_+-]{2,}:)+|(?::[A-Za-z][A-Za-z0-9_+-]+:)+(?![A-Za-z0-9])")


def remove_placeholders(text: str) -> str:
    """Return a profile field without its emoji shortcodes, or an empty string if the rest is a placeholder."""
    if ":" in text:
        text = _SHORTCODES.sub(" ", text)
    if len(text) > _MAX_PLACEHOLDER_LENGTH:
        return text
    # Joining the columns for the given name and the surname repeats a placeholder, as in "nan nan".
    first_word, _, remainder = text.partition(" ")
    key = fold_text(first_word if first_word == remainder else text)
    if key in _KEYS_WITHOUT_SUFFIX:
        return ""
    for label in _LABELS_BY_STEM.get(key.rstrip(_HEX_DIGITS), ()):
        if key.startswith(label) and _SUFFIX.fullmatch(key, len(label)):
            return ""
    return text


def list_account_nouns() -> list[str]:
    """Return the words for "user" or "account" in several languages."""
    return [noun for _, nouns in _STATES_AND_NOUNS_BY_LANGUAGE.values() for noun in _parse_keys(nouns)]


def fold_text(text: str) -> str:
    """Return the letters and digits of `text`, in lower case."""
    text = text.replace(" ", "")
    return (text if text.isalnum() else _NON_ALPHANUMERIC.sub("", text)).lower()


def _parse_keys(values: str) -> list[str]:
    return [fold_text(value) for value in values.split(",")]


def _generate_account_labels() -> Iterator[str]:
    yield from _parse_keys(_ACCOUNT_LABELS)
    for states, nouns in _STATES_AND_NOUNS_BY_LANGUAGE.values():
        yield from _parse_keys(states)
        for qualifier, noun in product(_parse_keys(f"{states},{_PLATFORMS}"), _parse_keys(nouns)):
            yield qualifier + noun
            yield noun + qualifier


def _group_by_stem(labels: Iterable[str]) -> dict[str, list[str]]:
    """Group `labels` by what precedes their trailing hexadecimal digits, which a suffix does not change."""
    labels_by_stem = defaultdict(list)
    for label in labels:
        labels_by_stem[label.rstrip(_HEX_DIGITS)].append(label)
    return dict(labels_by_stem)


_KEYS_WITHOUT_SUFFIX = frozenset([*_parse_keys(_NULL_VALUES), *list_account_nouns()])
_LABELS_BY_STEM = _group_by_stem(_generate_account_labels())
