#!/usr/bin/env bash
# Builds the wheel, installs it with the Python in $1, and runs `link` and a live match outside the source tree.
set -euo pipefail
source_directory=$(cd "$(dirname "$0")/.." && pwd)
work_directory=$(mktemp -d)
up_pid=
trap '[ -z "$up_pid" ] || { kill "$up_pid"; wait "$up_pid"; } || true; rm -rf "$work_directory"' EXIT
cd "$work_directory"

"$1" -m venv venv
export PATH="$work_directory/venv/bin:$PATH" PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1
python --version
pip wheel --no-deps --wheel-dir wheel "$source_directory"
pip install wheel/streamer-*.whl

cat >events.jsonl <<'JSON'
{"type":"profile","network":"forum","account":"41","handle":"xq_bonsai77","name":"Annika Lindqvist"}
{"type":"profile","network":"chat","account":"u3","handle":"xq_bonsai77","name":"Annika Lindqvist"}
JSON
expected_match='"account":"u3","other_network":"forum","other_account":"41"'

streamer link events.jsonl --out linked
grep -F "$expected_match" linked/matches.jsonl

streamer up --state state --kafka-port 0 --redis-port 0 --http-port 0 2>up.log &
up_pid=$!
until addresses=$(grep -o 'STREAMER_KAFKA=.*' up.log); do
    kill -0 "$up_pid" || { cat up.log; exit 1; }
    sleep 1
done
read -r kafka_variable redis_variable <<<"$addresses"
export "${kafka_variable?}" "${redis_variable?}"
streamer send events.jsonl --wait || { cat up.log; exit 1; }
streamer export --out exported
grep -F "$expected_match" exported/matches.jsonl
