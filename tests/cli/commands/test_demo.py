"""`streamer demo`, as a separate process."""

import signal
import urllib.request

import pytest

from tests.cli.command_process import ANY_PORT_FLAGS, CommandProcess


@pytest.mark.live
def test_demo_prints_the_dashboard_url_and_unlabelled_matches(tmp_path):
    with CommandProcess(tmp_path, "demo", "--accounts=200", "--events=6000", "--rate=3000", *ANY_PORT_FLAGS) as demo:
        dashboard_url = demo.wait_for_output(r"Dashboard: (\S+)\n")[1]
        with urllib.request.urlopen(dashboard_url) as response:
            assert b"<title>" in response.read()
        demo.wait_for_output(r"new +\S+ \(.+\) = \S+ \(.+\)  0\.9\d  \w+ \+")
        demo.wait_for_output("The stream has ended")
        demo.assert_clean_shutdown(signal.SIGINT)
