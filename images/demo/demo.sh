#!/bin/sh
# demo.sh DIR: runs a pipeline on an embedded store in DIR/store, which it replaces.
set -eu
programs=$(dirname "$0")
export LW_LOCAL="$1/store" LW_TARGET_ID=song-42 LW_WORK_VERSION=1 LW_LOG_FORMAT=text
rm -rf "$LW_LOCAL"
say() { printf '\n# %s\n' "$1"; }

say "A step whose dependency is missing is refused, with exit code 75"
code=0
LW_WORK_NAME=report LW_DEPENDS=analyse=pitches.txt lw run python3 "$programs/report.py" || code=$?
test "$code" = 75

say "Three steps, in order"
LW_WORK_NAME=compose lw run python3 "$programs/compose.py"
LW_WORK_NAME=analyse LW_DEPENDS=compose=song.wav lw run python3 "$programs/analyse.py"
LW_WORK_NAME=report LW_DEPENDS=analyse=pitches.txt lw run python3 "$programs/report.py"

say "The record and the report, as a next step sees them"
LW_WORK_NAME=show LW_DEPENDS=report=report.txt LW_PASS_ENV=PATH lw run sh -c '
    python3 -m json.tool "$LW_INDIR/workflow.json"
    cat "$LW_INDIR/artifacts/report/report.txt"'
