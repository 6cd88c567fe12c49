"""The inference of a table's event type and of its columns' fields."""

import pytest


def read_table(read_input, text, *flags):
    return read_input("--network", "forum", *flags, "t.csv", files={"t.csv": text})


@pytest.mark.parametrize(
    ("text", "flags", "expected_event"),
    [
        ("id,screen_name\n01,ann", (), {"type": "profile", "account": "01", "handle": "ann"}),
        ("username\nann", (), {"type": "profile", "account": "ann", "handle": "ann"}),
        ("id,First name,Last name\n1,Ann,Lee", (), {"type": "profile", "account": "1", "name": "Ann Lee"}),
        ("id,name,type,following\n1,Ann,admin,12", (), {"type": "profile", "account": "1", "name": "Ann"}),
        ("id,name,group\n1,Ann,g", ("--type", "profile"), {"type": "profile", "account": "1", "name": "Ann"}),
        (
            "nr,nom\n1,Ann",
            ("--column=nr=account", "--column=nom=name"),
            {"type": "profile", "account": "1", "name": "Ann"},
        ),
        ("id,user\n1,ann", (), {"type": "profile", "account": "1", "handle": "ann"}),
        ("Id,Label\n1,Ann", (), {"type": "profile", "account": "1", "name": "Ann"}),
        ("id,login\n1,ann", ("--column", "login=account"), {"type": "profile", "account": "ann", "handle": "ann"}),
        ("source,target\n1,2.0", (), {"type": "follow", "account": "1", "target": "2"}),
        ("source,target\n1,2", (), {"type": "follow", "account": "1", "target": "2"}),
        (
            "follower,following\n1,2",
            ("--undirected",),
            {"type": "follow", "account": "1", "target": "2", "mutual": True},
        ),
        ("Source,Target,Type\n1,2,Undirected", (), {"type": "follow", "account": "1", "target": "2", "mutual": True}),
        ("# A graph\n1 2", ("--type", "follow"), {"type": "follow", "account": "1", "target": "2"}),
        ("# FromNodeId\tToNodeId\n1\t2", (), {"type": "follow", "account": "1", "target": "2"}),
        ("a1,b2", ("--column=2=account", "--column=1=target"), {"type": "follow", "account": "b2", "target": "a1"}),
        ("account,target\n1,2", ("--type", "unfollow"), {"type": "unfollow", "account": "1", "target": "2"}),
        ("user_id,group,name\n1,g,Bonsai", (), {"type": "join", "account": "1", "group": "g", "name": "Bonsai"}),
        ("account\n1", ("--type", "erase"), {"type": "erase", "account": "1"}),
        (
            "id,author,date,time,content,source,hashtags,url\n"
            "p,1,2026-01-01,01:00,Hi,web,\"['a', 'b']\",\"x.example/a,b\"",
            (),
            {"type": "post", "account": "1", "time": 1767229200, "id": "p", "text": "Hi"}
            | {"tags": ["a", "b"], "links": ["x.example/a,b"]},
        ),
    ],
)
def test_the_event_type_and_fields_are_inferred_from_the_header(read_input, text, flags, expected_event):
    result = read_table(read_input, text, *flags)
    assert (result.events, result.exit_code) == ([{"network": "forum"} | expected_event], 0)


def test_a_type_column_sets_the_type_of_each_row(read_input):
    result = read_table(
        read_input, "type,account,id,text,name,target\nProfile,1,,,Ann,\npost,1,p,Hi,,\nfollow,1,,,,2\nwave,1,,,,"
    )
    assert result.select_fields("type", "name", "text", "target") == [
        ("profile", "Ann", None, None),
        ("post", None, "Hi", None),
        ("follow", None, None, "2"),
    ]
    assert "t.csv:5: Invalid value 'wave'" in result.stderr


