"""The column layouts that other tools export."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest


def read_table(read_input, text, *flags):
    return read_input("--network", "forum", *flags, "t.csv", files={"t.csv": text})


@pytest.mark.parametrize(
    ("text", "expected_fields"),
    [
        ("unique_id,first_name,surname\n1,Ines,Kroll", {"name": "Ines Kroll"}),
        ("rec_id, given_name, surname\n1, Ines, Kroll", {"name": "Ines Kroll"}),
        ("id,Family name,Middle name,Forename\n1,Kroll,NULL,Ines", {"name": "Ines Kroll"}),
        ("id,name,surname\n1,Ines,Kroll", {"name": "Ines Kroll"}),
        ("id,name,surname\n1,Ines Kroll,Kroll", {"name": "Ines Kroll"}),
        ("id,first_name,display_name\n1,Ines,Ines K", {"name": "Ines K"}),
        ("id,name\n１,Ines", {"name": "Ines"}),
        ("customer_id,surname\n1,Kroll", {"name": "Kroll"}),
        ("id,user_name\n1,ikroll", {"handle": "ikroll"}),
        ("id,user_name\n1,Ines Kroll", {"name": "Ines Kroll"}),
        ("id,user_name,username\n1,Ines,ikroll", {"handle": "ikroll", "name": "Ines"}),
        ("user.id,user.screen_name,user.name\n1,ikroll,Ines", {"handle": "ikroll", "name": "Ines"}),
        ("id,username,protected\n1,ikroll,true", {"handle": "ikroll"}),
        ("Id,Label,other_id\n1,Ines,77", {"name": "Ines"}),
        ("id,login,other_id\n1,ikroll,77", {"handle": "ikroll"}),
    ],
)
def test_a_table_of_profiles_is_read(read_input, text, expected_fields):
    result = read_table(read_input, text)
    assert result.events[0] == {"type": "profile", "network": "forum", "account": "1"} | expected_fields
    assert (("1", False) in result.select_fields("account", "discoverable")) == ("protected" in text)
    assert result.exit_code == 0


TWARC_CSV = """\
id,referenced_tweets.replied_to.id,referenced_tweets.retweeted.id,referenced_tweets.quoted.id,author_id,\
in_reply_to_user_id,retweeted_user_id,quoted_user_id,text,author.id,author.username,author.name,author.url,\
author.protected
1,,,,5,,,,Wedged\\nthe clay,5,ikroll,Ines Kroll,https://kroll.example,False
2,,9,,5,,6,,Kiln day,5,ikroll,Ines Kroll,https://kroll.example,False
3,,,9,5,,,6,Agreed,5,ikroll,Ines Kroll,https://kroll.example,False
4,9,,,5,6,,,Thanks,5,ikroll,Ines Kroll,https://kroll.example,False
8,,,,7,,,,Secret,7,mtan,Mei Tan,,True
"""
ACADEMICTWITTER_CSV = """\
"","tweet_id","user_username","text","author_id","in_reply_to_user_id","user_name","user_url","user_protected",\
"sourcetweet_type","sourcetweet_id","sourcetweet_text","sourcetweet_author_id"
"1","1","ikroll","Wedged
the clay","5",NA,"Ines Kroll","https://kroll.example",FALSE,NA,NA,NA,NA
"2","2","ikroll","RT @raj: Kiln…","5",NA,"Ines Kroll","https://kroll.example",FALSE,"retweeted","9","Kiln day","6"
"3","3","ikroll","Agreed","5",NA,"Ines Kroll","https://kroll.example",FALSE,"quoted","9",NA,"6"
"4","4","ikroll","Thanks","5","6","Ines Kroll","https://kroll.example",FALSE,NA,NA,NA,NA
"5","8","mtan","Secret","7",NA,"Mei Tan",NA,TRUE,NA,NA,NA,NA
"""


@pytest.mark.parametrize("text", [TWARC_CSV, ACADEMICTWITTER_CSV], ids=["twarc-csv", "academictwitteR"])
def test_a_table_of_tweets_gives_entries_and_their_authors(read_input, text):
    result = read_table(read_input, text)
    assert result.select_fields("type", "account", "id", "text", "target_account", "target_text")[:4] == [
        ("post", "5", "1", "Wedged\nthe clay", None, None),
        ("share", "5", "2", None, "6", "Kiln day"),
        ("share", "5", "3", "Agreed", "6", None),
        ("comment", "5", "4", "Thanks", "6", None),
    ]
    assert result.select_fields("account", "handle", "name", "links", "discoverable")[4:] == [
        ("5", "ikroll", "Ines Kroll", ["https://kroll.example"], None),
        ("7", "mtan", "Mei Tan", None, False),
    ]
    assert "Read 5 records: 4 used, 1 skipped by design, 0 rejected" in result.stderr


def test_the_location_and_url_of_a_post_are_not_its_authors(read_input):
    result = read_table(read_input, "username,text,location,url\nikroll,Hi,Oslo,https://a.example/1")
    assert result.select_fields("type", "location", "links") == [
        ("post", None, ["https://a.example/1"]),
        ("profile", None, None),
    ]


@pytest.mark.parametrize("name", ["t.jsonl", "t.parquet"])
def test_a_nested_author_gives_the_account_and_its_profile(read_input, tmp_path, name):
    row = {"id": 1, "full_text": "Hi", "user": {"id": 5, "screen_name": "ikroll", "name": "Ines"}}
    (tmp_path / "t.jsonl").write_text(json.dumps(row))
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "t.parquet")
    assert read_input("--network", "forum", name).select_fields("type", "account", "handle", "name") == [
        ("post", "5", None, None),
        ("profile", "5", "ikroll", "Ines"),
    ]


@pytest.mark.parametrize(
    ("ids", "rejected_count"),
    [
        (["1483920174658290000", "1592038471652030000", "12"], 2),
        (["1483920174658290000", "1592038471652031234"], 0),
        (["1000000000000000000", "2000000000000000000"], 0),
        (["#REF!", "12"], 1),
    ],
)
def test_ids_that_a_spreadsheet_has_damaged_are_rejected(read_input, ids, rejected_count):
    result = read_table(read_input, "id,name\n" + "".join(f"{account},Ines\n" for account in ids))
    assert result.select_fields("account") == [(account,) for account in ids[rejected_count:]]
    assert f"{rejected_count} rejected" in result.stderr


def test_a_header_in_another_order_is_not_read_as_a_row(read_input):
    result = read_table(read_input, "id,name\n1,Ines\nname,id\nMei,2\n")
    assert "t.csv, line 3: a table with other columns starts here" in result.stderr
