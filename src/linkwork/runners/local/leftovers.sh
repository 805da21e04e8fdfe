# sh leftovers.sh SECONDS PROGRAM [ARGS]...: runs a program in a container under --docker.
#
# Docker kills all else in a container when its first program ends. So this one stays for as long
# as what the program has left running is at work, by the rules of src/linkwork/step/leftovers.py.
# If that takes more than SECONDS, it writes the process's name to /lw/control/left-running.

# Docker's init sends each signal to the whole group, so the program gets its own.
unset TINI_KILL_PROCESS_GROUP
trap 'lw_is_stopped=1' TERM INT HUP QUIT
(shift; exec "$@") || exit
exec 2>/dev/null
PATH=/usr/bin:/bin:$PATH
seconds=$1

# Sets the names of a leftover, of one that writes an output, and of one that is computing.
look() {
    any= writer= busy=
    for process in /proc/[0-9]*; do
        case $process in /proc/1 | /proc/$$) continue ;; esac
        read -r name < "$process/comm" || continue
        any=$name
        for thread in "$process"/task/*; do
            read -r status < "$thread/stat" || continue
            case ${status##*) } in [RD]*) busy=$name ;; esac
        done
        ls -l "$process/fd/" |
            grep -Eq '^l.w.* -> /lw/out/(artifacts/|metadata\.json$)' && writer=$name
    done
}

stamp() { ls -lARc --full-time /lw/out/artifacts /lw/out/metadata.json | cksum; }

tick() {
    read -r now _ < /proc/uptime
    now=${now%.*}${now#*.} # in hundredths of a second
}

fail() {
    echo "$1" > /lw/control/left-running
    exit 65
}

look
[ -n "$any" ] || exit 0
tick
deadline=$((now + 100 * seconds))
while :; do
    earlier=$(stamp) votes=0 moment_ends=$((now + 75))
    while [ "$now" -lt "$moment_ends" ]; do
        sleep 0.05
        look
        tick
        [ -n "$any" ] && [ -z "$lw_is_stopped" ] || exit 0
        if [ -n "$busy" ]; then votes=$((votes + 1)); else votes=$((votes - 1)); fi
    done
    if [ -z "$writer" ] && [ "$votes" -le 0 ] && [ "$(stamp)" = "$earlier" ]; then
        # One that seemed idle may have begun to write just before it was killed.
        kill -KILL -1
        [ "$(stamp)" = "$earlier" ] || fail "$any"
        exit 0
    fi
    [ "$now" -lt "$deadline" ] || fail "${writer:-${busy:-$any}}"
done