@pytest.mark.parametrize(
    ("text", "flags", "expected_types"),
    [
        ("type,account,name\nprofile,1,Ann", ("--type", "label"), ["profile"]),
        ("type,account,name\nprofile,1,Ann", ("--type", "post"), ["profile"]),
        ("type,account,target\nprofile,1,\nfollow,1,2", ("--type", "profile"), ["profile", "follow"]),
        (
            "type,account,name,other_account\nprofile,1,Ann,\n,1,,2",
            ("--type", "label", "--other-network", "chat"),
            ["profile", "label"],
        ),
        (
            "type,account,name,other_account,same\nprofile,1,Ann,,\nlabel,1,,2,yes\nlabel,1,,3,",
            ("--type", "label", "--other-network", "chat"),
            ["profile", "label"],
        ),
    ],
)
def test_a_type_column_overrides_the_type_flag(read_input, text, flags, expected_types):
    result = read_table(read_input, text, *flags)
    assert ([event["type"] for event in result.events], result.exit_code) == (expected_types, 0)


def test_generated_post_ids_are_equal_only_for_duplicate_posts(read_input):
    ids = read_table(read_input, "account,text\n1,Hi\n1,Ho\n1,Hi").select_fields("id")
    assert ids[0] == ids[2] != ids[1]


def test_a_table_of_posts_with_handles_also_produces_profiles(read_input):
    result = read_table(read_input, "username,text\nann,Hi\nann,Ho")
    assert result.select_fields("type", "account", "handle") == [("post", "ann", None)] * 2 + [
        ("profile", "ann", "ann")
    ]
    assert "Read 2 records: 2 used" in result.stderr


def test_an_account_flag_never_overrides_the_table(read_input):
    assert read_table(read_input, "id,name\n1,Ann\n2,Bob", "--account", "7").select_fields("account") == [
        ("1",),
        ("2",),
    ]
    assert read_table(read_input, "id,text\n1,Hi", "--account", "7").select_fields("account", "id") == [("7", "1")]


def test_the_summary_lists_inferred_and_ignored_columns(read_input):
    stderr = read_table(read_input, "id,login,email,city\n1,ann,a@b.example,Oslo", "--column", "city=").stderr
    assert "t.csv: profiles of forum, handle from login, account from id; ignored columns: email, city" in stderr


@pytest.mark.parametrize(
    ("text", "flags", "expected_error"),
    [
        ("colour,size\nred,3", (), "no column is usable"),
        ("id,colour\n1,red", (), "no column is usable"),
        ("1,2\n3,4", (), "--column 1=account"),
        ("name,bio\nAnn,Hi", (), "no column names the account"),
        ("id,name,Name\n1,a,b", (), "two columns are named 'name'"),
        ("id,name\n1,Ann", ("--type", "follow"), "a follow needs `target`"),
        ("account,other_account\n1,2", (), "known pairs need both networks"),
        ("type,account,other_account\nlabel,1,2", ("--type", "label"), "known pairs need both networks"),
        ("type,account\nlabel,1\n,2", ("--type", "label"), "a label needs `other_account`"),
        ("type,account,name\npost,1,Ann", ("--type", "post"), "a post needs `text`"),
        ("id,name\n1,Ann", ("--column", "nmae=name"), "no file that it applies to has such a column"),
        ("id,name\n1,Ann", ("--column", "name=colour"), "'colour' is not one of"),
    ],
)
def test_a_table_that_cannot_be_mapped_is_a_usage_error(read_input, text, flags, expected_error):
    result = read_table(read_input, text, *flags)
    assert result.exit_code == 2
    assert expected_error in result.stderr


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("forum,chat\n1,2", ()),
        ("Forum ID,chat_account,checked by\n1,2,Ann", ("--type", "follow")),
        ("network,account,other_network,other_account,same\nforum,1,chat,2,yes\nforum,3,chat,4,", ()),
        ("source,target\n1,2", ("--type", "label", "--network", "forum", "--other-network", "chat")),
    ],
)
def test_known_pairs_become_labels(read_input, text, flags):
    files = {"a.csv": "id,name\n1,Ann", "b.csv": "network,id,name\nchat,2,Ann", "pairs.csv": text}
    result = read_input("--network", "forum", "a.csv", "b.csv", *flags, "pairs.csv", files=files)
    label = {"type": "label", "network": "forum", "account": "1", "other_network": "chat", "other_account": "2"}
    assert (result.events[2:], result.exit_code) == ([label | {"same": True}], 0)
