import pytest

from streamer.errors import UsageError
from streamer.evaluation.ground_truth import read_pairs

HEADER = "network,account,other_network,other_account\n"


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "forum,007,chat,Ü/9\n",
        '\ufeffNetwork;Account;Other_Network;Other_Account\r\nＦorum;007;chat;"Ü/9"\r\n;;;\r\n',
        "note\tother_account\tother_network\taccount\tnetwork\nx\tÜ/9\tchat\t007\tforum\n\n",
        'Checked pairs\n\nnetwork|account|Other network|Other account\nforum|="007"|chat|Ü/9\n',
        "network, account, other_network, other_account\nforum, 007, chat, Ü/9",
    ],
)
def test_read_pairs_accepts_spreadsheet_dialects(tmp_path, text):
    (tmp_path / "pairs.csv").write_bytes(text.encode())
    assert read_pairs(tmp_path / "pairs.csv") == [(("forum", "007"), ("chat", "Ü/9"))]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"", "no column 'network'"),
        (HEADER.encode() + b"forum,1,chat\n", "pairs.csv:2: 'other_account' is empty"),
        (HEADER.encode() + "forum,1,chat,Ü\n".encode("cp1252"), "pairs.csv:2: the row is not UTF-8"),
        (HEADER.encode() + b"forum,1.23457E+17,chat,2\n", "pairs.csv:2: 'account' is 1.23457E.17: it was stored as a"),
    ],
)
def test_read_pairs_rejects_an_invalid_file_with_the_cause(tmp_path, content, expected_message):
    (tmp_path / "pairs.csv").write_bytes(content)
    with pytest.raises(UsageError, match=expected_message):
        read_pairs(tmp_path / "pairs.csv")
