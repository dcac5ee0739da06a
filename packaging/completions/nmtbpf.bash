# Completion of nmtbpf for bash, on top of the bash-completion package.
# shellcheck shell=bash

_nmtbpf_options() {
    local track='--interval --duration --mode --max-overhead --depth --max-blocks --follow --user
        --batch --quiet --detail --at --top --scale --json --html --pprof --folded --metrics --listen
        --save-every --trigger --config --baseline --perf-map --no-perf-map --perf-map-instructions
        --small-objects --ready-file --preview --pid --markdown --junit --cgroup --unit --max-processes
        --record --keep'

    case $1 in
    report) echo --batch --quiet --detail --at --top --scale --json --html --pprof --folded --png --metrics --markdown --junit ;;
    diff) echo --batch --detail --at --from --to --top --scale --json ;;
    check) echo --batch --quiet --json --html --config --baseline --markdown --junit ;;
    limits) echo --baseline ;;
    heap) echo --pid --batch --quiet --scale --json --html --png ;;
    inspect) echo --pid --batch --quiet --detail --top --scale --preview --json --html ;;
    top) echo --interval --duration --batch --quiet --json ;;
    doctor) echo --pid ;;
    *) echo "$track" ;;
    esac
    echo --help --version
}

_nmtbpf_offer() {
    mapfile -t COMPREPLY < <(compgen -W "$1" -- "$2")
}

# Fails unless the option $1 takes a value. Given the value's start as $2, completes it.
_nmtbpf_value() {
    local choices=

    case $1 in
    --json | --html | --pprof | --folded | --png | --metrics | --config | --baseline | \
        --markdown | --junit | --perf-map | --ready-file)
        (($# == 1)) || _filedir
        return 0
        ;;
    --record)
        (($# == 1)) || _filedir -d
        return 0
        ;;
    -p | --pid)
        (($# == 1)) || choices=$(cd /proc && echo [0-9]*)
        ;;
    --user)
        (($# == 1)) || choices=$(compgen -u)
        ;;
    --mode) choices='auto exact burst maps' ;;
    --scale) choices='B KB MB GB' ;;
    --at | --from | --to) choices='end peak' ;;
    --top) choices=all ;;
    -i | --interval | -d | --duration | --save-every | --max-overhead | --depth | --max-blocks | \
        --trigger | --listen | --cgroup | --unit | --keep | --max-processes) ;;
    *) return 1 ;;
    esac
    (($# == 1)) || _nmtbpf_offer "$choices" "$2"
}

_nmtbpf() {
    local cur prev words cword split command='' i

    _init_completion -s || return
    for ((i = 1; i < COMP_CWORD; i++)); do
        if [[ ${COMP_WORDS[i]} == -- ]]; then
            _command_offset $((i + 1))
            return
        fi
    done
    if _nmtbpf_value "$prev" "$cur" || [[ $split == true ]]; then
        return
    fi
    for ((i = 1; i < cword; i++)); do
        if _nmtbpf_value "${words[i]}"; then
            ((i++))
        elif [[ ${words[i]} != -* ]]; then
            command=${words[i]}
            break
        fi
    done
    if [[ $cur == -* ]]; then
        _nmtbpf_offer "$(_nmtbpf_options "$command")" "$cur"
    elif [[ -z $command ]]; then
        _nmtbpf_offer 'top report diff check limits heap inspect doctor' "$cur"
    elif [[ $command != doctor && $command != inspect && $command != top ]]; then
        _filedir
    fi
}

complete -F _nmtbpf nmtbpf
