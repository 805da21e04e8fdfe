#!/bin/sh
# demo.sh DIR: runs a pipeline on an embedded store in DIR/store, which it replaces.
set -eu
programs=$(dirname "$0")
export LW_LOCAL="$1/store" LW_TARGET_ID=song-42 LW_WORK_VERSION=1 LW_LOG_FORMAT=text
rm -rf "$LW_LOCAL"
say() { printf '\n# %s\n' "$1"; }

say "Put the first file in"
lw put --target song-42 --work score --version 1 "$programs/score.txt"

say "A step whose dependency is missing is refused, with exit code 75"
code=0
LW_WORK_NAME=report LW_DEPENDS=analyse=pitches.txt lw run python3 "$programs/report.py" || code=$?
test "$code" = 75

say "Three steps, in order"
LW_WORK_NAME=compose LW_DEPENDS=score=score.txt lw run python3 "$programs/compose.py"
LW_WORK_NAME=analyse LW_DEPENDS=compose=song.wav lw run python3 "$programs/analyse.py"
LW_WORK_NAME=report LW_DEPENDS=analyse=pitches.txt lw run python3 "$programs/report.py"

say "The record of one step"
lw status song-42 --json | python3 -c '
import json, sys
print(json.dumps(json.load(sys.stdin)["works"]["analyse"], indent=2))'

say "Where the target stands"
lw status song-42

say "Take the report out"
lw get song-42 report --output "$1"
cat "$1/report.txt"
