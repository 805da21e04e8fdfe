# sh leftovers.sh SECONDS PROGRAM [ARGS]...: runs a program in a container under --docker.
#
# Docker kills all else in a container when its first program ends. So this one stays for as long
# as what the program has left running is at work, by the rules of step/supervision/leftovers.py.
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

# If the outputs cannot be listed, no two stamps are the same.
stamp() {
    ls -lARc --full-time /lw/out/artifacts || echo "$now"
    ls -lc --full-time /lw/out/metadata.json
}

tick() {
    read -r now _ < /proc/uptime
    now=${now%.*}${now#*.} # in hundredths of a second
}

fail() {
    echo "$1" > /lw/control/left-running
    exit 65
}

# A parent that does not look at how its children ended would publish what one left half done.
succeed() {
    cd /sys/fs/cgroup && grep -qs '^oom_kill [1-9]' memory.events memory/memory.oom_control && exit 137
    exit 0
}

look
[ -n "$any" ] || succeed
tick
deadline=$((now + 100 * seconds))
while :; do
    earlier=$(stamp) votes=0 moment_ends=$((now + 75))
    while [ "$now" -lt "$moment_ends" ]; do
        sleep 0.05
        look
        tick
        [ -n "$any" ] && [ -z "$lw_is_stopped" ] || succeed
        if [ -n "$busy" ]; then votes=$((votes + 1)); else votes=$((votes - 1)); fi
    done
    if [ -z "$writer" ] && [ "$votes" -le 0 ] && [ "$(stamp)" = "$earlier" ]; then
        # One that seemed idle may have begun to write just before it was killed.
        kill -KILL -1
        [ "$(stamp)" = "$earlier" ] || fail "$any"
        succeed
    fi
    [ "$now" -lt "$deadline" ] || fail "${writer:-${busy:-$any}}"
done
